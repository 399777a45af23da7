/** The small pieces that the sidebar is made of. */

import { Button, caretDownIcon, caretRightIcon } from '@jupyterlab/ui-components';
import React, { type ReactNode, useState } from 'react';

import { toneOf } from './words';

export function Dot({ state }: { state: string }): JSX.Element {
  return <span className="jp-Pool-dot" data-tone={toneOf(state)} aria-hidden />;
}

export function Problem({ text }: { text?: string }): JSX.Element | null {
  return text ? (
    <p className="jp-Pool-problem" role="alert">
      {text}
    </p>
  ) : null;
}

interface ActionProps {
  label: string;
  title: string;
  primary?: boolean;
  run: () => Promise<void> | void;
}

/** A button that cannot be pressed again until its work is done. */
export function Action({ label, title, primary, run }: ActionProps): JSX.Element {
  const [isWorking, setWorking] = useState(false);
  const press = async () => {
    setWorking(true);
    await run();
    setWorking(false);
  };
  return (
    <Button
      className={primary ? 'jp-Pool-button jp-mod-primary' : 'jp-Pool-button'}
      type="button"
      title={title}
      disabled={isWorking}
      onClick={() => void press()}
    >
      {label}
    </Button>
  );
}

interface FoldProps {
  isOpen: boolean;
  toggle: () => void;
  children: ReactNode;
}

export function Fold({ isOpen, toggle, children }: FoldProps): JSX.Element {
  const caret = isOpen ? caretDownIcon : caretRightIcon;
  return (
    <button type="button" className="jp-Pool-fold" aria-expanded={isOpen} onClick={toggle}>
      <caret.react tag="span" className="jp-Pool-caret" />
      {children}
    </button>
  );
}

interface SectionProps {
  title: string;
  folded?: boolean;
  children: ReactNode;
}

export function Section({ title, folded, children }: SectionProps): JSX.Element {
  const [isOpen, setOpen] = useState(!folded);
  return (
    <section className="jp-Pool-section" aria-label={title}>
      <h2>
        <Fold isOpen={isOpen} toggle={() => setOpen(!isOpen)}>
          {title}
        </Fold>
      </h2>
      {isOpen && children}
    </section>
  );
}

export function GpuBadge({ gap, open }: { gap: string; open: () => void }): JSX.Element | null {
  const title = `The workers can use only ${gap}. The doctor says why.`;
  return gap ? (
    <button type="button" className="jp-Pool-badge" title={title} onClick={open}>
      {gap}
    </button>
  ) : null;
}
