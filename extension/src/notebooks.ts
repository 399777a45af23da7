/** The notebook in front, and running a `%pool` line in it. */

import type { ICodeCellModel } from '@jupyterlab/cells';
import { type INotebookTracker, NotebookActions, type NotebookPanel } from '@jupyterlab/notebook';
import type { Session } from '@jupyterlab/services';
import { Signal } from '@lumino/signaling';

import { BLANK, type Fields, findLine, LOAD, readLine, splitAt } from './lines';

export class Notebooks {
  /** Another notebook is in front, or its name, its kernel or that kernel's status has changed. */
  readonly changed = new Signal<this, void>(this);
  private followed: NotebookPanel | null = null;
  /** What was typed into the form, and the notebook's open line at that time. */
  private readonly drafts = new WeakMap<NotebookPanel, { line: string; fields: Fields }>();

  constructor(
    private readonly tracker: INotebookTracker,
    private readonly sessions: Session.IManager
  ) {
    tracker.currentChanged.connect(this.follow);
    this.follow();
  }

  /** The tracker keeps its notebook when another tab covers it. */
  private get front(): NotebookPanel | null {
    const panel = this.tracker.currentWidget;
    return panel?.isVisible ? panel : null;
  }

  get path(): string | null {
    return this.front?.context.localPath ?? null;
  }

  get kernel(): string | null {
    return this.front?.sessionContext.session?.kernel?.id ?? null;
  }

  get isIdle(): boolean {
    return this.front?.sessionContext.session?.kernel?.status === 'idle';
  }

  /** The line that opens or attaches its pool, or '' if it has none. */
  get openLine(): string {
    const panel = this.front;
    return (panel && findLine(sourcesOf(panel), panel.content.activeCellIndex)?.text) ?? '';
  }

  /** The open form's: as last typed, or as the open line has said since. */
  get fields(): Fields {
    const [draft, line] = [this.front && this.drafts.get(this.front), this.openLine];
    return (draft?.line === line ? null : readLine(line)) ?? draft?.fields ?? BLANK;
  }

  keepFields(fields: Fields): void {
    if (this.front) {
      this.drafts.set(this.front, { line: this.openLine, fields });
    }
  }

  pathOf(kernel: string): string | undefined {
    return [...this.sessions.running()].find(session => session.kernel?.id === kernel)?.path;
  }

  /** Makes `line` the notebook's open line and runs it, so Run All does the same. */
  async run(line: string): Promise<void> {
    const panel = this.front;
    const kernel = panel?.sessionContext.session?.kernel;
    if (!panel || !kernel) {
      throw new Error('Bring a notebook to the front and start its kernel first.');
    }
    const notebook = panel.content;
    placeLine(panel, line);
    const cell = notebook.activeCell?.model as ICodeCellModel;
    if (!loads(cell.sharedModel.source)) {
      // Its own cell may not have been run.
      kernel.requestExecute({ code: LOAD, silent: true });
    }
    notebook.deselectAll();
    const isDone = await NotebookActions.run(notebook, panel.sessionContext);
    // A line that fails has its error beneath it.
    if (!isDone && !cell.isDisposed && !cell.outputs.length) {
      throw new Error(
        `The kernel skipped this line, because the cell before it failed or was stopped:\n` +
          `${line}\nTry again.`
      );
    }
  }

  /** To be called when another notebook may be in front, or none. */
  readonly follow = (): void => {
    if (this.followed === this.front) {
      return;
    }
    for (const signal of signalsOf(this.followed)) {
      signal.disconnect(this.announce);
    }
    this.followed = this.front;
    for (const signal of signalsOf(this.followed)) {
      signal.connect(this.announce);
    }
    this.announce();
  };

  private readonly announce = () => this.changed.emit();
}

function signalsOf(panel: NotebookPanel | null) {
  const session = panel?.sessionContext;
  return session ? [session.kernelChanged, session.statusChanged, session.propertyChanged] : [];
}

function sourcesOf(panel: NotebookPanel): string[] {
  const cells = panel.model?.sharedModel.cells ?? [];
  return cells.map(cell => (cell.cell_type === 'code' ? cell.source : ''));
}

function loads(source = ''): boolean {
  return source.split('\n').includes(LOAD);
}

/** Leaves `line` in the active cell, with no other code: that must not run unasked. */
function placeLine(panel: NotebookPanel, line: string): void {
  const notebook = panel.content;
  const sources = sourcesOf(panel);
  const active = notebook.activeCellIndex;
  const old = findLine(sources, active, line);
  if (old) {
    const parts = splitAt(sources[old.cell] ?? '', old.row, line);
    const [first = line, ...others] = parts.filter(Boolean);
    const cells = others.map(source => ({ cell_type: 'code', source }));
    notebook.widgets[old.cell]?.model.sharedModel.setSource(first);
    panel.model?.sharedModel.insertCells(old.cell + 1, cells);
    notebook.activeCellIndex = old.cell + (parts[0] ? 1 : 0);
    return;
  }
  if (loads(sources[active])) {
    NotebookActions.insertBelow(notebook);
  } else if (notebook.activeCell?.model.sharedModel.source !== '') {
    NotebookActions.insertAbove(notebook);
  }
  NotebookActions.changeCellType(notebook, 'code');
  const isLoadedAbove = sources.slice(0, active + 1).some(source => loads(source));
  notebook.activeCell?.model.sharedModel.setSource(isLoadedAbove ? line : `${LOAD}\n${line}`);
}
