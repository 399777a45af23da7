/** A pool's hosts and workers. In a large pool, a worker is a tile until it is picked or fails. */

import React, { useState } from 'react';

import type { Actions } from './actions';
import type { Host, Pool, Worker } from './api';
import { Action, Dot, GpuBadge } from './controls';
import { gpuLabel, Gpus } from './gpus';
import { bytes, plural, toneOf } from './words';

const MOST_ROWS = 16;
const MOST_CHARTS = 8;

interface Props {
  actions: Actions;
  pool: Pool;
}

interface HostProps extends Props {
  host: Host;
  picked: number | null;
  pick: (rank: number) => void;
}

export function Hosts({ actions, pool }: Props): JSX.Element {
  const [picked, setPicked] = useState<number | null>(null);
  const pick = (rank: number) => setPicked(rank === picked ? null : rank);
  // Among many hosts, one with a failure would be out of sight.
  const place = (host: Host) => (pool.size > MOST_ROWS && host.workers.some(isHurt) ? 0 : 1);
  const hosts = [...pool.hosts].sort((one, other) => place(one) - place(other));
  return (
    <>
      {hosts.map(host => (
        <HostView key={host.name} {...{ actions, pool, host, picked, pick }} />
      ))}
    </>
  );
}

function isHurt(worker: Worker): boolean {
  return toneOf(worker.state) === 'bad';
}

function HostView(props: HostProps): JSX.Element {
  const { actions, pool, host, picked } = props;
  const hasTiles = pool.size > MOST_ROWS;
  const hurt = host.workers.filter(isHurt).slice(0, 3);
  const rows = host.workers.filter(own => !hasTiles || own.rank === picked || hurt.includes(own));
  return (
    <div className="jp-Pool-host">
      <div className="jp-Pool-line">
        <b className="jp-Pool-name" title={host.name}>
          {host.name}
        </b>
        <GpuBadge gap={host.gpuGap} open={() => actions.showDoctor(pool)} />
        <span className="jp-Pool-aside">{plural(host.workers.length, 'worker')}</span>
      </div>
      <Gpus gpus={host.gpus} folds={pool.hosts.flatMap(own => own.gpus).length > MOST_CHARTS} />
      {host.gpuTrouble && <p className="jp-Pool-quiet">Reading the GPUs {host.gpuTrouble}.</p>}
      {hasTiles && <Tiles {...props} />}
      {rows.length > 0 && (
        <div className="jp-Pool-worker jp-Pool-quiet" aria-hidden>
          <span>Worker</span>
          <span>{host.gpus.length > 0 && 'GPU'}</span>
          <span>CPU</span>
          <span>Memory</span>
        </div>
      )}
      {rows.map(worker => (
        <Row key={worker.rank} worker={worker} {...props} />
      ))}
    </div>
  );
}

function describe(worker: Worker): string {
  const figures = worker.cpu === null ? '' : `, CPU ${worker.cpu}%, ${bytes(worker.memory ?? 0)}`;
  return `Worker ${worker.rank}: ${worker.state}${figures}`;
}

function Tiles({ host, picked, pick }: HostProps): JSX.Element {
  // One stop for the Tab key. The arrows move within.
  const stop = host.workers.find(worker => worker.rank === picked) ?? host.workers[0];
  const move = (event: React.KeyboardEvent) => {
    const tile = event.target as Element;
    const next = {
      ArrowLeft: tile.previousElementSibling,
      ArrowRight: tile.nextElementSibling
    }[event.key];
    (next as HTMLElement | null | undefined)?.focus();
  };
  return (
    <div className="jp-Pool-tiles" onKeyDown={move}>
      {host.workers.map(worker => (
        <button
          key={worker.rank}
          type="button"
          title={describe(worker)}
          tabIndex={worker === stop ? 0 : -1}
          aria-pressed={worker.rank === picked}
          data-tone={toneOf(worker.state)}
          style={{ backgroundSize: `100% ${Math.min(worker.cpu ?? 0, 100)}%` }}
          onClick={() => pick(worker.rank)}
        />
      ))}
    </div>
  );
}

function Row({ worker, ...props }: HostProps & { worker: Worker }): JSX.Element {
  const { actions, pool, host, picked, pick } = props;
  const { rank, state, cpu, memory } = worker;
  const gpu = host.gpus.findIndex(own => own.uuid === worker.gpu);
  return (
    <>
      <button
        type="button"
        className="jp-Pool-worker"
        aria-label={describe(worker)}
        aria-expanded={rank === picked}
        onClick={() => pick(rank)}
      >
        <span>
          <Dot state={state} /> <b>{rank}</b> {state}
        </span>
        <span>{gpu >= 0 && gpuLabel(gpu)}</span>
        <span>{cpu === null ? '–' : `${cpu}%`}</span>
        <span>{memory === null ? '–' : bytes(memory)}</span>
      </button>
      {worker.reason && <p className="jp-Pool-reason">{worker.reason}</p>}
      {rank === picked && (
        <div className="jp-Pool-buttons jp-Pool-reason">
          <Action
            label="Log"
            title={`What worker ${rank} prints`}
            run={() => actions.showText(pool, 'log', rank)}
          />
          <Action
            label="Stack"
            title={`Where worker ${rank} is right now`}
            run={() => actions.showText(pool, 'stacks', rank)}
          />
        </div>
      )}
    </>
  );
}
