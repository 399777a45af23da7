/** The line of a notebook that opens its pool, and the form's fields that make such a line. */

export const LOAD = '%load_ext pool';
const OPENS = /^%pool\s+(open|attach)\b(?!.*--(dry-run|help))/;
const START = /^%pool\s+open\b/;
// A comment counts as one word, and so does whatever is in quotes or IPython's braces.
const WORD = /#.*|(?:'[^']*'|"(?:\\.|[^"\\])*"|\{[^}]*\}|\\.|\S)+/g;
const SIZE = /^\d+(:\d+)?$/;
/** A flag that takes the next word as its value. */
const TAKES_VALUE = /^--(?!no-|(keep|mpi|nccl|dry-run|help)$)[^=]+$/;

export interface Fields {
  /** As written in the line, with any quotes. */
  profile: string;
  workers: string;
  options: string;
}

export const BLANK: Fields = { profile: 'local', workers: '', options: '' };

interface Place {
  cell: number;
  row: number;
  text: string;
}

export function writeLine({ profile, workers, options }: Fields): string {
  return ['%pool open', profile, workers, options.trim()].filter(Boolean).join(' ');
}

/** Null for a line that is no `%pool open`. */
export function readLine(line: string): Fields | null {
  if (!START.test(line)) {
    return null;
  }
  const words: string[] = line.replace(START, '').match(WORD) ?? [];
  const take = (fits: (word: string) => boolean) => {
    const index = words.findIndex((word, i) => fits(word) && !TAKES_VALUE.test(words[i - 1] ?? ''));
    return index < 0 ? undefined : words.splice(index, 1)[0];
  };
  const workers = take(word => SIZE.test(word)) ?? '';
  const profile = take(word => /^[^-#\d]/.test(word)) ?? BLANK.profile;
  return { profile, workers, options: words.join(' ') };
}

/** Of several, the one that says `wanted`, or else the one in force at the cell `active`. */
export function findLine(sources: string[], active: number, wanted?: string): Place | undefined {
  const places = sources.flatMap((source, cell) => {
    const rows = source.startsWith('%%') ? [] : source.split('\n');
    return rows.flatMap((text, row) => (OPENS.test(text) ? { cell, row, text: text.trim() } : []));
  });
  const above = places.filter(place => place.cell <= active);
  return places.find(place => place.text === wanted) ?? above.pop() ?? places[0];
}

/** A cell's source as what comes before the line at `row`, the new line, and what follows. */
export function splitAt(source: string, row: number, line: string): [string, string, string] {
  const rows = source.split('\n');
  const isCode = (text: string) => text !== LOAD && !/^\s*(#|$)/.test(text);
  const [before, after] = [rows.slice(0, row), rows.slice(row + 1)];
  const own = [line];
  if (!before.some(isCode)) {
    own.unshift(...before.splice(0));
  }
  if (!after.some(isCode)) {
    own.push(...after.splice(0));
  }
  return [before.join('\n'), own.join('\n'), after.join('\n')];
}
