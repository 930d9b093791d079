import * as vscode from "vscode";
import { lineAfter, type Target } from "./launch";

const REMEMBERED = 32;

/**
 * The targets of recent runs, which follow edits so that Restart runs the same code again.
 *
 * A debug configuration holds only a target's number: VS Code expands `${command:...}` in all of its strings, and a
 * file's name could contain that.
 */
export class Targets implements vscode.Disposable {
  private readonly byId = new Map<number, Target>();
  private lastId = 0;
  private readonly subscription = vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
    for (const target of this.byId.values()) {
      if (target.line !== undefined && target.uri === document.uri.toString()) {
        target.line = contentChanges.reduce(lineAfter, target.line);
      }
    }
  });

  add(target: Target): number {
    this.byId.set(++this.lastId, { ...target, uri: vscode.Uri.parse(target.uri).toString() });
    this.byId.delete(this.lastId - REMEMBERED);
    return this.lastId;
  }

  of(configuration: vscode.DebugConfiguration): Target | undefined {
    return this.byId.get(configuration.__target as number);
  }

  dispose(): void {
    this.subscription.dispose();
  }
}
