import { ILabShell, ILayoutRestorer, type JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { INotebookTracker } from '@jupyterlab/notebook';
import { IStatusBar } from '@jupyterlab/statusbar';
import React from 'react';

import { Actions } from './actions';
import { Api } from './api';
import { addCommands } from './commands';
import { Notebooks } from './notebooks';
import { Results } from './results';
import { Sidebar } from './sidebar';
import { Status } from './status';
import { poolIcon, WatchedWidget } from './widget';

const plugin: JupyterFrontEndPlugin<void> = {
  id: 'jupyter-pool:plugin',
  description: 'Shows and steers pools and batch runs.',
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, IStatusBar, ILayoutRestorer, ILabShell],
  activate: (
    app,
    tracker: INotebookTracker,
    palette: ICommandPalette | null,
    statusBar: IStatusBar | null,
    restorer: ILayoutRestorer | null,
    labShell: ILabShell | null
  ) => {
    const notebooks = new Notebooks(tracker, app.serviceManager.sessions);
    app.shell.currentChanged?.connect(notebooks.follow);
    labShell?.layoutModified.connect(notebooks.follow);
    const api = new Api(app.serviceManager.serverSettings);
    const results = new Results(tracker, app.serviceManager.contents, api);
    const actions = new Actions(app, api, notebooks, results);

    const sidebar = new WatchedWidget(visible => <Sidebar {...{ actions, visible }} />);
    sidebar.id = 'jupyter-pool';
    sidebar.addClass('jp-Pool-sidebar');
    sidebar.title.icon = poolIcon;
    sidebar.title.caption = 'Pools';
    app.shell.add(sidebar, 'left', { rank: 250 });
    restorer?.add(sidebar, sidebar.id);
    const showPanel = () => app.shell.activateById(sidebar.id);

    const item = new WatchedWidget(visible => <Status {...{ actions, visible, showPanel }} />);
    item.addClass('jp-Pool-status');
    statusBar?.registerStatusItem('jupyter-pool:status', {
      item,
      align: 'left',
      rank: 2,
      isActive: () => notebooks.path !== null,
      activeStateChanged: notebooks.changed
    });

    addCommands(app, palette, actions, showPanel);
  }
};

export default plugin;
