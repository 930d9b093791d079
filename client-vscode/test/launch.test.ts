import assert from "node:assert/strict";
import { test } from "node:test";
import { lineAfter, parseSelection, selectionFor } from "../src/debug/launch";

const uri = "file:///train.py";

test("a script's line is sent as `line` only when it is flagged", () => {
  assert.deepEqual(selectionFor({ uri, line: 7, flagged: true }), { line: 7 });
  assert.deepEqual(selectionFor({ uri, line: 7, flagged: false }), { cellAt: 7 });
  assert.deepEqual(selectionFor({ uri, flagged: false }), {});
});

test("a notebook cell is sent by number", () => {
  assert.deepEqual(selectionFor({ uri, line: 2, flagged: true }, 4), { cell: 4, line: 2 });
  assert.deepEqual(selectionFor({ uri, line: 2, flagged: false }, 4), { cell: 4 });
});

test("launch.json may give numbers as strings", () => {
  assert.deepEqual(parseSelection({ cellAt: "12", cell: 3, line: null, program: "a.py" }), { cellAt: 12, cell: 3 });
});

test("a bad number in launch.json is named", () => {
  for (const line of [0, -1, 1.5, "", "ten", true, [1]]) {
    assert.throws(() => parseSelection({ line }), /"line" must be a whole number from 1/);
  }
});

function edit(from: [number, number], to: [number, number], text: string) {
  return { range: { start: { line: from[0], character: from[1] }, end: { line: to[0], character: to[1] } }, text };
}

test("a line follows edits above it", () => {
  assert.equal(lineAfter(5, edit([1, 3], [1, 3], "\nx = 1\r\ny = 2")), 7);
  assert.equal(lineAfter(5, edit([4, 0], [4, 0], "x = x.to(device)\n")), 6);
  assert.equal(lineAfter(5, edit([2, 0], [4, 0], "")), 3);
});

test("a line stays put for edits in it or below it", () => {
  assert.equal(lineAfter(5, edit([4, 8], [4, 8], ".cuda()")), 5);
  assert.equal(lineAfter(5, edit([4, 20], [4, 20], "\nprint(x)")), 5);
  assert.equal(lineAfter(5, edit([6, 0], [9, 0], "")), 5);
});

test("a deleted line goes to where the deletion began", () => {
  assert.equal(lineAfter(5, edit([2, 0], [8, 0], "")), 3);
});
