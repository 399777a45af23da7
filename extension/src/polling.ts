/** Asking the server again and again, but only while somebody can see the answer. */

import { useCallback, useEffect, useRef, useState } from 'react';

import { messageOf } from './api';

const LEAST_GAP_MS = 400;
const AFTER_ERROR_MS = 5000;

interface Options<T> {
  /** Names what is asked. When it changes, the old answer is dropped. */
  subject: string;
  active: boolean;
  ask: () => Promise<T>;
  /** Milliseconds until the next question, or null for none until `refresh`. */
  pause: (answer: T, answersSinceRefresh: number) => number | null;
}

interface Polled<T> {
  /** The latest one. It is out of date if there is an error too. */
  answer?: T;
  error?: string;
  refresh: () => void;
}

export function usePolled<T>(options: Options<T>): Polled<T> {
  const [result, setResult] = useState<{ subject: string; answer?: T; error?: string }>();
  const latest = useRef(options);
  const wake = useRef(() => {});
  useEffect(() => {
    latest.current = options;
  });

  const { subject, active } = options;
  useEffect(() => {
    if (!active) {
      return;
    }
    let timer: number | undefined;
    let askedAt = -Infinity;
    let count = 0;
    let isAsking = false;
    let isOwed = false;
    let hasEnded = false;

    const schedule = (delay: number | null) => {
      window.clearTimeout(timer);
      if (delay !== null && !document.hidden && !hasEnded) {
        const gap = askedAt + LEAST_GAP_MS - performance.now();
        timer = window.setTimeout(() => void ask(), Math.max(delay, gap));
      }
    };
    const ask = async () => {
      [isAsking, isOwed, askedAt] = [true, false, performance.now()];
      let delay: number | null = AFTER_ERROR_MS;
      let outcome: { answer?: T; error?: string };
      try {
        const answer = await latest.current.ask();
        outcome = { answer };
        delay = latest.current.pause(answer, count++);
      } catch (error) {
        outcome = { error: messageOf(error) };
      }
      isAsking = false;
      if (!hasEnded) {
        setResult(old => ({
          subject,
          answer: old?.subject === subject ? old.answer : undefined,
          ...outcome
        }));
        schedule(isOwed ? 0 : delay);
      }
    };
    const refresh = () => {
      [count, isOwed] = [0, true];
      if (!isAsking) {
        schedule(0);
      }
    };

    wake.current = refresh;
    document.addEventListener('visibilitychange', refresh);
    refresh();
    return () => {
      hasEnded = true;
      window.clearTimeout(timer);
      document.removeEventListener('visibilitychange', refresh);
    };
  }, [subject, active]);

  const refresh = useCallback(() => wake.current(), []);
  return result?.subject === subject ? { ...result, refresh } : { refresh };
}
