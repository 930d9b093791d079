/** Chooses among Python interpreters. Knows nothing of VS Code. */

import { execFile } from "node:child_process";
import { realpathSync, statSync } from "node:fs";
import { homedir } from "node:os";
import * as path from "node:path";
import { promisify } from "node:util";

const WINDOWS = process.platform === "win32";
const NAMES = ["python3", "python", "python3.14", "python3.13", "python3.12", "python3.11", "python3.10"];
const PROBE_TIMEOUT_MS = 20_000;
const MARK = "torchwise-probe:";

// Runs on Python 2 as well, so that the user is told the version and not a syntax error.
const PROBE = `
import json, os, site, sys
sites = getattr(site, "getsitepackages", list)() + [getattr(site, "USER_SITE", None)]
sites = [p for p in sys.path if p in sites and os.path.isdir(p)]
print("\\n${MARK}" + json.dumps({"version": list(sys.version_info[:3]), "executable": sys.executable, "sitePackages": sites}))
`;

export type Origin =
  "launch.json" | "the torchwise.python setting" | "the notebook's kernel" | "the Python extension" | "PATH";

export interface Candidate {
  path: string;
  origin: Origin;
}

interface Facts {
  version: number[];
  executable: string;
  sitePackages: string[];
}

export type Interpreter = Candidate & Facts;

export interface Rejection extends Candidate {
  reason: string;
}

export interface Choice {
  /** The first candidate that runs, however old: the environment that the user's code is meant for. */
  project?: Interpreter;
  /** The first candidate that is new enough to run torchwise. */
  host?: Interpreter;
  rejected: Rejection[];
}

export interface Options {
  /** Where probes run. Python imports from its working directory, so this must not be the user's folder. */
  cwd: string;
  /** Folders whose programs may not be started. */
  untrusted: readonly string[];
}

export async function choose(candidates: Iterable<Candidate>, options: Options): Promise<Choice> {
  const choice: Choice = { rejected: [] };
  for (const candidate of candidates) {
    const reject = (reason: string) => choice.rejected.push({ ...candidate, reason });
    if (options.untrusted.some((folder) => isInside(candidate.path, folder))) {
      reject("is inside a workspace that is not trusted");
      continue;
    }
    const facts = await probe(candidate.path, options.cwd);
    if (typeof facts === "string") {
      reject(facts);
      continue;
    }
    choice.project ??= { ...candidate, ...facts };
    if (isSupported(facts.version)) return { ...choice, host: { ...candidate, ...facts } };
    reject(`is Python ${facts.version.join(".")}, and 3.10 or later is needed`);
  }
  return choice;
}

export function describe({ path, origin, reason }: Rejection): string {
  return `${path} (from ${origin}) ${reason}.`;
}

export function isSupported([major = 0, minor = 0]: readonly number[]): boolean {
  return major > 3 || (major === 3 && minor >= 10);
}

/** The interpreters on a PATH, the usual names first. */
export function onPath(searchPath: string, names: readonly string[] = NAMES): string[] {
  // A relative entry would depend on the working directory.
  const folders = searchPath.split(path.delimiter).filter((folder) => path.isAbsolute(folder));
  const inFolder = (folder: string, some: readonly string[]) =>
    some.map((name) => path.join(folder, WINDOWS && !/\.exe$/i.test(name) ? `${name}.exe` : name));
  // Folder by folder, so that an activated environment that only has `python` beats the system's `python3`.
  const usual = folders.flatMap((folder) => inFolder(folder, names.slice(0, 2)));
  const versioned = names.slice(2).flatMap((name) => folders.flatMap((folder) => inFolder(folder, [name])));
  return [...new Set([...usual, ...versioned])].filter((file) => kindOf(file) === "file");
}

/** The program that a user's value means: a command, a path, or an environment's folder. */
export function expand(value: string, folder: string | undefined, env: NodeJS.ProcessEnv = process.env): string {
  const expanded = value
    .trim()
    .replace(/^~(?=[/\\]|$)|\$\{userHome\}/g, () => homedir())
    .replace(/\$\{workspaceFolder\}/g, (variable) => folder ?? variable)
    .replace(/\$\{env:([^}]+)\}/g, (_, name: string) => env[name] ?? "");
  const found = /[/\\]/.test(expanded) ? undefined : onPath(env.PATH ?? "", [expanded])[0];
  const full = found ?? path.resolve(folder ?? homedir(), expanded);
  if (kindOf(full) !== "folder") return full;
  const inside = ["bin/python", "Scripts/python.exe", "python.exe"].map((name) => path.join(full, name));
  return inside.find((file) => kindOf(file) === "file") ?? full;
}

/** Whether a file lies in a folder, or is reached through a link that does or that leads there. */
export function isInside(file: string, folder: string): boolean {
  const files = [file, real(file), path.join(real(path.dirname(file)), path.basename(file))];
  return files.some((candidate) =>
    [folder, real(folder)].some((root) => {
      const relative = path.relative(root, candidate);
      return relative.split(path.sep)[0] !== ".." && !path.isAbsolute(relative);
    }),
  );
}

/** What an interpreter says of itself, or why it does not. */
async function probe(program: string, cwd: string): Promise<Facts | string> {
  const kind = kindOf(program);
  if (kind !== "file") return kind === "folder" ? "is a folder with no Python in it" : "does not exist";
  try {
    const running = promisify(execFile)(program, ["-E", "-c", PROBE], {
      cwd,
      timeout: PROBE_TIMEOUT_MS,
      windowsHide: true,
    });
    running.child.stdin?.end();
    // A .pth file or a wrapper script may print too.
    const line = (await running).stdout.split("\n").find((text) => text.startsWith(MARK));
    if (line === undefined) return "is not a Python interpreter";
    const facts = JSON.parse(line.slice(MARK.length)) as Facts;
    return { ...facts, executable: facts.executable || program };
  } catch (error) {
    const { killed, code, stderr } = error as { killed?: boolean; code?: string | number; stderr?: string };
    if (killed) return `did not answer within ${PROBE_TIMEOUT_MS / 1000} seconds`;
    if (code === "EACCES") return "is not executable";
    return `failed to start (${stderr?.trim().split("\n").at(-1) || `status ${code}`})`;
  }
}

function kindOf(file: string): "file" | "folder" | undefined {
  try {
    return statSync(file).isDirectory() ? "folder" : "file";
  } catch (error) {
    // The Microsoft Store's Python is an alias that can be started but not inspected.
    return WINDOWS && (error as NodeJS.ErrnoException).code === "EACCES" ? "file" : undefined;
  }
}

function real(file: string): string {
  try {
    return realpathSync(file);
  } catch {
    return file;
  }
}
