/** Batch runs in the sidebar. */

import { Time } from '@jupyterlab/coreutils';
import React, { useState } from 'react';

import type { Actions } from './actions';
import type { Run } from './api';
import { Action, Dot, Fold, Problem } from './controls';
import { usePolled } from './polling';
import { useSignal } from './widget';

export function Runs({ actions, visible }: { actions: Actions; visible: boolean }): JSX.Element {
  const { answer, error, refresh } = usePolled({
    subject: '',
    active: visible,
    ask: () => actions.api.get<{ runs: Run[]; older: number }>(['runs']),
    pause: ({ runs }) => (runs.every(run => run.ended) ? 5000 : 2000)
  });
  useSignal(actions.done, refresh);
  return (
    <>
      <Problem text={error} />
      {answer?.runs.map(run => (
        <RunView key={run.name} actions={actions} run={run} />
      ))}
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

function RunView({ actions, run }: { actions: Actions; run: Run }): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const { notebook } = run;
  return (
    <article className="jp-Pool-item" aria-label={run.name}>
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
