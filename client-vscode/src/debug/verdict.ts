/** Words a verdict for a notification. Knows nothing of VS Code. */

import { basename } from "node:path";

/** The body of the adapter's `torchwise/verdict` event. */
export interface Verdict {
  verdict: string;
  backend: string;
  message: string;
  path: string;
  cell?: number | null;
  line?: number | null;
  /** Of the notebook cell. */
  uri?: string | null;
  /** Missing if the run ended before torch was imported. */
  device?: string | null;
  card?: string | null;
  tensors?: { name: string; device: string }[];
}

export interface Announcement {
  level: "information" | "warning" | "error";
  text: string;
}

const FAULTS: Record<string, string> = { mismatch: "Device mismatch", inplace: "In-place overwrite" };

export function announce(verdict: Verdict, outdated: boolean): Announcement {
  const { level, text } = summarize(verdict);
  const note = outdated ? " The code was edited during the run, so this is about the earlier text." : "";
  return { level, text: `torchwise: ${/[.!?]$/.test(text) ? text : `${text}.`}${note}` };
}

function summarize(verdict: Verdict): Announcement {
  const { backend, message, path, cell, line, device, card, tensors = [] } = verdict;
  const real = backend === "cuda";
  const machine = real ? ` on ${device ?? "CUDA"}${card ? ` (${card})` : ""}` : " on simulated CUDA";
  const place = line ? ` at line ${line} of ${cell ? `cell ${cell}` : basename(path)}` : "";
  const fault = FAULTS[verdict.verdict];
  if (fault) {
    // One tensor for each device: a layer may bring dozens of weights, and the debug console lists them all.
    const firsts = tensors.filter((tensor) => tensor === tensors.find(({ device }) => device === tensor.device));
    const devices = firsts.map(({ name, device }) => `${name} is on ${device}`).join(", ");
    const detail = verdict.verdict === "mismatch" && firsts.length > 1 ? devices : message;
    return { level: "error", text: `${fault}${place}, ${real ? "confirmed" : "reproduced"}${machine}: ${detail}` };
  }
  const where = device ? machine : "";
  switch (verdict.verdict) {
    case "passed":
      return { level: "information", text: `Passed${where}. ${message}` };
    case "not-reached":
      return { level: "information", text: message };
    case "timeout":
      return { level: "warning", text: `Timed out${where}. ${message}` };
    default:
      return { level: "warning", text: `The run${where} failed${place}: ${message}` };
  }
}
