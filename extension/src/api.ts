/** The routes of pool/_lab, and what they answer. */

import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

export interface Gpu {
  uuid: string;
  name: string;
  pci: string;
  memory: number;
  use: number | null;
  used: number | null;
}

export interface Worker {
  rank: number;
  state: 'starting' | 'ready' | 'stuck' | 'failed' | 'stopped' | 'lost';
  reason: string;
  cpu: number | null;
  memory: number | null;
  /** The UUID of its default GPU. */
  gpu: string | null;
}

export interface Host {
  name: string;
  gpuGap: string;
  gpuTrouble: string;
  gpus: Gpu[];
  workers: Worker[];
}

type PoolState =
  | 'queued'
  | 'held'
  | 'starting'
  | 'idle'
  | 'busy'
  | 'degraded'
  | 'suspended'
  | 'connecting'
  | 'elsewhere'
  | 'abandoned'
  | 'unknown'
  | 'closing'
  | 'job left'
  | 'closed';

export interface Pool {
  name: string;
  opened: number;
  closed: number | null;
  /** The batch run that used it last. */
  run: string | null;
  keep: boolean;
  mpi: boolean;
  owner: { pid: number; kernel: string | null } | null;
  profile: string;
  size: number;
  job: { title: string; hasPriority: boolean; canHold: boolean } | null;
  /** How many further jobs it may still queue, if it was opened with --renew. */
  renewals: number | null;
  state: PoolState;
  reason: string;
  ready: number;
  hurt: number;
  secondsLeft: number | null;
  gpuGap: string;
  dashboard: boolean;
  hosts: Host[];
}

export interface Run {
  name: string;
  sweep: string | null;
  created: number;
  state: string;
  detail: string;
  ended: boolean;
  where: string;
  parameters: string;
  notebook: string | null;
}

export interface RunListing {
  runs: Run[];
  older: number;
  /** Why their states may be out of date. */
  notice: string;
}

export interface Profile {
  name: string;
  /** The name, quoted for a `%pool open` line. */
  word: string;
  summary: string;
}

export interface Priorities {
  level: string;
  choices: string[];
  text: string;
}

type Query = Record<string, string>;

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export class Api {
  constructor(private readonly settings: ServerConnection.ISettings) {}

  url(...parts: string[]): string {
    return URLExt.join(this.settings.baseUrl, 'jupyter-pool', ...parts.map(encodeURIComponent));
  }

  /** Looking is no activity: a panel left open must not keep an idle server from being culled. */
  get<T>(parts: string[], query: Query = {}): Promise<T> {
    return this.request('GET', parts, { ...query, no_track_activity: '1' });
  }

  post<T = string>(parts: string[], query: Query = {}): Promise<T> {
    return this.request('POST', parts, query);
  }

  private async request<T>(method: string, parts: string[], query: Query): Promise<T> {
    const url = `${this.url(...parts)}?${new URLSearchParams(query).toString()}`;
    let response: Response;
    try {
      response = await ServerConnection.makeRequest(url, { method }, this.settings);
    } catch {
      throw new Error('The Jupyter server does not answer.');
    }
    if (response.status === 404) {
      throw new Error(
        'The server has not loaded jupyter-pool. Restart JupyterLab. If that does not help, ' +
          'run: jupyter server extension enable pool._lab'
      );
    }
    if (!response.ok) {
      throw await ServerConnection.ResponseError.create(response);
    }
    return (await response.json()) as T;
  }
}
