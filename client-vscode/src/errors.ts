/** Explains the error that the user has selected, is looking at, or has copied. */

import * as vscode from "vscode";
import { showInformation } from "./messages";
import type { Page, Pages } from "./pages";
import { type Place, reveal } from "./reveal";
import type { Server } from "./server";

interface Explanation extends Page {
  /** False if the text holds neither a traceback nor a known message. */
  isError: boolean;
  doctor: boolean;
  place: Place | null;
}

type Source = () => Thenable<string> | string;

const ERROR_OUTPUT = "application/vnd.code.notebook.error";

export const ANYWHERE: Source[] = [
  editorSelection,
  terminalSelection,
  cellError,
  () => vscode.env.clipboard.readText(),
];
/** A selection that has also been copied is found in the clipboard. */
export const IN_TERMINAL: Source[] = [terminalSelection, () => vscode.env.clipboard.readText()];

/** Takes the first source that holds an error: some code may well be selected while the traceback is elsewhere. */
export async function explainError(sources: Source[], server: Server, pages: Pages): Promise<void> {
  let found: Explanation | undefined;
  for (const source of sources) {
    const text = await source();
    if (!text.trim()) continue;
    const explanation = await server.execute<Explanation>("torchwise.explainError", [text]);
    if (!found || explanation.isError) found = explanation;
    if (found.isError) break;
  }
  if (!found) return showInformation("torchwise: Select a traceback in an editor or a terminal, or copy one, first.");
  if (found.place) await reveal(found.place);
  await pages.show(found);
  if (found.doctor) {
    const run = () => vscode.commands.executeCommand("torchwise.doctor");
    showInformation("torchwise: This error may come from the environment.", { "Run Doctor": run });
  }
}

function editorSelection(): string {
  const editor = vscode.window.activeTextEditor;
  return editor?.document.getText(editor.selection) ?? "";
}

/** An extension can reach a terminal's selection only through the clipboard, so that is put back. */
async function terminalSelection(): Promise<string> {
  if (!vscode.window.activeTerminal) return "";
  const before = await vscode.env.clipboard.readText();
  await vscode.commands.executeCommand("workbench.action.terminal.copySelection");
  const after = await vscode.env.clipboard.readText();
  if (after === before) return "";
  await vscode.env.clipboard.writeText(before);
  return after;
}

function cellError(): string {
  const editor = vscode.window.activeNotebookEditor;
  const outputs = editor?.notebook.getCells(editor.selection)[0]?.outputs ?? [];
  const item = outputs.flatMap(({ items }) => items).find(({ mime }) => mime === ERROR_OUTPUT);
  if (!item) return "";
  const { name, message, stack } = JSON.parse(Buffer.from(item.data).toString()) as Error;
  return stack || `${name}: ${message}`;
}
