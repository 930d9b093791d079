/** Words a verdict for a notification. Knows nothing of VS Code. */

export interface Verdict {
  verdict: string;
  backend?: string | null;
  path?: string | null;
  cell?: number | null;
  line?: number | null;
  message?: string;
}

export function announce(
  verdict: Verdict,
  outdated: boolean,
): { level: "information" | "warning" | "error"; text: string } {
  return { level: "error", text: `${verdict.verdict} ${outdated}` };
}
