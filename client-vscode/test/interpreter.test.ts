import assert from "node:assert/strict";
import { existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import * as path from "node:path";
import { after, test } from "node:test";
import { type Candidate, choose, describe, expand, isInside, isSupported, onPath } from "../src/interpreter";

const root = mkdtempSync(path.join(tmpdir(), "torchwise-"));
after(() => rmSync(root, { recursive: true }));
const options = { cwd: root, untrusted: [] };

function program(name: string, body: string, mode = 0o755): string {
  const file = path.join(root, name);
  mkdirSync(path.dirname(file), { recursive: true });
  writeFileSync(file, `#!/bin/sh\n${body}\n`, { mode });
  return file;
}

/** Answers the probe as that version would, and leaves NAME.ran behind. */
function python(name: string, version: number[]): string {
  const facts = JSON.stringify({ version, executable: "", sitePackages: [`/site/${name}`] });
  return program(name, `touch "$0.ran"; echo noise; echo 'torchwise-probe:${facts}'`);
}

const setting = (path: string): Candidate => ({ path, origin: "the torchwise.python setting" });
const found = (path: string): Candidate => ({ path, origin: "PATH" });

test("a real Python answers the probe", async () => {
  const { host } = await choose(onPath(process.env.PATH ?? "").map(found), options);
  assert.ok(host && existsSync(host.executable));
  assert.equal(host.version[0], 3);
  assert.ok(host.sitePackages.length > 0 && host.sitePackages.every((folder) => folder.endsWith("-packages")));
});

test("the first that fits is chosen, and later ones are not started", async () => {
  const [first, second] = [python("first", [3, 10, 0]), python("second", [3, 13, 1])];
  const { host, project, rejected } = await choose([setting(first), found(second)], options);
  assert.deepEqual([host?.executable, project?.executable, rejected], [first, first, []]);
  assert.ok(!existsSync(`${second}.ran`));
});

test("an old interpreter still supplies its packages", async () => {
  const [old, recent] = [python("old", [3, 9, 18]), python("recent", [3, 12, 1])];
  const { host, project, rejected } = await choose([setting(old), found(recent)], options);
  assert.equal(host?.path, recent);
  assert.deepEqual(project?.sitePackages, ["/site/old"]);
  assert.deepEqual(rejected.map(describe), [
    `${old} (from the torchwise.python setting) is Python 3.9.18, and 3.10 or later is needed.`,
  ]);
});

test("each way of failing has its own reason", async () => {
  const broken = [
    path.join(root, "missing"),
    root,
    program("plain", "", 0o644),
    program("silent", "true"),
    program("crashing", "echo 'no libpython' >&2; exit 127"),
  ];
  const { host, rejected } = await choose(broken.map(setting), options);
  assert.equal(host, undefined);
  assert.deepEqual(
    rejected.map(({ reason }) => reason),
    [
      "does not exist",
      "is a folder with no Python in it",
      "is not executable",
      "is not a Python interpreter",
      "failed to start (no libpython)",
    ],
  );
});

test("nothing in an untrusted folder is started, by any name", async () => {
  const inside = python("untrusted/.venv/bin/python", [3, 12, 0]);
  const outside = python("untrusted-not/python", [3, 12, 0]);
  const [inwards, outwards] = [path.join(root, "link"), path.join(root, "untrusted/link")];
  symlinkSync(inside, inwards);
  symlinkSync(outside, outwards);
  const candidates = [inside, inwards, outwards, outside].map(found);
  const { host, rejected } = await choose(candidates, { cwd: root, untrusted: [path.join(root, "untrusted")] });
  assert.equal(host?.path, outside);
  assert.equal(rejected.length, 3);
  assert.ok([inside, inwards, outwards].every((file) => !existsSync(`${file}.ran`)));
});

test("a name that begins with two dots is inside", () => {
  assert.ok(isInside("/project/..venv/python", "/project"));
  assert.ok(!isInside("/project/../python", "/project"));
});

test("versions compare as numbers", () => {
  assert.deepEqual(
    [
      [2, 17],
      [3, 9],
      [3, 10],
      [4, 0],
    ].map(isSupported),
    [false, false, true, true],
  );
});

test("PATH is searched folder by folder, with versioned names last and relative entries left out", () => {
  const files = ["env/python", "system/python3", "env/python3.12"].map((name) => program(name, ""));
  const relative = path.relative(process.cwd(), path.dirname(program("relative/python3", "")));
  assert.deepEqual(onPath([relative, "", `${root}/env`, `${root}/system`].join(path.delimiter)), files);
});

test("a setting may be a command, a relative path or an environment, with variables", () => {
  const file = program("project/.venv/bin/python", "");
  const folder = path.join(root, "project");
  const env = { PATH: path.dirname(file), VENV: path.join(folder, ".venv") };
  for (const value of ["python", ".venv", ".venv/bin/python", " ${workspaceFolder}/.venv/bin/python", "${env:VENV}"]) {
    assert.equal(expand(value, folder, env), file, value);
  }
  assert.equal(expand("~/none/python", folder, env), path.join(homedir(), "none/python"));
});
