/** Starts, restarts and stops the language server. */

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import * as vscode from "vscode";
import {
  CloseAction,
  ErrorAction,
  LanguageClient,
  RevealOutputChannelOn,
  State,
  WorkDoneProgress,
} from "vscode-languageclient/node";
import { bundledCommand } from "./bundled";
import { type Discovery, OPEN_SETTING, reportNoPython } from "./discovery";
import { type Choice, describe, type Interpreter } from "./interpreter";
import { SHOW_LOG, showError, showWarning } from "./messages";
import type { Status } from "./status";
import { messageOf } from "./text";

const DOCUMENTS = [
  { scheme: "file", language: "python" },
  { scheme: "untitled", language: "python" },
  { notebook: "jupyter-notebook", language: "python" },
];
const MAX_CRASHES = 3;
const CRASH_WINDOW_MS = 180_000;

interface Watcher {
  cancellation: vscode.CancellationToken;
  onProgress(percentage?: number, message?: string): void;
}

export class Server {
  private client?: LanguageClient;
  private choice?: Choice;
  private folderPackages: Record<string, string[]> = {};
  private crashes: number[] = [];
  private queue = Promise.resolve();
  private waiting?: { force: boolean };

  constructor(
    private readonly extensionPath: string,
    private readonly discovery: Discovery,
    private readonly status: Status,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  /** Chooses the interpreter again, and restarts if forced or if the choice changed. Overlapping calls collapse. */
  refresh(force: boolean): Promise<void> {
    if (this.waiting) {
      this.waiting.force ||= force;
      return this.queue;
    }
    const request = (this.waiting = { force });
    this.queue = this.queue.then(() => {
      this.waiting = undefined;
      return this.restart(request.force).catch((error) => this.fail(`The server did not start: ${messageOf(error)}`));
    });
    return this.queue;
  }

  async notify(method: string, params: unknown): Promise<void> {
    await this.queue;
    if (this.client?.state === State.Running) await this.client.sendNotification(method, params);
  }

  /** Runs one of the server's commands. */
  async execute<T>(command: string, args: unknown[], watcher?: Watcher): Promise<T> {
    await this.queue;
    const client = this.client;
    if (client?.state !== State.Running) throw new Error('The server is not running. Try "torchwise: Restart Server".');
    if (!watcher) return client.sendRequest<T>("workspace/executeCommand", { command, arguments: args });
    const workDoneToken = randomUUID();
    const listening = client.onProgress(WorkDoneProgress.type, workDoneToken, (progress) => {
      if (progress.kind === "report") watcher.onProgress(progress.percentage, progress.message);
    });
    try {
      const params = { command, arguments: args, workDoneToken };
      return await client.sendRequest<T>("workspace/executeCommand", params, watcher.cancellation);
    } finally {
      listening.dispose();
    }
  }

  sendSettings(): Promise<void> {
    return this.notify("workspace/didChangeConfiguration", { settings: { torchwise: this.settings() } });
  }

  async stop(): Promise<void> {
    const client = this.client;
    this.client = undefined;
    if (client?.state !== State.Running) return;
    await client.dispose().catch((error) => this.log.warn(`The server did not stop cleanly: ${messageOf(error)}`));
  }

  private async restart(force: boolean): Promise<void> {
    if (force) this.status.set("starting", "Starting");
    const choice = await this.discovery.choose();
    this.folderPackages = await this.discovery.packagesOfOtherFolders();
    if (!force && JSON.stringify(choice) === JSON.stringify(this.choice)) return void this.sendSettings();
    await this.stop();
    this.choice = choice;
    const { host, rejected } = choice;
    if (!host) {
      this.status.set("failed", "No Python 3.10 or later was found");
      reportNoPython(choice);
      return;
    }
    // An old interpreter is no mistake: its packages are still read, and only running code needs a newer one.
    const mistaken = rejected.find(({ origin }) => origin === "the torchwise.python setting");
    if (mistaken && mistaken.path !== choice.project?.path) {
      showWarning(`torchwise: ${describe(mistaken)} Using ${host.path} instead.`, OPEN_SETTING);
    }
    this.crashes = [];
    this.client = this.createClient(host);
    await this.client.start();
  }

  private createClient(host: Interpreter): LanguageClient {
    const running = `Running on Python ${host.version.join(".")} at ${host.path}, from ${host.origin}`;
    const toLog = (input: Readable) => createInterface({ input }).on("line", (line) => this.log.info(line));
    const client: LanguageClient = new QuietClient(
      "torchwise",
      "torchwise",
      bundledCommand(this.extensionPath, host, "server"),
      {
        documentSelector: DOCUMENTS,
        diagnosticCollectionName: "torchwise",
        initializationOptions: () => this.settings(),
        markdown: { isTrusted: { enabledCommands: ["torchwise.reveal"] } },
        outputChannel: this.log,
        revealOutputChannelOn: RevealOutputChannelOn.Never,
        stdioOptions: { stdout: toLog, stderr: toLog },
        errorHandler: {
          error: () => ({ action: ErrorAction.Continue, handled: true }),
          closed: () => ({ action: this.afterCrash(client), handled: true }),
        },
        middleware: {
          workspace: {
            configuration: ({ items }) =>
              items.map(({ section }) => (section === "torchwise" ? this.settings() : null)),
          },
        },
      },
    );
    client.onDidChangeState(({ newState }) => {
      if (newState === State.Starting) this.status.set("starting", "Starting");
      if (newState !== State.Running) return;
      this.status.set("running", running);
      this.log.info(running);
    });
    return client;
  }

  private afterCrash(client: LanguageClient): CloseAction {
    // A server that dies while starting would only die again, and `restart` reports that.
    if (client !== this.client || client.state === State.Starting) return CloseAction.DoNotRestart;
    const now = Date.now();
    this.crashes = [...this.crashes.filter((time) => now - time < CRASH_WINDOW_MS), now];
    if (this.crashes.length < MAX_CRASHES) return CloseAction.Restart;
    this.fail(`The server stopped ${MAX_CRASHES} times within a few minutes, and was not started again.`);
    return CloseAction.DoNotRestart;
  }

  private fail(message: string): void {
    this.log.error(message);
    this.status.set("failed", message);
    showError(`torchwise: ${message}`, { ...SHOW_LOG, Restart: () => this.refresh(true) });
  }

  private settings() {
    const settings = vscode.workspace.getConfiguration("torchwise");
    return {
      commands: true,
      snippets: false,
      // Pushed findings arrive without a round trip, and also for the tabs that are not in front.
      diagnostics: "push",
      inlayHints: settings.get<boolean>("inlayHints"),
      confirm: settings.get<boolean>("confirm"),
      sitePackages: this.choice?.project?.sitePackages,
      folderPackages: this.folderPackages,
      select: settings.get<string[]>("select"),
      ignore: settings.get<string[]>("ignore"),
    };
  }
}

/** Logs its errors without a pop-up for each: one failed start would otherwise raise four. */
class QuietClient extends LanguageClient {
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}
