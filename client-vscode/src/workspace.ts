/** Checks the files that are not open. The server publishes the findings and keeps them current. */

import * as vscode from "vscode";
import { showInformation } from "./messages";
import type { Server } from "./server";

interface Summary {
  findings: number;
  message: string;
}

export async function checkWorkspace(server: Server): Promise<void> {
  const title = "torchwise: Checking the workspace";
  const options = { location: vscode.ProgressLocation.Notification, title, cancellable: true };
  const summary = await vscode.window.withProgress(options, async (progress, cancellation) => {
    let done = 0;
    const onProgress = (percentage = done, message?: string) => {
      progress.report({ increment: percentage - done, message });
      done = percentage;
    };
    try {
      return await server.execute<Summary | null>("torchwise.checkWorkspace", [], { cancellation, onProgress });
    } catch (error) {
      if (cancellation.isCancellationRequested) return null;
      throw error;
    }
  });
  if (!summary) return;
  showInformation(`torchwise: ${summary.message}`);
  if (summary.findings) await vscode.commands.executeCommand("workbench.panel.markers.view.focus");
}
