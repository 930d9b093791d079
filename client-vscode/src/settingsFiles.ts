/** Completes keys and rule names in the settings files. The TOML extensions take a schema only from an absolute URL. */

import * as vscode from "vscode";
import schema from "../../schema/torchwise.json";
import { suggest } from "./schema";

export function registerSettingsFiles(): vscode.Disposable {
  const provideCompletionItems = (document: vscode.TextDocument, position: vscode.Position) => {
    const before = document.getText(new vscode.Range(0, 0, position.line, position.character));
    const range = document.getWordRangeAtPosition(position, /[\w-]+/);
    return suggest(schema, before, document.uri.path.endsWith("pyproject.toml")).map(
      ({ word, description, needsQuotes }): vscode.CompletionItem => ({
        label: { label: word, description: /^TW\d+/.exec(description ?? "")?.[0] },
        kind: vscode.CompletionItemKind.Value,
        documentation: new vscode.MarkdownString(description),
        insertText: needsQuotes ? `"${word}"` : word,
        range,
      }),
    );
  };
  const files = { pattern: "**/{torchwise,pyproject}.toml" };
  return vscode.languages.registerCompletionItemProvider(files, { provideCompletionItems }, '"');
}
