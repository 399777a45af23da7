/** One pool in the sidebar. */

import { PathExt, Time } from '@jupyterlab/coreutils';
import { launchIcon } from '@jupyterlab/ui-components';
import React from 'react';

import type { Actions } from './actions';
import type { Pool } from './api';
import { Action, Dot, Fold } from './controls';
import { Priority } from './queue';
import { condition, hasEnded, isFree, isRunning, plural, timeLeft } from './words';
import { Hosts } from './workers';

interface Props {
  actions: Actions;
  pool: Pool;
  visible: boolean;
  /** Whether the notebook in front has a kernel and no pool. */
  canAttach: boolean;
  isOpen: boolean;
  toggle: () => void;
}

export function PoolView(props: Props): JSX.Element {
  const { actions, pool, visible, isOpen, toggle } = props;
  const mayWait = ['queued', 'held', 'elsewhere'].includes(pool.state);
  const facts = [
    pool.job?.title ?? pool.profile,
    pool.state === 'degraded' && `${pool.ready} of ${pool.size} up`,
    pool.secondsLeft !== null && timeLeft(pool.secondsLeft),
    pool.renewals !== null && `${plural(pool.renewals, 'renewal')} left`,
    pool.closed !== null && `ended ${Time.formatHuman(new Date(pool.closed * 1000))}`
  ];
  return (
    <article aria-label={pool.name}>
      <Fold isOpen={isOpen} toggle={toggle}>
        <b className="jp-Pool-name" title={pool.name}>
          {pool.name}
        </b>
        <span className="jp-Pool-aside">
          {pool.state === 'degraded' ? pool.state : condition(pool)}
        </span>
        <Dot state={pool.state} />
      </Fold>
      <div className="jp-Pool-body">
        <p className="jp-Pool-facts jp-Pool-quiet">
          {facts.map((fact, place) => fact && <span key={place}>{fact}</span>)}
        </p>
        <Owner {...props} />
        {pool.reason && <p className={isOpen ? 'jp-Pool-text' : 'jp-Pool-name'}>{pool.reason}</p>}
        {isOpen && mayWait && pool.job?.hasPriority && <Priority {...{ actions, pool, visible }} />}
        {isOpen && <Buttons {...props} />}
        {isOpen && <Hosts actions={actions} pool={pool} />}
      </div>
    </article>
  );
}

function Owner({ actions, pool }: Props): JSX.Element | null {
  const { notebooks } = actions;
  // A kept pool may have gone on to another owner.
  if (pool.run && !pool.keep) {
    return <p className="jp-Pool-quiet">For the run {pool.run}</p>;
  }
  if (!pool.owner) {
    return isFree(pool) ? <p className="jp-Pool-quiet">Kept, not in use</p> : null;
  }
  const { kernel, pid } = pool.owner;
  if (kernel && kernel === notebooks.kernel) {
    return null;
  }
  const path = kernel ? notebooks.pathOf(kernel) : undefined;
  return (
    <p className="jp-Pool-quiet">
      Used by{' '}
      {path?.endsWith('.ipynb') ? (
        <button className="jp-Pool-link" onClick={() => void actions.openDocument(path)}>
          {PathExt.basename(path)}
        </button>
      ) : (
        (path ?? `process ${pid}`)
      )}
    </p>
  );
}

function Buttons({ actions, pool, canAttach }: Props): JSX.Element {
  const { state } = pool;
  const canHold = pool.job?.canHold;
  const isUp = isRunning(pool);
  return (
    <div className="jp-Pool-buttons">
      {pool.hurt > 0 && pool.mpi && (
        <Action
          primary
          label="Restart"
          title="Replace all workers: MPI cannot take in new ones"
          run={() => actions.restart(pool)}
        />
      )}
      {pool.hurt > 0 && !pool.mpi && (
        <Action
          primary
          label="Repair"
          title="Replace the workers that are lost or stuck. The others keep their variables."
          run={() => actions.repair(pool)}
        />
      )}
      {isFree(pool) && canAttach && (
        <Action
          primary
          label="Attach"
          title="Use this pool in the notebook"
          run={() => actions.attach(pool)}
        />
      )}
      {canHold && (state === 'queued' || state === 'elsewhere') && (
        <Action label="Hold" title="Keep the job from starting" run={() => actions.hold(pool)} />
      )}
      {canHold && (state === 'held' || state === 'elsewhere') && (
        <Action label="Release" title="Let the job queue again" run={() => actions.release(pool)} />
      )}
      <Action
        label="Logs"
        title="What the job and its workers print"
        run={() => actions.showText(pool, 'log')}
      />
      {isUp && (
        <Action
          label="Stacks"
          title="Where each worker is right now"
          run={() => actions.showText(pool, 'stacks')}
        />
      )}
      {isUp && (
        <Action
          label="Doctor"
          title="Account for each GPU that a worker cannot use"
          run={() => actions.showDoctor(pool)}
        />
      )}
      {state === 'job left' && (
        <Action
          primary
          label="Cancel Job"
          title="Ask the scheduler again"
          run={() => actions.end(pool)}
        />
      )}
      {!hasEnded(pool) && state !== 'closing' && (
        <Action label="Close" title="End the workers and the job" run={() => actions.close(pool)} />
      )}
      {pool.dashboard && (
        <a className="jp-Pool-link" href={actions.dashboardUrl(pool)} target="_blank">
          Dask dashboard <launchIcon.react tag="span" />
        </a>
      )}
    </div>
  );
}
