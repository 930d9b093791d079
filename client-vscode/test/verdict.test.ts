import assert from "node:assert/strict";
import { test } from "node:test";
import { announce, type Verdict } from "../src/debug/verdict";

const mismatch: Verdict = {
  verdict: "mismatch",
  backend: "simulated",
  device: "cuda:0",
  message: "Expected all tensors to be on the same device",
  path: "/project/train.py",
  line: 17,
  tensors: [
    { name: "clean", device: "cuda:0" },
    { name: "noise", device: "cpu" },
    { name: "model.weight", device: "cuda:0" },
  ],
};
const said = (changes: Partial<Verdict>, outdated = false) => announce({ ...mismatch, ...changes }, outdated).text;

test("the simulator reproduces", () => {
  assert.deepEqual(announce(mismatch, false), {
    level: "error",
    text: "torchwise: Device mismatch at line 17 of train.py, reproduced on simulated CUDA: clean is on cuda:0, noise is on cpu.",
  });
});

test("only a real card confirms", () => {
  assert.match(said({ backend: "cuda", card: "Some Card" }), /, confirmed on cuda:0 \(Some Card\): /);
  for (const verdict of ["mismatch", "inplace", "passed", "error", "timeout", "not-reached"]) {
    assert.doesNotMatch(said({ verdict, tensors: [] }), /confirmed|on cuda:0/);
    assert.doesNotMatch(said({ verdict, backend: "cuda" }), /simulated|reproduced/);
  }
});

test("a notebook's line is given with its cell", () => {
  assert.match(said({ cell: 4, line: 2 }), /at line 2 of cell 4,/);
});

test("a run that never imported torch names no machine", () => {
  const text = said({ verdict: "error", device: null, line: null, message: "No torch" });
  assert.equal(text, "torchwise: The run failed: No torch.");
});

test("a verdict about edited code says so", () => {
  assert.match(said({}, true), /cpu\. The code was edited during the run/);
});
