/** Completes debug configurations, whether they come from a command or from launch.json. */

import * as path from "node:path";
import * as vscode from "vscode";
import { type Discovery, OPEN_SETTING, reportNoPython } from "../discovery";
import { describe, type Interpreter, isSupported } from "../interpreter";
import { showError } from "../messages";
import { messageOf } from "../text";
import { fileOf, findNotebook, locate } from "./documents";
import { parseSelection, type Selection } from "./launch";
import type { Targets } from "./targets";

const SETTINGS = ["device", "earlierCells", "gpus", "timeout", "args", "cwd"];

type Configuration = vscode.DebugConfiguration;
type Folder = vscode.WorkspaceFolder | undefined;

export class ConfigurationProvider implements vscode.DebugConfigurationProvider {
  constructor(
    private readonly discovery: Discovery,
    private readonly targets: Targets,
  ) {}

  /** Settings go in before VS Code substitutes variables, since they may hold some. */
  resolveDebugConfiguration(folder: Folder, given: Configuration): Configuration {
    // F5 without a launch.json gives an empty configuration.
    const configuration: Configuration = given.request
      ? { ...given }
      : { type: "torchwise", request: "launch", name: "torchwise", program: "${file}", cellAt: "${lineNumber}" };
    const settings = vscode.workspace.getConfiguration("torchwise.debug", folder);
    for (const name of SETTINGS) {
      const value = settings.get<unknown>(name);
      if (value !== "") configuration[name] ??= value;
    }
    return configuration;
  }

  async resolveDebugConfigurationWithSubstitutedVariables(folder: Folder, given: Configuration) {
    try {
      if (!vscode.workspace.isTrusted) throw new Error("Running code needs a trusted workspace.");
      const target = this.targets.of(given);
      const located = target ? locate(target) : await fromLaunchJson(folder, given);
      const notebook = findNotebook(located.program);
      const file = target ? fileOf(target) : (notebook?.uri ?? vscode.Uri.file(located.program));
      const python = await this.interpreterFor(file, given.python as string | undefined);
      if (!python) return undefined;
      const cwd = notebook || !folder ? path.dirname(located.program) : folder.uri.fsPath;
      return {
        ...given,
        ...located,
        name: target ? `torchwise: ${path.basename(located.program)}` : given.name,
        python: python.executable,
        cwd: typeof given.cwd === "string" ? path.resolve(folder?.uri.fsPath ?? cwd, given.cwd) : cwd,
        __interpreter: python,
      };
    } catch (error) {
      showError(`torchwise: ${messageOf(error)}`);
      return undefined;
    }
  }

  /** Unlike the server, a run never falls back from the user's choice: another Python has other packages. */
  private async interpreterFor(file: vscode.Uri, fromLaunch?: string): Promise<Interpreter | undefined> {
    const choice = await this.discovery.choose(file, fromLaunch);
    const refused = choice.rejected.find(({ origin, path }) => {
      if (origin === "launch.json" || origin === "the torchwise.python setting") return true;
      return origin !== "PATH" && path === choice.project?.path && !isSupported(choice.project.version);
    });
    if (refused) showError(`torchwise cannot run the code: ${describe(refused)}`, OPEN_SETTING);
    else if (!choice.host) reportNoPython(choice);
    return refused ? undefined : choice.host;
  }
}

async function fromLaunchJson(folder: Folder, given: Configuration): Promise<Selection & { program: string }> {
  if (typeof given.program !== "string" || !given.program) {
    throw new Error('The launch configuration needs "program": the script or notebook to run.');
  }
  const program = path.resolve(folder?.uri.fsPath ?? "", given.program);
  const selection = parseSelection(given);
  if (!program.endsWith(".ipynb")) return { program, ...selection };

  const notebook = findNotebook(program) ?? (await vscode.workspace.openNotebookDocument(vscode.Uri.file(program)));
  const editor = vscode.window.activeNotebookEditor;
  // "The cell at the cursor's line" means the selected cell here.
  if (selection.cellAt !== undefined && editor?.notebook === notebook) selection.cell ??= editor.selection.start + 1;
  return { program, ...selection, cellAt: undefined };
}
