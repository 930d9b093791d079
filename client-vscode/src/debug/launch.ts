/** The arguments of the adapter's `launch` request. Knows nothing of VS Code. */

/** What the user asked to run. */
export interface Target {
  /** A script, a notebook or a notebook cell. */
  uri: string;
  /** From 1, within `uri`. Without it, all of `uri` runs. */
  line?: number;
  /** Whether `line` has a finding to confirm, rather than only choosing a cell. */
  flagged: boolean;
}

export interface Selection {
  cell?: number;
  line?: number;
  cellAt?: number;
}

export type Source =
  { path: string; text: string } | { path: string; cells: { uri: string; text: string; kind: "code" | "markup" }[] };

export interface Edit {
  range: { start: { line: number; character: number }; end: { line: number; character: number } };
  text: string;
}

/** `cell` is the number of the target's notebook cell, if it is one. */
export function selectionFor({ line, flagged }: Target, cell?: number): Selection {
  if (cell !== undefined) return flagged ? { cell, line } : { cell };
  if (line === undefined) return {};
  return flagged ? { line } : { cellAt: line };
}

/** The selection in a launch.json entry. Variables such as `${lineNumber}` give strings. */
export function parseSelection(configuration: Record<string, unknown>): Selection {
  const selection: Selection = {};
  for (const key of ["cell", "line", "cellAt"] as const) {
    const value = configuration[key];
    if (value === undefined || value === null) continue;
    const number = typeof value === "string" ? Number(value) : value;
    if (typeof number !== "number" || !Number.isInteger(number) || number < 1) {
      throw new Error(`"${key}" must be a whole number from 1, not ${JSON.stringify(value)}.`);
    }
    selection[key] = number;
  }
  return selection;
}

/** Where a line, counted from 1, is after an edit. A line that was replaced goes to where the edit began. */
export function lineAfter(line: number, { range: { start, end }, text }: Edit): number {
  const index = line - 1;
  const above = end.line < index || (end.line === index && end.character === 0);
  if (above) return line + text.split("\n").length - 1 - (end.line - start.line);
  return Math.min(line, start.line + 1);
}
