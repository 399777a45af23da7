/** The sidebar: the pool of the notebook in front, all other pools, and batch runs. */

import React, { useCallback, useEffect, useReducer, useRef, useState } from 'react';

import type { Actions } from './actions';
import type { Pool } from './api';
import { Problem, Section } from './controls';
import { Ending } from './ending';
import { Opener } from './opener';
import { usePolled } from './polling';
import { PoolView } from './pools';
import { Runs } from './runs';
import { useSignal } from './widget';
import { outOfDate } from './words';

export function Sidebar({ actions, visible }: { actions: Actions; visible: boolean }): JSX.Element {
  const { api, notebooks } = actions;
  const { kernel, path } = notebooks;
  const [toggled, setToggled] = useState(new Map<string, boolean>());
  const expanded = useRef('');
  const { answer, error, refresh } = usePolled({
    subject: '',
    active: visible,
    ask: () => api.get<Pool[]>(['pools'], { expanded: expanded.current }),
    pause: () => 1500
  });
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const changed = useCallback(() => visible && redraw(), [visible]);
  useSignal(notebooks.changed, changed);
  useSignal(actions.done, refresh);

  const pools = answer ?? [];
  const own = pools.find(pool => kernel && pool.owner?.kernel === kernel);
  const others = pools.filter(pool => pool !== own && pool.state !== 'closed');
  const closed = pools.filter(pool => pool.state === 'closed');
  const isOpen = (pool: Pool) =>
    toggled.get(pool.name) ??
    (pool === own || pool.state === 'job left' || (!own && others.length === 1));

  // Only the nodes of an expanded pool are asked for their figures.
  const names = pools.flatMap(pool => (isOpen(pool) ? pool.name : [])).join(',');
  useEffect(() => {
    expanded.current = names;
    refresh();
  }, [names, refresh]);

  const show = (pool: Pool) => (
    <PoolView
      key={`${pool.name} ${pool.opened}`}
      {...{ actions, pool, visible }}
      canAttach={!!kernel && !own}
      isOpen={isOpen(pool)}
      toggle={() => setToggled(new Map(toggled).set(pool.name, !isOpen(pool)))}
    />
  );
  if (!answer) {
    return <Problem text={error} />;
  }
  return (
    <>
      <Problem text={outOfDate(error, answer)} />
      <Section title="This notebook">
        {!own && path && <Ending {...{ actions, visible }} />}
        {own ? (
          show(own)
        ) : kernel && path ? (
          <Opener key={kernel} {...{ actions, path, visible }} />
        ) : (
          <p className="jp-Pool-note">
            Bring a notebook with a kernel to the front to give it a pool.
          </p>
        )}
      </Section>
      {others.length > 0 && <Section title="Other pools">{others.map(show)}</Section>}
      <Section title="Batch runs">
        <Runs {...{ actions, visible }} />
      </Section>
      {closed.length > 0 && (
        <Section title="Recently closed" folded>
          {closed.map(show)}
        </Section>
      )}
    </>
  );
}
