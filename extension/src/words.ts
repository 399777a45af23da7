/** States and figures, put into words. */

import type { Pool } from './api';

type Tone = 'good' | 'active' | 'waiting' | 'bad' | 'quiet';

const TONES: Record<string, Tone> = {
  idle: 'good',
  ready: 'good',
  finished: 'good',
  busy: 'active',
  running: 'active',
  queued: 'waiting',
  held: 'waiting',
  starting: 'waiting',
  suspended: 'waiting',
  connecting: 'waiting',
  degraded: 'bad',
  abandoned: 'bad',
  'job left': 'bad',
  failed: 'bad',
  stuck: 'bad',
  stopped: 'bad',
  lost: 'bad'
};

export function toneOf(state: string): Tone {
  return TONES[state] ?? 'quiet';
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function bytes(count: number): string {
  const gib = count / 2 ** 30;
  return gib < 1 ? `${Math.round(gib * 1024)} MiB` : `${+gib.toFixed(gib < 100 ? 1 : 0)} GiB`;
}

export function timeLeft(seconds: number): string {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) {
    return `${Math.floor(hours / 24)} days left`;
  }
  if (hours) {
    return `${hours} h ${minutes % 60} min left`;
  }
  return minutes ? `${minutes} min left` : `${seconds} s left`;
}

export function isRunning(pool: Pool): boolean {
  return ['idle', 'busy', 'degraded'].includes(pool.state);
}

/** Whether a notebook can attach to it. */
export function isFree(pool: Pool): boolean {
  const isAlive = isRunning(pool) || ['queued', 'held', 'starting'].includes(pool.state);
  return isAlive && pool.keep && !pool.owner;
}

export function hasEnded(pool: Pool): boolean {
  return pool.state === 'closed' || pool.state === 'job left';
}

/** For above an answer that a failed question has left standing. */
export function outOfDate(error: string | undefined, answer: unknown): string | undefined {
  return error && answer ? `${error}\nWhat follows may be out of date.` : error;
}

export function condition(pool: Pool): string {
  switch (pool.state) {
    case 'starting':
      return `${pool.ready} of ${pool.size} up`;
    case 'degraded':
      return `degraded, ${pool.ready} of ${pool.size} up`;
    case 'idle':
    case 'busy':
      return `${plural(pool.size, 'worker')} ${pool.state}`;
    default:
      return pool.state;
  }
}
