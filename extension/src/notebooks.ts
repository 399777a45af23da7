/** The notebook in front, and running a `%pool` line in it. */

import { type INotebookTracker, NotebookActions, type NotebookPanel } from '@jupyterlab/notebook';
import type { Session } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

const LOAD = '%load_ext pool';

export class Notebooks {
  /** Another notebook is in front, or its name, its kernel or that kernel's status has changed. */
  readonly changed = new Signal<this, void>(this);
  private followed: NotebookPanel | null = null;

  constructor(
    private readonly tracker: INotebookTracker,
    private readonly sessions: Session.IManager
  ) {
    tracker.currentChanged.connect(() => this.follow());
    this.follow();
  }

  get path(): string | null {
    return this.tracker.currentWidget?.context.localPath ?? null;
  }

  get kernel(): string | null {
    return this.tracker.currentWidget?.sessionContext.session?.kernel?.id ?? null;
  }

  get isIdle(): boolean {
    return this.tracker.currentWidget?.sessionContext.session?.kernel?.status === 'idle';
  }

  pathOf(kernel: string): string | undefined {
    return [...this.sessions.running()].find(session => session.kernel?.id === kernel)?.path;
  }

  /** In a cell of its own, so that the notebook does the same without the panel. */
  async run(line: string): Promise<void> {
    const panel = this.tracker.currentWidget;
    const kernel = panel?.sessionContext.session?.kernel;
    if (!panel || !kernel) {
      throw new Error('Open a notebook and start its kernel first.');
    }
    const notebook = panel.content;
    const sources = notebook.widgets.map(cell =>
      cell.model.type === 'code' ? cell.model.sharedModel.getSource() : null
    );
    const loads = (source?: string | null) => !!source?.split('\n').includes(LOAD);
    const active = notebook.activeCellIndex;
    const isLoadedAbove = sources.slice(0, active + 1).some(loads);
    const same = sources.findIndex(own => own === line || own === `${LOAD}\n${line}`);
    const source = sources[same] ?? (isLoadedAbove ? line : `${LOAD}\n${line}`);
    if (source === line) {
      kernel.requestExecute({ code: LOAD, silent: true }); // its own cell may not have been run
    }
    if (same >= 0) {
      notebook.activeCellIndex = same;
    } else {
      if (loads(sources[active])) {
        NotebookActions.insertBelow(notebook);
      } else if (sources[active] !== '') {
        NotebookActions.insertAbove(notebook);
      }
      NotebookActions.changeCellType(notebook, 'code');
      notebook.activeCell?.model.sharedModel.setSource(source);
    }
    notebook.deselectAll();
    await NotebookActions.run(notebook, panel.sessionContext);
  }

  private follow(): void {
    for (const signal of signalsOf(this.followed)) {
      signal.disconnect(this.announce);
    }
    this.followed = this.tracker.currentWidget;
    for (const signal of signalsOf(this.followed)) {
      signal.connect(this.announce);
    }
    this.announce();
  }

  private readonly announce = () => this.changed.emit();
}

function signalsOf(panel: NotebookPanel | null) {
  const session = panel?.sessionContext;
  return session ? [session.kernelChanged, session.statusChanged, session.propertyChanged] : [];
}
