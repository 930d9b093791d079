/** Opens a line of a file or of a notebook's cell, for the links in hovers and pages. */

import * as vscode from "vscode";

/** Both count from 1, and the line within its cell. */
export interface Place {
  uri: string;
  cell: number | null;
  line: number;
}

export async function reveal({ uri, cell, line }: Place): Promise<void> {
  const target = vscode.Uri.parse(uri);
  const document = cell ? await cellOf(target, cell) : await vscode.workspace.openTextDocument(target);
  const text = document.lineAt(Math.min(line, document.lineCount) - 1);
  const start = text.range.start.translate(0, text.firstNonWhitespaceCharacterIndex);
  const viewColumn = columnFor(target);
  await vscode.window.showTextDocument(document, { selection: new vscode.Range(start, start), viewColumn });
}

async function cellOf(uri: vscode.Uri, cell: number): Promise<vscode.TextDocument> {
  return (await vscode.workspace.openNotebookDocument(uri)).cellAt(cell - 1).document;
}

/** Where the file is already shown, or else anywhere but over the page whose link was clicked. */
function columnFor(uri: vscode.Uri): vscode.ViewColumn {
  const { all, activeTabGroup } = vscode.window.tabGroups;
  const groups = [activeTabGroup, ...all].filter(
    ({ activeTab }) => !(activeTab?.input instanceof vscode.TabInputWebview),
  );
  const showing = groups.find(({ activeTab }) => {
    return (activeTab?.input as { uri?: vscode.Uri } | undefined)?.uri?.toString() === uri.toString();
  });
  return (showing ?? groups[0])?.viewColumn ?? vscode.ViewColumn.Beside;
}
