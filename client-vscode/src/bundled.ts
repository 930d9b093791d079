import * as path from "node:path";
import type { Interpreter } from "./interpreter";

/** How to start the torchwise that ships in the extension, isolated from the environment and the workspace. */
export function bundledCommand(extensionPath: string, python: Interpreter, subcommand: "server" | "dap" | "doctor") {
  return {
    command: python.executable,
    args: ["-I", "-S", path.join(extensionPath, "bundled", "launch.py"), subcommand],
    options: { cwd: extensionPath },
  };
}
