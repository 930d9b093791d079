/** Asks the settings and other extensions which Python the user means. */

import type { EnvironmentPath, PythonExtension } from "@vscode/python-extension";
import * as vscode from "vscode";
import { type Candidate, type Choice, choose, describe, expand, onPath } from "./interpreter";
import { showError } from "./messages";

interface JupyterExtension {
  getPythonEnvironment?(notebook: vscode.Uri): EnvironmentPath | undefined;
}

const ACTIVATION_TIMEOUT_MS = 10_000;

export class Discovery implements vscode.Disposable {
  private readonly changed = new vscode.EventEmitter<void>();
  /** The choice may now come out differently. */
  readonly onDidChange = this.changed.event;
  private watchingPythonExtension = false;
  private readonly subscriptions: vscode.Disposable[] = [
    this.changed,
    vscode.workspace.onDidGrantWorkspaceTrust(() => this.changed.fire()),
    vscode.workspace.onDidChangeWorkspaceFolders(() => this.changed.fire()),
    vscode.extensions.onDidChange(() => this.changed.fire()),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("torchwise.python")) this.changed.fire();
    }),
  ];

  constructor(
    private readonly extensionPath: string,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  /** Chooses for a file or notebook, or else for the first workspace folder. */
  async choose(resource?: vscode.Uri, fromLaunch?: string): Promise<Choice> {
    const folders = vscode.workspace.workspaceFolders ?? [];
    const folder = (resource && vscode.workspace.getWorkspaceFolder(resource)) ?? folders[0];
    const trusted = vscode.workspace.isTrusted;
    const candidates: Candidate[] = [];
    const add = (value: unknown, origin: Candidate["origin"]) => {
      if (typeof value === "string" && value.trim())
        candidates.push({ path: expand(value, folder?.uri.fsPath), origin });
    };

    add(fromLaunch, "launch.json");
    add(vscode.workspace.getConfiguration("torchwise", folder).get("python"), "the torchwise.python setting");
    // Other extensions take their choice from the workspace's files.
    if (trusted) {
      add(resource && (await this.ask(() => kernelOf(resource))), "the notebook's kernel");
      add(await this.ask(() => this.activeInterpreter(folder)), "the Python extension");
    }
    for (const path of onPath(process.env.PATH ?? "")) candidates.push({ path, origin: "PATH" });

    const untrusted = trusted ? [] : folders.map(({ uri }) => uri.fsPath);
    const choice = await choose(candidates, { cwd: this.extensionPath, untrusted });
    for (const rejection of choice.rejected) this.log.warn(describe(rejection));
    return choice;
  }

  /** By path, the packages of each folder's own interpreter. The first folder's is the server's. */
  async packagesOfOtherFolders(): Promise<Record<string, string[]>> {
    const found: Record<string, string[]> = {};
    for (const { uri } of vscode.workspace.workspaceFolders?.slice(1) ?? []) {
      const { project } = await this.choose(uri);
      if (project) found[uri.fsPath] = project.sitePackages;
    }
    return found;
  }

  private async activeInterpreter(folder?: vscode.WorkspaceFolder): Promise<string | undefined> {
    const api = await vscode.extensions.getExtension<PythonExtension>("ms-python.python")?.activate();
    if (!api) return undefined;
    if (!this.watchingPythonExtension) {
      this.watchingPythonExtension = true;
      this.subscriptions.push(api.environments.onDidChangeActiveEnvironmentPath(() => this.changed.fire()));
    }
    return api.environments.getActiveEnvironmentPath(folder).path;
  }

  /** Another extension's answer. One that fails or hangs must not keep torchwise from starting. */
  private async ask(question: () => Promise<string | undefined> | string | undefined): Promise<string | undefined> {
    let timer: NodeJS.Timeout | undefined;
    try {
      const answer = Promise.resolve(question());
      const late = new Promise<undefined>((resolve) => {
        timer = setTimeout(() => {
          resolve(undefined);
          answer.then(() => this.changed.fire()).catch(() => undefined);
        }, ACTIVATION_TIMEOUT_MS);
      });
      return await Promise.race([answer, late]);
    } catch (error) {
      this.log.warn(`Could not ask another extension for its interpreter: ${String(error)}`);
      return undefined;
    } finally {
      clearTimeout(timer);
    }
  }

  dispose(): void {
    for (const subscription of this.subscriptions) subscription.dispose();
  }
}

function kernelOf(notebook: vscode.Uri): string | undefined {
  const jupyter = vscode.extensions.getExtension<JupyterExtension>("ms-toolsai.jupyter");
  return jupyter?.isActive ? jupyter.exports.getPythonEnvironment?.(notebook)?.path : undefined;
}

export const OPEN_SETTING = {
  "Open Setting": () => vscode.commands.executeCommand("workbench.action.openSettings", "torchwise.python"),
};

export function reportNoPython({ rejected: [first] }: Choice): void {
  const why = first ? describe(first) : "There is none on PATH.";
  const remedy = 'Install one, select one in the Python extension, or set "torchwise.python".';
  showError(`torchwise needs Python 3.10 or later. ${why} ${remedy}`, OPEN_SETTING);
}
