/** What opens beneath the notebook: logs, stacks and the doctor's report. */

import { Sanitizer } from '@jupyterlab/apputils';
import React, { useEffect, useLayoutEffect, useRef, useState } from 'react';

import { messageOf } from './api';
import { Action, Problem } from './controls';
import { usePolled } from './polling';

const sanitizer = new Sanitizer();

interface LiveTextProps {
  ask: () => Promise<string>;
  visible: boolean;
  /** Stay at the end as the text grows, unless the reader has scrolled away. */
  follow: boolean;
}

export function LiveText({ ask, visible, follow }: LiveTextProps): JSX.Element {
  const pause = () => (follow ? 1000 : 3000);
  const { answer, error } = usePolled({ subject: '', active: visible, ask, pause });
  const element = useRef<HTMLPreElement>(null);
  const isAtEnd = useRef(follow);
  useLayoutEffect(() => {
    if (isAtEnd.current && element.current) {
      element.current.scrollTop = element.current.scrollHeight;
    }
  }, [answer]);
  const scrolled = ({ currentTarget: own }: React.UIEvent) => {
    isAtEnd.current = follow && own.scrollHeight - own.scrollTop - own.clientHeight < 8;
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

export function DoctorView({ ask }: { ask: () => Promise<string> }): JSX.Element {
  const [outcome, setOutcome] = useState<{ html?: string; error?: string }>();
  useEffect(() => {
    if (!outcome) {
      ask().then(
        html => setOutcome({ html }),
        error => setOutcome({ error: messageOf(error) })
      );
    }
  }, [ask, outcome]);
  if (!outcome) {
    return <p className="jp-Pool-note">Examining each host…</p>;
  }
  // The server has escaped every text in the report. The sanitizer is a second guard.
  const report = { __html: sanitizer.sanitize(outcome.html ?? '') };
  return (
    <div className="jp-Pool-report">
      <Problem text={outcome.error} />
      <div dangerouslySetInnerHTML={report} />
      <p className="jp-Pool-quiet">
        This is how the workers started. <code>%pool doctor</code> also sees what your code has
        changed in them since.
      </p>
      <Action
        label="Examine Again"
        title="Probe each host again"
        run={() => setOutcome(undefined)}
      />
    </div>
  );
}
