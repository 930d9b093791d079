/** The commands that do not start a debug session. */

import { cp } from "node:fs/promises";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Discovery } from "./discovery";
import { runDoctor } from "./doctor";
import { ANYWHERE, explainError, IN_TERMINAL } from "./errors";
import { command } from "./messages";
import { type Page, Pages } from "./pages";
import { reveal } from "./reveal";
import type { Server } from "./server";
import { checkWorkspace } from "./workspace";

const EXAMPLE = "denoise_cells.py";

export function registerCommands(
  context: vscode.ExtensionContext,
  discovery: Discovery,
  server: Server,
): vscode.Disposable {
  const pages = new Pages();
  return vscode.Disposable.from(
    pages,
    command("torchwise.restart", () => server.refresh(true)),
    command("torchwise.reveal", reveal),
    command("torchwise.showRule", async (code: string) =>
      pages.show(await server.execute<Page>("torchwise.explainRule", [code])),
    ),
    command("torchwise.workspace.check", () => checkWorkspace(server)),
    command("torchwise.workspace.clear", () => server.execute("torchwise.clearWorkspace", [])),
    command("torchwise.error.explain", () => explainError(ANYWHERE, server, pages)),
    command("torchwise.error.explainInTerminal", () => explainError(IN_TERMINAL, server, pages)),
    command("torchwise.doctor", () => runDoctor(context.extensionPath, discovery, pages)),
    command("torchwise.getStarted", getStarted),
    command("torchwise.openExample", () => openExample(context)),
  );
}

async function getStarted(): Promise<void> {
  // VS Code reads the extensions' walkthroughs on first use, too late for that use. This harmless call goes first.
  await vscode.commands.executeCommand("welcome.markStepIncomplete", "torchwise.none").then(undefined, () => undefined);
  await vscode.commands.executeCommand("workbench.action.openWalkthrough", "torchwise.torchwise#start");
}

/** A fresh copy, which the user can edit and run. */
async function openExample({ extensionPath, globalStorageUri }: vscode.ExtensionContext): Promise<void> {
  const copy = path.join(globalStorageUri.fsPath, EXAMPLE);
  await cp(path.join(extensionPath, "examples", EXAMPLE), copy);
  await vscode.window.showTextDocument(vscode.Uri.file(copy), { viewColumn: vscode.ViewColumn.Beside, preview: false });
}
