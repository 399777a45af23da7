/** Keeping the open notebook of a batch run as new as its file. */

import { Notification } from '@jupyterlab/apputils';
import type { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import type { Contents } from '@jupyterlab/services';

import type { Api } from './api';

const LOOK_EVERY_MS = 2000;

export class Results {
  /** Each result's cells as they were read. A tab whose cells differ holds somebody's work. */
  private readonly asRead = new WeakMap<NotebookPanel, string>();
  private readonly followed = new WeakSet<NotebookPanel>();

  constructor(
    private readonly tracker: INotebookTracker,
    private readonly contents: Contents.IManager,
    private readonly api: Api
  ) {
    tracker.widgetAdded.connect((_, panel) => void this.follow(panel));
    tracker.currentChanged.connect(() => this.catchUp());
  }

  /** The notebook in front may be an earlier run's result. */
  catchUp(): void {
    if (this.tracker.currentWidget) {
      void this.follow(this.tracker.currentWidget);
    }
  }

  private async follow(panel: NotebookPanel): Promise<void> {
    await panel.context.ready;
    if (!panel.model?.getMetadata('papermill') || this.followed.has(panel)) {
      return;
    }
    this.asRead.set(panel, this.asRead.get(panel) ?? cellsOf(panel));
    this.followed.add(panel);
    let run: string | null = null;
    do {
      const before: string | null = run;
      // After a failure, the next look may do better.
      run = before && document.hidden ? before : await this.look(panel).catch(() => before);
      if (run && !before) {
        const text = `${run} has not ended. Its notebook follows it, unless you change it.`;
        Notification.info(text, { autoClose: 6000 });
      }
      await new Promise(resolve => window.setTimeout(resolve, run ? LOOK_EVERY_MS : 0));
    } while (run && this.isUntouched(panel));
    this.followed.delete(panel);
  }

  /** Reads the file again if it has changed. Gives the run that may change it further. */
  private async look(panel: NotebookPanel): Promise<string | null> {
    const { context } = panel;
    const run = await this.api.get<string | null>(['saving'], { notebook: context.localPath });
    const file = await this.contents.get(context.path, { content: false });
    if (this.isUntouched(panel) && file.last_modified !== context.contentsModel?.last_modified) {
      await context.revert();
      this.asRead.set(panel, cellsOf(panel));
    } else if (this.isUntouched(panel) && run) {
      context.model.dirty = false; // starting a kernel changes the metadata
    }
    return run;
  }

  private isUntouched(panel: NotebookPanel): boolean {
    return !panel.isDisposed && this.asRead.get(panel) === cellsOf(panel);
  }
}

function cellsOf(panel: NotebookPanel): string {
  const cells = panel.model?.sharedModel.cells ?? [];
  const work = cells.map(cell => [cell.source, 'outputs' in cell && cell.outputs]);
  return JSON.stringify(work);
}
