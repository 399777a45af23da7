/** Batch runs in the sidebar. */

import { Time } from '@jupyterlab/coreutils';
import React, { useState } from 'react';

import type { Actions } from './actions';
import type { Run, RunListing } from './api';
import { Action, Dot, Fold, Problem } from './controls';
import { usePolled } from './polling';
import { useSignal } from './widget';
import { outOfDate } from './words';

export function Runs({ actions, visible }: { actions: Actions; visible: boolean }): JSX.Element {
  const { answer, error, refresh } = usePolled({
    subject: '',
    active: visible,
    ask: () => actions.api.get<RunListing>(['runs']),
    pause: ({ runs }) => (runs.every(run => run.ended) ? 5000 : 2000)
  });
  useSignal(actions.done, refresh);
  return (
    <>
      <Problem text={outOfDate(error, answer) ?? answer?.notice} />
      {[...bySweep(answer?.runs ?? [])].map(([name, runs]) =>
        runs[0]?.sweep ? (
          <SweepView key={name} {...{ actions, name, runs }} />
        ) : (
          runs.map(run => <RunView key={name} actions={actions} run={run} />)
        )
      )}
      {answer?.runs.length === 0 && (
        <p className="jp-Pool-note">
          None yet. In a terminal, <code>pool submit IN.ipynb OUT.ipynb</code> starts one.
        </p>
      )}
      {!!answer?.older && (
        <p className="jp-Pool-note">
          <code>pool jobs --all</code> shows {answer.older} more.
        </p>
      )}
    </>
  );
}

/** A sweep's runs are in their own order. Any other run is alone, under its own name. */
function bySweep(runs: Run[]): Map<string, Run[]> {
  const groups = new Map<string, Run[]>();
  for (const run of runs) {
    const name = run.sweep ?? run.name;
    groups.set(name, [run, ...(groups.get(name) ?? [])]);
  }
  return groups;
}

// The first of these that one of its runs has gives a sweep its colour.
const STATES = ['failed', 'running', 'queued', 'unknown', 'cancelled', 'finished'];

interface SweepProps {
  actions: Actions;
  name: string;
  runs: Run[];
}

function SweepView({ actions, name, runs }: SweepProps): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const count = (state: string) => runs.filter(run => run.state === state).length;
  const states = STATES.filter(count);
  const living = runs.filter(run => !run.ended).length;
  return (
    <article aria-label={name}>
      <Fold isOpen={isOpen} toggle={() => setOpen(!isOpen)}>
        <b className="jp-Pool-name" title={name}>
          {name}
        </b>
        <span className="jp-Pool-aside">sweep of {runs.length}</span>
        <Dot state={states[0] ?? 'unknown'} />
      </Fold>
      <div className="jp-Pool-body jp-Pool-facts">
        <p className="jp-Pool-quiet">{states.map(own => `${count(own)} ${own}`).join(', ')}</p>
        {living > 0 && (
          <Action
            label="Stop All"
            title="Cancel the runs that have not ended"
            run={() => actions.cancelSweep(name, living)}
          />
        )}
      </div>
      <div className="jp-Pool-members">
        {isOpen && runs.map(run => <RunView key={run.name} actions={actions} run={run} />)}
      </div>
    </article>
  );
}

function RunView({ actions, run }: { actions: Actions; run: Run }): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const { notebook } = run;
  return (
    <article aria-label={run.name}>
      <Fold isOpen={isOpen} toggle={() => setOpen(!isOpen)}>
        <b className="jp-Pool-name" title={run.name}>
          {run.name}
        </b>
        <span className="jp-Pool-aside">{run.state}</span>
        <Dot state={run.state} />
      </Fold>
      <div className="jp-Pool-body">
        <p className={isOpen ? 'jp-Pool-quiet' : 'jp-Pool-quiet jp-Pool-name'}>
          {[run.parameters, run.detail].filter(Boolean).join(' · ')}
        </p>
        {isOpen && (
          <>
            <p className="jp-Pool-quiet">
              {run.where} · {Time.formatHuman(new Date(run.created * 1000))}
            </p>
            <div className="jp-Pool-buttons">
              <Action label="Log" title="What it prints" run={() => actions.showRunLog(run)} />
              {notebook && (
                <Action
                  label="Notebook"
                  title={`Open ${notebook}`}
                  run={() => actions.openDocument(notebook)}
                />
              )}
              {!run.ended && (
                <Action label="Stop" title="Cancel the run" run={() => actions.cancel(run)} />
              )}
            </div>
          </>
        )}
      </div>
    </article>
  );
}
