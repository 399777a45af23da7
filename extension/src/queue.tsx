/** The priority of a job that waits. */

import { HTMLSelect } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import type { Actions } from './actions';
import type { Pool, Priorities } from './api';
import { Problem } from './controls';
import { usePolled } from './polling';

// Each question goes to the scheduler, which many people share.
const ASK_EVERY_MS = 30000;

interface Props {
  actions: Actions;
  pool: Pool;
  visible: boolean;
}

export function Priority({ actions, pool, visible }: Props): JSX.Element {
  const [changes, setChanges] = useState(0);
  const [wanted, setWanted] = useState<string>();
  const { answer, error } = usePolled({
    subject: `${pool.state} ${changes}`,
    active: visible,
    ask: () => actions.api.get<Priorities>(['pools', pool.name, 'priorities']),
    pause: () => ASK_EVERY_MS
  });
  const change = async (level: string) => {
    setWanted(level);
    await actions.setPriority(pool, level);
    setWanted(undefined);
    setChanges(changes + 1); // what is shown next has been read back from the scheduler
  };
  const level = wanted ?? answer?.level ?? '…';
  const choices = [...(answer?.choices ?? [])].reverse();
  return (
    <>
      <label className="jp-Pool-priority" title={answer?.text}>
        Priority
        <HTMLSelect
          aria-label="Priority"
          value={level}
          options={choices.includes(level) ? choices : [level, ...choices]}
          disabled={!!wanted || !choices.length}
          onChange={event => void change(event.target.value)}
        />
      </label>
      <Problem text={error} />
    </>
  );
}
