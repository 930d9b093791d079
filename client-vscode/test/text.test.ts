import assert from "node:assert/strict";
import { test } from "node:test";
import { inert } from "../src/text";

test("text that looks like a link is none, and reads the same", () => {
  const text = "layers[0](x) raised [here](command:workbench.action.quit)";
  assert.doesNotMatch(inert(text), /\]\(/);
  assert.equal(inert(text).replaceAll("\u200b", ""), text);
});
