/** How the last pool of the notebook in front has ended. */

import { Time } from '@jupyterlab/coreutils';
import React from 'react';

import type { Actions } from './actions';
import type { Pool } from './api';
import { Action } from './controls';
import { usePolled } from './polling';
import { useSignal } from './widget';

export function Ending({
  actions,
  visible
}: {
  actions: Actions;
  visible: boolean;
}): JSX.Element | null {
  const [kernel, notebook] = [actions.notebooks.kernel ?? '', actions.notebooks.path ?? ''];
  const { answer: pool, refresh } = usePolled({
    subject: `${kernel} ${notebook}`,
    active: visible,
    ask: () => actions.api.get<Pool | null>(['status'], { kernel, notebook }),
    pause: () => 1500
  });
  useSignal(actions.done, refresh);
  // One that has left a job, or has lost its head, is listed with its buttons.
  if (pool?.state !== 'closed' || pool.closed === null) {
    return null;
  }
  return (
    <div className="jp-Pool-note" role="status">
      <p className="jp-Pool-ended jp-Pool-text">
        <b>{pool.name}</b> has closed. {pool.reason}
      </p>
      <p className="jp-Pool-facts">
        {Time.formatHuman(new Date(pool.closed * 1000))}
        <Action
          label="Logs"
          title="What the job and its workers printed"
          run={() => actions.showText(pool, 'log')}
        />
      </p>
    </div>
  );
}
