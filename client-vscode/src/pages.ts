/** Shows Markdown beside the code: a rule's page, an error's explanation, the doctor's report. */

import * as vscode from "vscode";

export interface Page {
  title: string;
  markdown: string;
}

const STYLE = `
body { max-width: 52em; padding: 0 1.5em 2em; font-size: 14px; line-height: 1.55; }
h1 { font-size: 1.6em; line-height: 1.25; font-weight: 600; }
h2 { font-size: 1.15em; font-weight: 600; margin: 1.5em 0 0.4em; }
code { font-family: var(--vscode-editor-font-family); font-size: 0.92em; }
a code, pre code { color: inherit; background: none; padding: 0; }
pre { padding: 0.7em 1em; border-radius: 4px; white-space: pre-wrap; overflow-wrap: anywhere;
  color: var(--vscode-editor-foreground); background: var(--vscode-textCodeBlock-background); }
blockquote { margin: -0.4em 0 1.2em; padding: 0.1em 1em; border-left: 3px solid var(--vscode-textBlockQuote-border); }
blockquote p { margin: 0.4em 0; }
table { border-collapse: collapse; }
th, td { padding: 0.3em 0.8em; text-align: left; border-bottom: 1px solid var(--vscode-panel-border); }
.hljs-keyword, .hljs-literal { color: var(--vscode-debugTokenExpression-name); }
.hljs-string { color: var(--vscode-debugTokenExpression-string); }
.hljs-number { color: var(--vscode-debugTokenExpression-number); }
.hljs-comment { color: var(--vscode-descriptionForeground); }
`;

/** One panel, reused. It runs no script and loads nothing, and its links can only reveal a line. */
export class Pages implements vscode.Disposable {
  private panel?: vscode.WebviewPanel;

  async show({ title, markdown }: Page): Promise<void> {
    const body = await render(markdown);
    if (!this.panel) {
      const where = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
      const options = { enableCommandUris: ["torchwise.reveal"], enableFindWidget: true };
      this.panel = vscode.window.createWebviewPanel("torchwise.page", title, where, options);
      this.panel.onDidDispose(() => (this.panel = undefined));
    }
    this.panel.title = title;
    this.panel.webview.html = `<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
      <style>${STYLE}</style></head><body>${body}</body></html>`;
    this.panel.reveal(undefined, true);
  }

  dispose(): void {
    this.panel?.dispose();
  }
}

async function render(markdown: string): Promise<string> {
  try {
    return await vscode.commands.executeCommand<string>("markdown.api.render", markdown);
  } catch {
    // The built-in Markdown extension is disabled.
    return `<pre>${markdown.replaceAll("&", "&amp;").replaceAll("<", "&lt;")}</pre>`;
  }
}
