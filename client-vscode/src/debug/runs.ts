/** Follows debug sessions from their launch to their verdict. */

import * as vscode from "vscode";
import { showError, showInformation, showWarning } from "../messages";
import type { Server } from "../server";
import { findCell, locate, sourcesFor, targetOf } from "./documents";
import type { Selection, Target } from "./launch";
import type { Targets } from "./targets";
import { announce, type Verdict } from "./verdict";

type Launch = vscode.DebugConfiguration & Selection & { program: string };

interface Message {
  command?: string;
  arguments?: Launch;
  event?: string;
  body?: unknown;
}

interface Run {
  session: vscode.DebugSession;
  target: Target;
  /** Code was edited since the launch, so the verdict is about a text that is gone. */
  outdated: boolean;
  launched: boolean;
  finished: boolean;
  /** Withdraws the offer to stop, if one is showing. */
  withdraw?: () => void;
}

/** Most runs end right after the line, and need no offer to stop. */
const OFFER_DELAY_MS = 1000;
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
      onDidSendMessage: ({ command, event, body }: Message) => {
        if (run && command === "launch") run.launched = true;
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
    const run = { session, target: targetOf(launch), outdated: false, launched: false, finished: false };
    this.live.add(run);
    return run;
  }

  private conclude(run: Run, verdict: Verdict): void {
    run.finished = true;
    run.withdraw?.();
    const { uri, line = 1, flagged } = run.target;
    const place = verdict.uri ?? vscode.Uri.file(verdict.path).toString();
    const notification = { uri, line, flagged, verdict: { ...verdict, uri: place } };
    if (!run.outdated) void this.server.notify("torchwise/verdict", notification);
    // VS Code shows the error of a failed launch itself.
    if (!run.launched) return;
    const { level, text } = announce(verdict, run.outdated);
    const failed = level !== "information" && verdict.line;
    SHOW[level](text, failed ? { "Go to Line": () => reveal(place, failed) } : {});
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
    }, OFFER_DELAY_MS);
    run.withdraw = () => clearTimeout(timer);
  }

  private outdateAll(): void {
    for (const run of this.live) run.outdated = true;
  }

  dispose(): void {
    this.subscriptions.dispose();
  }
}

async function reveal(uri: string, line: number): Promise<void> {
  const start = new vscode.Position(line - 1, 0);
  await vscode.window.showTextDocument(vscode.Uri.parse(uri), { selection: new vscode.Range(start, start) });
}
