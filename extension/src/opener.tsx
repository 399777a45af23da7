/** The form that opens a pool for the notebook in front. */

import { PathExt } from '@jupyterlab/coreutils';
import { Button, HTMLSelect } from '@jupyterlab/ui-components';
import React, { useReducer, useState } from 'react';

import type { Actions } from './actions';
import type { Profile } from './api';
import { Problem } from './controls';
import { type Fields, writeLine } from './lines';
import { usePolled } from './polling';

interface Props {
  actions: Actions;
  path: string;
  visible: boolean;
}

export function Opener({ actions, path, visible }: Props): JSX.Element {
  const folder = PathExt.dirname(path);
  const { answer, error } = usePolled({
    subject: folder,
    active: visible,
    ask: () => actions.api.get<Profile[]>(['profiles'], { folder }),
    pause: () => 3000 // pool.toml may be under repair in another tab
  });
  const [, redraw] = useReducer((count: number) => count + 1, 0);
  const [isOpening, setOpening] = useState(false);
  const { fields } = actions.notebooks;
  const { workers, options } = fields;
  const change = (changes: Partial<Fields>) => {
    actions.notebooks.keepFields({ ...fields, ...changes });
    redraw();
  };
  // One that is not listed stays chosen. Falling back would start workers somewhere else.
  const listed = answer ?? [];
  const name = fields.profile.replace(/^(['"])(.*)\1$/, '$2');
  const profile = listed.find(own => own.word === fields.profile || own.name === name) ?? {
    name,
    word: fields.profile,
    summary: ''
  };
  const choices = listed.includes(profile) ? listed : [profile, ...listed];

  const submit = async (event: React.FormEvent) => {
    event.preventDefault();
    change({});
    setOpening(true);
    await actions.open(writeLine(fields));
    setOpening(false);
  };
  return (
    <form className="jp-Pool-opener" onSubmit={event => void submit(event)}>
      <Problem text={error} />
      <label htmlFor="jp-Pool-profile">Profile</label>
      <HTMLSelect
        id="jp-Pool-profile"
        value={profile.name}
        options={choices.map(own => own.name)}
        onChange={event =>
          change({ profile: (choices[event.target.selectedIndex] ?? profile).word })
        }
      />
      <p className="jp-Pool-quiet">{profile.summary}</p>
      <label htmlFor="jp-Pool-workers">Workers</label>
      <input
        id="jp-Pool-workers"
        value={workers}
        placeholder="default, 8 or 2:8"
        pattern="[1-9]\d*(:[1-9]\d*)?"
        title="A number, or a range such as 2:8"
        onChange={event => change({ workers: event.target.value.trim() })}
      />
      <label htmlFor="jp-Pool-options">Options</label>
      <input
        id="jp-Pool-options"
        value={options}
        placeholder="such as --time 2h"
        spellCheck={false}
        onChange={event => change({ options: event.target.value })}
      />
      <Button
        className="jp-Pool-button jp-mod-primary"
        type="submit"
        title="Make this the notebook's %pool open line, and run it"
        disabled={isOpening}
      >
        {isOpening ? 'Waiting for the Kernel…' : 'Open Pool'}
      </Button>
    </form>
  );
}
