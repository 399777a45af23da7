/** The status bar's item: the pool of the notebook in front, or how its last one ended. */

import React, { useCallback, useReducer } from 'react';

import type { Actions } from './actions';
import type { Pool } from './api';
import { Dot, GpuBadge } from './controls';
import { usePolled } from './polling';
import { poolIcon, useSignal } from './widget';
import { condition, hasEnded, timeLeft } from './words';

const SOON_SECONDS = 600;

interface Props {
  actions: Actions;
  visible: boolean;
  showPanel: () => void;
}

export function Status({ actions, visible, showPanel }: Props): JSX.Element {
  const { api, notebooks } = actions;
  const kernel = notebooks.kernel ?? '';
  const notebook = notebooks.path ?? '';
  const { answer, error, refresh } = usePolled({
    subject: `${kernel} ${notebook}`,
    active: visible && !!notebook,
    ask: () => api.get<Pool | null>(['status'], { kernel, notebook }),
    // An idle kernel opens no pool, and one that has been busy for long is unlikely to.
    pause: (found, count) =>
      found && !hasEnded(found)
        ? 1000
        : notebooks.isIdle || !kernel
          ? null
          : Math.min(500 * 1.5 ** count, 10000)
  });
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const changed = useCallback(() => {
    redraw();
    refresh();
  }, [refresh]);
  useSignal(notebooks.changed, changed);
  useSignal(actions.done, refresh);

  const pool = error ? null : answer;
  const details = pool ? [pool.name, pool.job?.title, pool.reason] : [error ?? 'Open a pool'];
  return (
    <>
      <button type="button" title={details.filter(Boolean).join('\n')} onClick={showPanel}>
        <poolIcon.react tag="span" width="14px" height="14px" />
        {pool ? <Summary pool={pool} /> : error ? 'Pool: unknown' : 'No pool'}
      </button>
      {pool && <GpuBadge gap={pool.gpuGap} open={() => actions.showDoctor(pool)} />}
    </>
  );
}

function Summary({ pool }: { pool: Pool }): JSX.Element {
  const left = pool.secondsLeft;
  return (
    <>
      <Dot state={pool.state} />
      <span>Pool: {condition(pool)}</span>
      {left !== null && (
        <span className={left < SOON_SECONDS ? 'jp-Pool-urgent' : undefined}>
          · {timeLeft(left)}
        </span>
      )}
    </>
  );
}
