import * as vscode from "vscode";
import { registerCommands } from "./commands";
import { registerDebugging } from "./debug/register";
import { Discovery } from "./discovery";
import { Server } from "./server";
import { registerSettingsFiles } from "./settingsFiles";
import { Status } from "./status";

let running: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const { extensionPath, subscriptions } = context;
  const log = vscode.window.createOutputChannel("torchwise", { log: true });
  const status = new Status();
  const discovery = new Discovery(extensionPath, log);
  const server = (running = new Server(extensionPath, discovery, status, log));
  subscriptions.push(
    log,
    status,
    discovery,
    discovery.onDidChange(() => server.refresh(false)),
    vscode.workspace.onDidChangeConfiguration(
      (event) => event.affectsConfiguration("torchwise") && server.sendSettings(),
    ),
    vscode.commands.registerCommand("torchwise.showLog", () => log.show()),
    registerCommands(context, discovery, server),
    registerSettingsFiles(),
    registerDebugging(extensionPath, discovery, server),
  );
  void server.refresh(true);
}

export async function deactivate(): Promise<void> {
  await running?.stop();
}
