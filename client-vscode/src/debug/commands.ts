/** The commands that start a run. The server's code lenses and actions call `confirm` and `insertCell`. */

import * as vscode from "vscode";
import { command, showInformation } from "../messages";
import { fileOf, findCell, isPython } from "./documents";
import type { Target } from "./launch";
import type { Runs } from "./runs";
import type { Targets } from "./targets";

export function registerCommands(targets: Targets, runs: Runs): vscode.Disposable {
  async function run(target: Target | undefined): Promise<void> {
    if (!target)
      return showInformation("torchwise: Put the cursor in a Python file or in a notebook's Python cell first.");
    const file = fileOf(target);
    const isNotebook = vscode.workspace.notebookDocuments.some(({ uri }) => uri.toString() === file.toString());
    if (file.scheme === "untitled" && !isNotebook) {
      const saved = await vscode.workspace.saveAs(file);
      return saved && run({ ...target, uri: saved.toString() });
    }
    await runs.stopFinished();
    await vscode.debug.startDebugging(
      vscode.workspace.getWorkspaceFolder(file) ??
        (file.scheme === "untitled" ? vscode.workspace.workspaceFolders?.[0] : undefined),
      { type: "torchwise", request: "launch", name: "torchwise", __target: targets.add(target) },
      { suppressSaveBeforeStart: true },
    );
  }

  return vscode.Disposable.from(
    command("torchwise.confirm", run),
    command("torchwise.runCell", (clicked?: vscode.NotebookCell) => run(currentCell(clicked))),
    command("torchwise.runFile", () => run(currentFile())),
    command("torchwise.insertCell", insertCell),
  );
}

function currentCell(clicked?: vscode.NotebookCell): Target | undefined {
  const { activeNotebookEditor: notebook, activeTextEditor: editor } = vscode.window;
  const cell = clicked?.notebook ? clicked : notebook?.notebook.getCells()[notebook.selection.start];
  if (cell) return isPython(cell) ? { uri: cell.document.uri.toString(), line: 1, flagged: false } : undefined;
  if (editor?.document.languageId !== "python") return undefined;
  return { uri: editor.document.uri.toString(), line: editor.selection.active.line + 1, flagged: false };
}

function currentFile(): Target | undefined {
  const { activeNotebookEditor: notebook, activeTextEditor: editor } = vscode.window;
  const uri = notebook?.notebook.uri ?? (editor?.document.languageId === "python" ? editor.document.uri : undefined);
  return uri && { uri: uri.toString(), flagged: false };
}

async function insertCell({ uri, text }: { uri: string; text: string }): Promise<void> {
  const above = findCell(uri);
  if (!above) throw new Error("The cell is no longer open.");
  const index = above.index + 1;
  const edit = new vscode.WorkspaceEdit();
  const cell = new vscode.NotebookCellData(vscode.NotebookCellKind.Code, text, "python");
  edit.set(above.notebook.uri, [vscode.NotebookEdit.insertCells(index, [cell])]);
  if (!(await vscode.workspace.applyEdit(edit))) throw new Error("The notebook cannot be edited.");
  await vscode.window.showTextDocument(above.notebook.cellAt(index).document);
}
