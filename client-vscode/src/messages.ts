/** Notifications with buttons. Their text may quote the user's code and paths. */

import * as vscode from "vscode";
import { inert } from "./text";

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
