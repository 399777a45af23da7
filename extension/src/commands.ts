/** The commands in the palette. Users bind keys to their ids, so those must not change. */

import type { JupyterFrontEnd } from '@jupyterlab/application';
import { type ICommandPalette, InputDialog } from '@jupyterlab/apputils';

import type { Actions } from './actions';
import type { Pool } from './api';
import { isFree } from './words';

export function addCommands(
  app: JupyterFrontEnd,
  palette: ICommandPalette | null,
  actions: Actions,
  showPanel: () => void
): void {
  const { api, notebooks } = actions;

  const add = (id: string, label: string, execute: () => unknown, isEnabled = () => true) => {
    const command = `jupyter-pool:${id}`;
    app.commands.addCommand(command, { label, execute, isEnabled });
    palette?.addItem({ command, category: 'Pool' });
  };
  const addForNotebook = (id: string, label: string, work: (pool: Pool | null) => unknown) => {
    const execute = () =>
      actions.attempt(label.replace('…', ''), async () => {
        await work(await api.get<Pool | null>(['status'], { kernel: notebooks.kernel ?? '' }));
      });
    add(id, label, execute, () => notebooks.kernel !== null);
  };
  const addForPool = (id: string, label: string, work: (pool: Pool) => unknown) =>
    addForNotebook(id, label, pool => {
      if (!pool) {
        throw new Error('This notebook has no pool. Open one in the Pools panel.');
      }
      return work(pool);
    });
  const refuseSecond = (pool: Pool | null) => {
    if (pool) {
      throw new Error(`This notebook has the pool ${pool.name} already. Close it first.`);
    }
  };

  add('show', 'Show Pools', showPanel);
  addForNotebook('open', 'Open Pool…', pool => {
    refuseSecond(pool);
    showPanel();
  });
  addForNotebook('attach', 'Attach to Pool…', async own => {
    refuseSecond(own);
    const pools = await api.get<Pool[]>(['pools']);
    const free = pools.filter(isFree);
    if (!free.length) {
      throw new Error('No pool is free. Only one opened with --keep outlives its notebook.');
    }
    const items = free.map(pool => pool.name);
    const { value } = await InputDialog.getItem({ title: 'Attach to Pool', items });
    const chosen = free.find(pool => pool.name === value);
    return chosen && actions.attach(chosen);
  });
  addForPool('close', 'Close Pool…', pool => actions.close(pool));
  addForPool('repair', 'Repair Pool', pool => actions.repair(pool));
  addForPool('restart', 'Restart Pool…', pool => actions.restart(pool));
  addForPool('hold', 'Hold Queued Pool', pool => actions.hold(pool));
  addForPool('release', 'Release Held Pool', pool => actions.release(pool));
  addForPool('logs', 'Show Pool Logs', pool => actions.showText(pool, 'log'));
  addForPool('stacks', 'Show Pool Stacks', pool => actions.showText(pool, 'stacks'));
  addForPool('doctor', 'Run Pool GPU Doctor', pool => actions.showDoctor(pool));
  addForPool('dashboard', 'Open Pool Dask Dashboard', pool => {
    if (!pool.dashboard) {
      throw new Error('Dask has not started on this pool. Run %pool dask first.');
    }
    window.open(actions.dashboardUrl(pool), '_blank', 'noopener');
  });
}
