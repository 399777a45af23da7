import { LabIcon, ReactWidget } from '@jupyterlab/ui-components';
import type { ISignal } from '@lumino/signaling';
import { cloneElement, useEffect } from 'react';

export const poolIcon = new LabIcon({
  name: 'jupyter-pool:pool',
  svgstr:
    '<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">' +
    '<path class="jp-icon3 jp-icon-selectable" fill="#616161" d="M3 3h18v4H3z' +
    'M3 10h3v11H3zM8 10h3v7H8zM13 10h3v11h-3zM18 10h3v9h-3z"/></svg>'
});

/** Tells its content whether it can be seen, so that hidden content asks nothing. */
export class WatchedWidget extends ReactWidget {
  private round = 0;

  constructor(private readonly content: (visible: boolean) => JSX.Element) {
    super();
  }

  /** The content forgets its state. */
  startAfresh(): void {
    this.round += 1;
    this.update();
  }

  protected render(): JSX.Element {
    return cloneElement(this.content(this.isVisible), { key: this.round });
  }

  protected onAfterShow(): void {
    this.update();
  }

  protected onAfterHide(): void {
    this.update();
  }
}

export function useSignal<T, U>(signal: ISignal<T, U>, slot: () => void): void {
  useEffect(() => {
    signal.connect(slot);
    return () => void signal.disconnect(slot);
  }, [signal, slot]);
}
