// A confined function feels like the function.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { ToubaError, confine } from "touba";

import { Admin, SoldOut, fail, others, read, rest, total, wrapped } from "./orders.mjs";
import { RATE } from "./rate.mjs";

const failure = (promise) => promise.then(assert.fail, (error) => error);
const OUTSIDE = 1;
const escape = (text) => text,
  unescape = escape;
const { fetch } = { fetch: 1 };

test("a function that a module exports runs in that module", async () => {
  assert.equal(await confine(total, { imports: true })({ prices: [1, 2] }), 6);
  const error = await failure(confine(total, { errorDetail: "message" })({ prices: [] }));
  assert.match(error.detail.message, /rate\.mjs/);
});

test("any other function has its file's imports, and none of its variables", async () => {
  writeFileSync("data", "content");
  const first = (name) => readFileSync(name, "utf8").slice(0, RATE);
  assert.equal(await confine(first, { imports: true, read: ["data"] })("data"), "co");
  assert.equal((await failure(confine(first, { imports: true })("data"))).code, "ToolHandlerProcessError");
  const tool = {
    async execute({ a, b }) {
      return a + b;
    },
  };
  assert.equal(await confine(tool.execute)({ a: 1, b: 2 }), 3);

  const error = await failure(confine(() => OUTSIDE)());
  const line = readFileSync(new URL(import.meta.url), "utf8").split("\n")[error.position.line - 1];
  assert.deepEqual([error.class, line.slice(error.position.column - 1, -5)], ["ReferenceError", "OUTSIDE"]);
  assert.throws(() => confine(first.bind(null)), /bound function/);
});

test("a name is never taken for another function or a global, nor a string for an import", async () => {
  assert.equal(await confine(others.total)(), "another");
  assert.equal(await confine(new Admin().fail)(), "a field");
  for (const usesAVariable of [() => escape, () => unescape, () => fetch]) {
    assert.equal((await failure(confine(usesAVariable)())).class, "ReferenceError");
  }
  assert.equal(await confine(wrapped, { imports: true })(3), "6 cents EUR");
  writeFileSync("credentials.json", "{}");
  assert.equal(await confine(read, { imports: true, read: ["credentials.json"] })("credentials.json"), "{}");
  assert.equal((await failure(confine(read, { imports: true })("credentials.json"))).code, "ToolHandlerProcessError");
});

test("a failure has text only when that is asked for", async () => {
  const silent = await failure(confine(fail, { imports: true })(false));
  assert.deepEqual([silent.class, silent.detail, /order 12/.test(silent.message)], ["RangeError", undefined, false]);
  const { detail } = await failure(confine(fail, { imports: true, errorDetail: "traceback" })(true));
  assert.deepEqual([detail.name, detail.message], ["SoldOut", "no order 12"]);
  assert.match(detail.traceback, /orders\.mjs:\d+/);
});

test("the listed errors are thrown again, and no others", async () => {
  const confined = confine(fail, { imports: true, errorDetail: "message", raises: [SoldOut] });
  const own = await failure(confined(true));
  assert.ok(own instanceof SoldOut && own.message === "no order 12");
  assert.ok((await failure(confined(false))) instanceof ToubaError);
  assert.throws(() => confine(fail, { raises: [SoldOut] }), /errorDetail/);
});

test("one call can have another timeout, and takes a framework's signal", async () => {
  const confined = confine(rest, { imports: true, timeoutMs: 1000 });
  assert.equal(await confined(1200, { timeoutMs: 60_000 }), "rested");
  assert.equal((await failure(confined(600_000))).code, "ToolHandlerTimeout");
  const options = { toolCallId: "1", timeoutMs: 60_000, abortSignal: AbortSignal.timeout(100) };
  assert.equal((await failure(confined(600_000, options))).code, "ToolHandlerCancelled");
});

test("explain names the option", async () => {
  writeFileSync("other", "");
  assert.match((await failure(confine(read, { imports: true, explain: true })("other"))).message, /read: \["other"\]/);
});

test("a TypeScript handler gets its files and packages from imports", async () => {
  mkdirSync("node_modules/small", { recursive: true });
  writeFileSync("node_modules/small/package.json", '{"name": "small"}');
  writeFileSync("node_modules/small/index.js", "exports.ONE = 1;");
  writeFileSync("twice.ts", "export const twice = (n: number): number => 2 * n;");
  writeFileSync("tool.ts", 'import { ONE } from "small";\nimport { twice } from "./twice";\nexport default (n: number) => twice(n) + ONE;');
  assert.equal(await confine("tool.ts", { imports: true })(3), 7);
});
