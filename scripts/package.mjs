// Builds the .vsix: `npm run package [-- OUTPUT]`. PYTHON names the interpreter whose pip fetches the libraries.
import { createVSIX } from "@vscode/vsce";
import { build } from "esbuild";
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";

function bundlePython() {
  const windows = process.platform === "win32";
  const venv = windows ? ".venv/Scripts/python.exe" : ".venv/bin/python";
  const python = process.env.PYTHON ?? (existsSync(venv) ? venv : windows ? "python" : "python3");
  const { status, error } = spawnSync(python, ["scripts/bundle.py"], { stdio: "inherit" });
  if (status !== 0) {
    process.stderr.write(`Bundling with ${python} failed. ${error?.message ?? ""}\n`);
    process.exit(1);
  }
}

async function bundleClient() {
  const { metafile } = await build({
    entryPoints: ["client-vscode/src/extension.ts"],
    outfile: "dist/extension.js",
    bundle: true,
    platform: "node",
    target: "node20",
    external: ["vscode"],
    minify: true,
    metafile: true,
  });
  const folders = Object.keys(metafile.inputs).flatMap(
    (input) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? [],
  );
  writeFileSync("dist/THIRD-PARTY-LICENSES.txt", [...new Set(folders)].sort().map(licenceOf).join("\n\n"));
}

function licenceOf(folder) {
  const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const file = readdirSync(folder).find((entry) => /^licen[cs]e/i.test(entry));
  if (!file) throw new Error(`${name} is bundled, but has no licence file to ship with it.`);
  return `===== ${name} ${version} =====\n\n${readFileSync(join(folder, file), "utf8")}`;
}

bundlePython();
await bundleClient();
await createVSIX({
  packagePath: process.argv[2] ?? "torchwise.vsix",
  readmePath: "docs/vscode.md",
  dependencies: false,
  allowMissingRepository: true,
  rewriteRelativeLinks: false,
});
