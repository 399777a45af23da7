/** The form that opens a pool for the notebook in front. */

import { PathExt } from '@jupyterlab/coreutils';
import { Button, HTMLSelect } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import type { Actions } from './actions';
import type { Profile } from './api';
import { Problem } from './controls';
import { usePolled } from './polling';

interface Props {
  actions: Actions;
  path: string;
  visible: boolean;
}

export function Opener({ actions, path, visible }: Props): JSX.Element {
  const folder = PathExt.dirname(path);
  const { answer, error, refresh } = usePolled({
    subject: folder,
    active: visible,
    ask: () => actions.api.get<Profile[]>(['profiles'], { folder }),
    pause: () => null
  });
  const [name, setName] = useState('local');
  const [workers, setWorkers] = useState('');
  const [options, setOptions] = useState('');
  const [isOpening, setOpening] = useState(false);
  const profile = answer?.find(own => own.name === name) ?? answer?.[0];

  const submit = async (event: React.FormEvent) => {
    event.preventDefault();
    setOpening(true);
    await actions.open([profile?.word, workers, options.trim()].filter(Boolean).join(' '));
    setOpening(false);
  };
  return (
    <form className="jp-Pool-opener" onSubmit={event => void submit(event)}>
      <Problem text={error} />
      <label htmlFor="jp-Pool-profile">Profile</label>
      <HTMLSelect
        id="jp-Pool-profile"
        value={profile?.name ?? ''}
        options={answer?.map(own => own.name) ?? []}
        onFocus={refresh}
        onChange={event => setName(event.target.value)}
      />
      <p className="jp-Pool-quiet">{profile?.summary}</p>
      <label htmlFor="jp-Pool-workers">Workers</label>
      <input
        id="jp-Pool-workers"
        value={workers}
        placeholder="default, 8 or 2:8"
        pattern="[1-9]\d*(:[1-9]\d*)?"
        title="A number, or a range such as 2:8"
        onChange={event => setWorkers(event.target.value.trim())}
      />
      <label htmlFor="jp-Pool-options">Options</label>
      <input
        id="jp-Pool-options"
        value={options}
        placeholder="such as --time 2h"
        spellCheck={false}
        onChange={event => setOptions(event.target.value)}
      />
      <Button
        className="jp-Pool-button jp-mod-primary"
        type="submit"
        title="Add a %pool open cell to the notebook, and run it"
        disabled={!profile || isOpening}
      >
        {isOpening ? 'Waiting for the Kernel…' : 'Open Pool'}
      </Button>
    </form>
  );
}
