/** Follows debug sessions from their launch to their verdict. */

import * as vscode from "vscode";
import { type Buttons, showError, showInformation, showWarning } from "../messages";
import type { Server } from "../server";
import { cellUri, findCell, locate, sourcesFor, targetOf } from "./documents";
import type { Selection, Target } from "./launch";
import type { Targets } from "./targets";
import { announce, type Verdict } from "./verdict";

type Launch = vscode.DebugConfiguration & Selection & { program: string };

interface Message {
  type: string;
  command?: string;
  arguments?: Launch;
  event?: string;
  body?: unknown;
}

interface Run {
  session: vscode.DebugSession;
  program: string;
  target: Target;
  /** Code was edited since the launch, so the verdict is about a text that is gone. */
  outdated: boolean;
  finished: boolean;
  /** Withdraws the offer to stop, if one is showing. */
  withdraw?: () => void;
}

const SHOW = { information: showInformation, warning: showWarning, error: showError };

export class Runs implements vscode.DebugAdapterTrackerFactory, vscode.Disposable {
  private readonly live = new Set<Run>();
  private readonly subscriptions = vscode.Disposable.from(
    vscode.workspace.onDidChangeTextDocument(({ document: { uri, languageId }, contentChanges }) => {
      if (!this.live.size || !contentChanges.length || languageId !== "python") return;
      // Any script may be imported by the run. The debug console's input is a Python document too.
      if (uri.scheme === "file" || findCell(uri.toString())) this.outdateAll();
    }),
    vscode.workspace.onDidChangeNotebookDocument(({ contentChanges }) => contentChanges.length && this.outdateAll()),
  );

  constructor(
    private readonly server: Server,
    private readonly targets: Targets,
  ) {}

  createDebugAdapterTracker(session: vscode.DebugSession): vscode.DebugAdapterTracker {
    let run: Run | undefined;
    const end = () => {
      run?.withdraw?.();
      if (run) this.live.delete(run);
    };
    return {
      onWillReceiveMessage: ({ command, arguments: launch }: Message) => {
        if (command === "launch" && launch) run = this.begin(session, launch);
      },
      onDidSendMessage: ({ event, body }: Message) => {
        if (run && event === "torchwise/verdict") this.conclude(run, body as Verdict);
        if (run && event === "torchwise/linePassed") this.offerToStop(run);
      },
      onWillStopSession: end,
      onExit: end,
    };
  }

  /** Ends the sessions that have given their verdict and still wait at the failing line. */
  async stopFinished(): Promise<void> {
    const finished = [...this.live].filter((run) => run.finished);
    await Promise.all(finished.map(({ session }) => Promise.resolve(vscode.debug.stopDebugging(session))));
  }

  /** Fills in the request on its way to the adapter, since Restart reuses the first launch's configuration. */
  private begin(session: vscode.DebugSession, launch: Launch): Run {
    const requested = this.targets.of(launch);
    if (requested) Object.assign(launch, locate(requested));
    launch.sources = sourcesFor(launch.program);
    const run = { session, program: launch.program, target: targetOf(launch), outdated: false, finished: false };
    this.live.add(run);
    return run;
  }

  private conclude(run: Run, verdict: Verdict): void {
    run.finished = true;
    run.withdraw?.();
    const { uri, line = 1, flagged } = run.target;
    if (!run.outdated) void this.server.notify("torchwise/verdict", { uri, line, flagged, verdict });
    const { level, text } = announce(verdict, run.outdated);
    const buttons: Buttons = level === "information" || !verdict.line ? {} : { "Go to Line": () => reveal(verdict) };
    SHOW[level](text, buttons);
  }

  private offerToStop(run: Run): void {
    // A progress notification, because no other kind can be taken back when the run ends by itself.
    const title = `torchwise: Line ${run.target.line} ran without an error. The run goes on; cancel to stop it.`;
    const timer = setTimeout(() => {
      void vscode.window.withProgress(
        { location: vscode.ProgressLocation.Notification, title, cancellable: true },
        (_, cancellation) => {
          cancellation.onCancellationRequested(() => vscode.debug.stopDebugging(run.session));
          return new Promise<void>((resolve) => (run.withdraw = resolve));
        },
      );
    }, 1000);
    run.withdraw = () => clearTimeout(timer);
  }

  private outdateAll(): void {
    for (const run of this.live) run.outdated = true;
  }

  dispose(): void {
    this.subscriptions.dispose();
  }
}

async function reveal({ path, cell, line }: Verdict): Promise<void> {
  if (!path || !line) return;
  const start = new vscode.Position(line - 1, 0);
  const uri = cellUri(path, cell) ?? vscode.Uri.file(path);
  await vscode.window.showTextDocument(uri, { selection: new vscode.Range(start, start) });
}
