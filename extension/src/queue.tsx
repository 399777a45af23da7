/** The priority of a job that waits. */

import { HTMLSelect } from '@jupyterlab/ui-components';
import React, { useRef, useState } from 'react';

import type { Actions } from './actions';
import type { Pool, Priorities } from './api';
import { Action, Problem } from './controls';
import { usePolled } from './polling';

// Each question goes to the scheduler, which many people share.
const ASK_EVERY_MS = 30000;

interface Props {
  actions: Actions;
  pool: Pool;
  visible: boolean;
}

/** Choosing changes nothing until Set is pressed: an arrow key is a choice too. */
export function Priority({ actions, pool, visible }: Props): JSX.Element {
  const [wanted, setWanted] = useState<string>();
  const form = useRef<HTMLDivElement>(null);
  const { answer, error, refresh } = usePolled({
    subject: pool.state,
    active: visible,
    ask: () => actions.api.get<Priorities>(['pools', pool.name, 'priorities']),
    pause: () => ASK_EVERY_MS
  });
  const level = wanted ?? answer?.level ?? '…';
  const set = async () => {
    form.current?.querySelector('select')?.focus(); // the button is about to go
    await actions.setPriority(pool, level);
    setWanted(undefined);
    refresh(); // what is shown next has been read back from the scheduler
  };
  const choices = [...(answer?.choices ?? [])].reverse();
  return (
    <>
      <div className="jp-Pool-priority" title={answer?.text} ref={form}>
        Priority
        <HTMLSelect
          aria-label="Priority"
          value={level}
          options={choices.includes(level) ? choices : [level, ...choices]}
          disabled={!choices.length}
          onChange={event => setWanted(event.target.value)}
        />
        {wanted && wanted !== answer?.level && (
          <Action primary label="Set" title="Give the job this priority" run={set} />
        )}
      </div>
      <Problem text={error} />
    </>
  );
}
