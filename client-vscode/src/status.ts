/** The status bar item, and the menu behind it. */

import * as vscode from "vscode";

export type State = "starting" | "running" | "failed";

const ICONS: Record<State, string> = { starting: "loading~spin", running: "check", failed: "error" };
const MENU = [
  { label: "$(checklist) Check workspace", command: ["torchwise.workspace.check"] },
  { label: "$(question) Explain the selected or copied error", command: ["torchwise.error.explain"] },
  { label: "$(pulse) Check the environment (doctor)", command: ["torchwise.doctor"] },
  { label: "$(book) Get started", command: ["torchwise.getStarted"] },
  { label: "$(output) Show log", command: ["torchwise.showLog"] },
  { label: "$(debug-restart) Restart server", command: ["torchwise.restart"] },
  { label: "$(gear) Open settings", command: ["workbench.action.openSettings", "@ext:torchwise.torchwise"] },
] as const;

export class Status implements vscode.Disposable {
  private readonly item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Right, 99);
  private detail = "";
  private readonly subscriptions = vscode.Disposable.from(
    this.item,
    vscode.commands.registerCommand("torchwise.showMenu", () => this.showMenu()),
    vscode.window.onDidChangeActiveTextEditor(() => this.showBesidePython()),
    vscode.window.onDidChangeActiveNotebookEditor(() => this.showBesidePython()),
    // Changing a document's language reopens it.
    vscode.workspace.onDidOpenTextDocument(() => this.showBesidePython()),
  );

  constructor() {
    this.item.name = "torchwise";
    this.item.command = "torchwise.showMenu";
  }

  set(state: State, detail: string): void {
    this.detail = detail;
    this.item.text = `$(${ICONS[state]}) torchwise`;
    this.item.tooltip = detail;
    this.item.accessibilityInformation = { label: `torchwise: ${detail}` };
    this.item.backgroundColor = state === "failed" ? new vscode.ThemeColor("statusBarItem.errorBackground") : undefined;
    this.showBesidePython();
  }

  private showBesidePython(): void {
    const { activeTextEditor, activeNotebookEditor } = vscode.window;
    if (activeTextEditor?.document.languageId === "python" || activeNotebookEditor) this.item.show();
    else this.item.hide();
  }

  private async showMenu(): Promise<void> {
    const picked = await vscode.window.showQuickPick(MENU, { title: "torchwise", placeHolder: this.detail });
    if (!picked) return;
    const [command, ...args] = picked.command;
    await vscode.commands.executeCommand(command, ...args);
  }

  dispose(): void {
    this.subscriptions.dispose();
  }
}
