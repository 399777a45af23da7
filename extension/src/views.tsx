/** What opens beneath the notebook: logs, stacks and the doctor's report. */

import { Sanitizer } from '@jupyterlab/apputils';
import React, { useEffect, useLayoutEffect, useRef, useState } from 'react';

import { messageOf } from './api';
import { Action, Problem } from './controls';
import { usePolled } from './polling';

const sanitizer = new Sanitizer();

type Ask = () => Promise<string>;

/** Stays at the end as the log grows, unless the reader has scrolled away. */
export function LogView({ ask, visible }: { ask: Ask; visible: boolean }): JSX.Element {
  const { answer, error } = usePolled({ subject: '', active: visible, ask, pause: () => 1000 });
  const element = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current && element.current) {
      element.current.scrollTop = element.current.scrollHeight;
    }
  }, [answer]);
  const scrolled = ({ currentTarget: own }: React.UIEvent) => {
    isAtEnd.current = own.scrollHeight - own.scrollTop - own.clientHeight < 8;
  };
  return (
    <>
      <Problem text={error} />
      {answer === '' && <p className="jp-Pool-note">Nothing has been printed.</p>}
      <pre ref={element} tabIndex={0} onScroll={scrolled}>
        {answer}
      </pre>
    </>
  );
}

export function StacksView({ ask }: { ask: Ask }): JSX.Element {
  return <Snapshot ask={ask} waiting="Asking the workers…" show={text => <pre>{text}</pre>} />;
}

export function DoctorView({ ask }: { ask: Ask }): JSX.Element {
  // The server has escaped every text in the report. The sanitizer is a second guard.
  const show = (html: string) => (
    <div className="jp-Pool-report">
      <div dangerouslySetInnerHTML={{ __html: sanitizer.sanitize(html) }} />
      <p className="jp-Pool-quiet">
        This is how the workers started, beside the Jupyter server. <code>%pool doctor</code> also
        sees what your code has changed since.
      </p>
    </div>
  );
  return <Snapshot ask={ask} waiting="Examining each host…" show={show} />;
}

interface SnapshotProps {
  ask: Ask;
  waiting: string;
  show: (answer: string) => JSX.Element;
}

/** For questions that signal workers or probe GPUs, and so are never repeated unasked. */
function Snapshot({ ask, waiting, show }: SnapshotProps): JSX.Element {
  const [outcome, setOutcome] = useState<{ time: Date; answer?: string; error?: string }>();
  useEffect(() => {
    if (!outcome) {
      ask().then(
        answer => setOutcome({ time: new Date(), answer }),
        error => setOutcome({ time: new Date(), error: messageOf(error) })
      );
    }
  }, [ask, outcome]);
  return (
    <>
      <header className="jp-Pool-line jp-Pool-quiet">
        <Action label="Refresh" title="Ask again" run={() => setOutcome(undefined)} />
        {outcome ? `As of ${outcome.time.toLocaleTimeString()}` : waiting}
      </header>
      <Problem text={outcome?.error} />
      {outcome?.answer !== undefined && show(outcome.answer)}
    </>
  );
}
