/** Notifications with buttons, and commands that report their failure in one. The text may quote the user's code and paths. */

import * as vscode from "vscode";
import { inert, messageOf } from "./text";

export type Buttons = Record<string, () => unknown>;
type Show = (message: string, ...buttons: string[]) => Thenable<string | undefined>;

function notifier(show: Show) {
  return (message: string, buttons: Buttons = {}): void => {
    void show(inert(message), ...Object.keys(buttons)).then((pressed) => pressed && buttons[pressed]?.());
  };
}

export const showInformation = notifier(vscode.window.showInformationMessage);
export const showWarning = notifier(vscode.window.showWarningMessage);
export const showError = notifier(vscode.window.showErrorMessage);

export const SHOW_LOG: Buttons = { "Show Log": () => vscode.commands.executeCommand("torchwise.showLog") };

export function command<T>(name: string, action: (argument: T) => Promise<unknown>): vscode.Disposable {
  return vscode.commands.registerCommand(name, (argument: T) =>
    action(argument).catch((error) => showError(`torchwise: ${messageOf(error)}`)),
  );
}
