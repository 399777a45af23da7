/** Everything that a button or a command in the palette does. */

import type { JupyterFrontEnd } from '@jupyterlab/application';
import { Dialog, MainAreaWidget, Notification, showDialog } from '@jupyterlab/apputils';
import { Signal } from '@lumino/signaling';
import React from 'react';

import { type Api, messageOf, type Pool, type Run } from './api';
import type { Notebooks } from './notebooks';
import type { Results } from './results';
import { DoctorView, LogView, StacksView } from './views';
import { poolIcon, WatchedWidget } from './widget';
import { plural } from './words';

export class Actions {
  /** Something was done that may have changed a pool or a run. */
  readonly done = new Signal<this, void>(this);
  private readonly views = new Map<string, MainAreaWidget<WatchedWidget>>();

  constructor(
    private readonly app: JupyterFrontEnd,
    readonly api: Api,
    readonly notebooks: Notebooks,
    private readonly results: Results
  ) {}

  /** A failure is shown, and never thrown. */
  async attempt(failure: string, work: () => Promise<unknown>): Promise<void> {
    try {
      await work();
    } catch (error) {
      const body = <div className="jp-Pool-message">{messageOf(error)}</div>;
      void showDialog({ title: failure, body, buttons: [Dialog.okButton()] });
    }
    this.done.emit();
  }

  open(line: string): Promise<void> {
    return this.attempt('No pool was opened', () => this.notebooks.run(line));
  }

  attach(pool: Pool): Promise<void> {
    // The line that opened a kept pool also attaches to it, and outlasts it.
    const own = this.notebooks.openLine;
    const words = own.split(/[\s=]+/);
    const opensIt = words.includes('--keep') && words[words.indexOf('--name') + 1] === pool.name;
    const line = opensIt ? own : `%pool attach ${pool.name}`;
    return this.attempt(`${pool.name} was not attached`, () => this.notebooks.run(line));
  }

  async close(pool: Pool): Promise<void> {
    const body = pool.ready
      ? 'Its workers end, and the variables on them are lost.'
      : 'Its job is cancelled.';
    if (await confirm(`Close ${pool.name}?`, body, 'Close Pool')) {
      await this.end(pool);
    }
  }

  /** With a job, it is the job that can be left over: the pool itself ends regardless. */
  end(pool: Pool): Promise<void> {
    const failure = pool.job
      ? `${pool.job.title} was not cancelled`
      : `${pool.name} was not closed`;
    return this.post(failure, ['pools', pool.name, 'close']);
  }

  repair(pool: Pool): Promise<void> {
    return this.post(`${pool.name} was not repaired`, ['pools', pool.name, 'repair']);
  }

  async restart(pool: Pool): Promise<void> {
    const body = 'Every worker is replaced, and the variables on them are lost. The job is kept.';
    if (await confirm(`Restart ${pool.name}?`, body, 'Restart Pool')) {
      await this.post(`${pool.name} was not restarted`, ['pools', pool.name, 'restart']);
    }
  }

  hold(pool: Pool): Promise<void> {
    return this.post('The job was not held', ['pools', pool.name, 'hold']);
  }

  release(pool: Pool): Promise<void> {
    return this.post('The job was not released', ['pools', pool.name, 'release']);
  }

  setPriority(pool: Pool, level: string): Promise<void> {
    const route = ['pools', pool.name, 'priority'];
    return this.attempt('The priority was not changed', () => this.api.post(route, { level }));
  }

  async cancel(run: Run): Promise<void> {
    if (await confirm(`Stop ${run.name}?`, 'What it has saved so far is kept.', 'Stop Run')) {
      await this.post(`${run.name} was not stopped`, ['runs', run.name, 'cancel']);
    }
  }

  async cancelSweep(name: string, living: number): Promise<void> {
    const body = `This stops ${plural(living, 'run')}. What has been saved so far is kept.`;
    if (await confirm(`Stop ${name}?`, body, 'Stop Sweep')) {
      await this.post(`${name} was not stopped`, ['runs', name, 'cancel']);
    }
  }

  openDocument(path: string): Promise<void> {
    return this.attempt(`${path} was not opened`, async () => {
      await this.app.commands.execute('docmanager:open', { path });
      this.results.catchUp();
    });
  }

  dashboardUrl(pool: Pool): string {
    return this.api.url('dashboard', pool.name, 'status');
  }

  showText(pool: Pool, subject: 'log' | 'stacks', rank?: number): void {
    const [all, one] = subject === 'log' ? ['Logs', 'Log'] : ['Stacks', 'Stack'];
    const title = `${rank === undefined ? all : `${one} of worker ${rank}`} · ${pool.name}`;
    const query: Record<string, string> = rank === undefined ? {} : { rank: String(rank) };
    const ask = () => this.api.get<string>(['pools', pool.name, subject], query);
    const View = subject === 'log' ? LogView : StacksView;
    this.show(title, visible => <View {...{ ask, visible }} />);
  }

  showRunLog(run: Run): void {
    const ask = () => this.api.get<string>(['runs', run.name, 'log']);
    this.show(`Log · ${run.name}`, visible => <LogView {...{ ask, visible }} />);
  }

  showDoctor(pool: Pool): void {
    const ask = () => this.api.get<string>(['pools', pool.name, 'doctor']);
    this.show(`GPU doctor · ${pool.name}`, () => <DoctorView ask={ask} />);
  }

  private post(failure: string, route: string[]): Promise<void> {
    return this.attempt(failure, async () => {
      Notification.success(await this.api.post(route), { autoClose: 4000 });
    });
  }

  /** Views gather as tabs beneath the notebook. Showing one again asks again. */
  private show(title: string, render: (visible: boolean) => JSX.Element): void {
    let view = this.views.get(title);
    if (view) {
      view.content.startAfresh();
    } else {
      const [sibling] = this.views.values();
      view = new MainAreaWidget({ content: new WatchedWidget(render) });
      view.content.addClass('jp-Pool-view');
      view.toolbar.hide();
      view.title.label = title;
      view.title.icon = poolIcon;
      view.disposed.connect(() => this.views.delete(title));
      this.views.set(title, view);
      const mode = sibling ? 'tab-after' : 'split-bottom';
      this.app.shell.add(view, 'main', { mode, ref: sibling?.id });
    }
    this.app.shell.activateById(view.id);
  }
}

async function confirm(title: string, body: string, label: string): Promise<boolean> {
  const buttons = [Dialog.cancelButton(), Dialog.warnButton({ label })];
  return (await showDialog({ title, body, buttons, defaultButton: 0 })).button.accept;
}
