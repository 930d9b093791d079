import assert from "node:assert/strict";
import { test } from "node:test";
import schema from "../../schema/torchwise.json";
import { suggest } from "../src/schema";

function first(before: string, isPyproject = false): string | undefined {
  const [found] = suggest(schema, before, isPyproject);
  return found?.needsQuotes ? `"${found.word}"` : found?.word;
}

test("keys are offered only in our own table", () => {
  assert.equal(first('# ours\nignore = ["a]"]\nsel'), "select");
  assert.equal(first("[project]\nname = 1\n[tool.torchwise] # ours\r\n", true), "select");
  assert.equal(first("[tool.torchwise]\n[tool.ruff]\nselect = [", true), undefined);
  assert.equal(first("", true), undefined);
  assert.equal(first("# sel"), undefined);
});

test("rules are offered in the lists that take them", () => {
  assert.equal(first('ignore = [\n  "TW1", # "why]\n  '), '"ALL"');
  assert.equal(first('select = ["dev'), "ALL");
  assert.equal(first('exclude = ["'), undefined);
  assert.equal(first('torch-version = "'), undefined);
});

test("severity goes from rules to levels", () => {
  assert.equal(first("[tool.torchwise.severity]\ndev", true), "ALL");
  assert.equal(first("[severity]\nTW101 = "), '"error"');
  assert.equal(first('severity = { TW101 = "hint", '), "ALL");
  assert.equal(first('severity = { TW101 = "h'), "error");
});
