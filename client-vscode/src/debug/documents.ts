/** Finds things among the editor's open documents. */

import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { type Selection, selectionFor, type Source, type Target } from "./launch";

export function findCell(uri: string): vscode.NotebookCell | undefined {
  const wanted = vscode.Uri.parse(uri).toString();
  return vscode.workspace.notebookDocuments
    .flatMap((notebook) => notebook.getCells())
    .find((cell) => cell.document.uri.toString() === wanted);
}

export function findNotebook(program: string): vscode.NotebookDocument | undefined {
  return vscode.workspace.notebookDocuments.find(
    (notebook) => isLocal(notebook.uri) && pathOf(notebook.uri) === normal(program),
  );
}

export function isPython(cell: vscode.NotebookCell): boolean {
  return cell.kind === vscode.NotebookCellKind.Code && cell.document.languageId === "python";
}

/** The script or notebook that holds a target. */
export function fileOf({ uri }: Target): vscode.Uri {
  const file = findCell(uri)?.notebook.uri ?? vscode.Uri.parse(uri);
  if (file.scheme === "vscode-notebook-cell") throw new Error("The cell to run is no longer open.");
  if (!isLocal(file)) throw new Error("Only files on disk can be run.");
  return file;
}

export function locate(target: Target): Selection & { program: string } {
  const cell = findCell(target.uri);
  return { program: pathOf(fileOf(target)), ...selectionFor(target, cell && cell.index + 1) };
}

/** The reverse of `locate`. */
export function targetOf({ program, cell, line, cellAt }: Selection & { program: string }): Target {
  const notebook = findNotebook(program);
  const uri = notebook?.getCells()[(cell ?? 0) - 1]?.document.uri ?? notebook?.uri ?? vscode.Uri.file(program);
  return { uri: uri.toString(), line: line ?? cellAt, flagged: line !== undefined };
}

/** The text that differs from the disk. A notebook goes even if saved, so that stack frames can name its cells. */
export function sourcesFor(program: string): Source[] {
  const sources: Source[] = vscode.workspace.textDocuments
    .filter(({ uri, languageId, isDirty }) => uri.scheme === "file" && languageId === "python" && isDirty)
    .map((document) => ({ path: document.uri.fsPath, text: document.getText() }));
  const cells = findNotebook(program)
    ?.getCells()
    .map((cell) => ({
      uri: cell.document.uri.toString(),
      text: cell.document.getText(),
      kind: isPython(cell) ? ("code" as const) : ("markup" as const),
    }));
  return cells ? [...sources, { path: program, cells }] : sources;
}

function isLocal({ scheme }: vscode.Uri): boolean {
  return scheme === "file" || scheme === "untitled";
}

/** An untitled notebook runs as if it lay in the workspace folder. */
function pathOf(uri: vscode.Uri): string {
  return normal(path.resolve(vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? os.homedir(), uri.fsPath));
}

function normal(file: string): string {
  return vscode.Uri.file(path.normalize(file)).fsPath;
}
