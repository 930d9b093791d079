import * as vscode from "vscode";
import { bundledCommand } from "../bundled";
import type { Discovery } from "../discovery";
import type { Interpreter } from "../interpreter";
import type { Server } from "../server";
import { registerCommands } from "./commands";
import { ConfigurationProvider } from "./configuration";
import { Runs } from "./runs";
import { Targets } from "./targets";

export function registerDebugging(extensionPath: string, discovery: Discovery, server: Server): vscode.Disposable {
  const targets = new Targets();
  const runs = new Runs(server, targets);
  return vscode.Disposable.from(
    targets,
    runs,
    registerCommands(targets, runs),
    vscode.debug.registerDebugConfigurationProvider("torchwise", new ConfigurationProvider(discovery, targets)),
    vscode.debug.registerDebugAdapterTrackerFactory("torchwise", runs),
    vscode.debug.registerDebugAdapterDescriptorFactory("torchwise", {
      createDebugAdapterDescriptor({ configuration }) {
        const python = configuration.__interpreter as Interpreter;
        const { command, args, options } = bundledCommand(extensionPath, python, "dap");
        return new vscode.DebugAdapterExecutable(command, args, options);
      },
    }),
  );
}
