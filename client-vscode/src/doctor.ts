/** Runs `torchwise doctor` on the chosen interpreter. It imports torch there, so it is no job for the server. */

import { execFile } from "node:child_process";
import * as vscode from "vscode";
import { bundledCommand } from "./bundled";
import { type Discovery, OPEN_SETTING, reportNoPython } from "./discovery";
import { describe } from "./interpreter";
import { showError, showWarning } from "./messages";
import type { Pages } from "./pages";

export async function runDoctor(extensionPath: string, discovery: Discovery, pages: Pages): Promise<void> {
  if (!vscode.workspace.isTrusted) {
    return showWarning("torchwise: The doctor imports packages, so it needs a trusted workspace.", {
      "Manage Trust": () => vscode.commands.executeCommand("workbench.trust.manage"),
    });
  }
  const file = vscode.window.activeNotebookEditor?.notebook.uri ?? vscode.window.activeTextEditor?.document.uri;
  const choice = await discovery.choose(file);
  const { host, project, rejected } = choice;
  const broken = rejected.find(
    ({ origin, path }) => origin === "the torchwise.python setting" && path !== project?.path,
  );
  if (broken) return showError(`torchwise cannot check the environment: ${describe(broken)}`, OPEN_SETTING);
  if (!host || !project) return reportNoPython(choice);

  const { command, args, options } = bundledCommand(extensionPath, host, "doctor");
  const folder = (file && vscode.workspace.getWorkspaceFolder(file)) ?? vscode.workspace.workspaceFolders?.[0];
  const title = `torchwise: Checking ${project.executable}`;
  const markdown = await vscode.window.withProgress(
    { location: vscode.ProgressLocation.Notification, title, cancellable: true },
    (_, cancellation) =>
      new Promise<string | undefined>((resolve, reject) => {
        const all = [...args, `--python=${project.executable}`, "--output-format=markdown"];
        const cwd = folder?.uri.fsPath ?? options.cwd;
        const child = execFile(
          command,
          ["-X", "utf8", ...all],
          { cwd, windowsHide: true },
          (error, report, trouble) => {
            // The status is not 0 when problems were found.
            if (cancellation.isCancellationRequested) resolve(undefined);
            else if (report) resolve(report);
            else reject(new Error(`The doctor failed: ${trouble.trim().split("\n").at(-1) || error?.message}`));
          },
        );
        const stop = () => child.kill();
        cancellation.onCancellationRequested(stop);
        process.once("exit", stop);
        child.once("exit", () => process.off("exit", stop));
      }),
  );
  if (markdown) await pages.show({ title: "torchwise doctor", markdown });
}
