// `map` runs many calls at once, and gives their results in order.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import v8 from "node:v8";
import { runInNewContext } from "node:vm";

import { confine } from "touba";

writeFileSync(
  "batch.py",
  `import fcntl, os, time
def touch(name): open(f"out/{name}", "w").close()
def until(*names): return any(all(os.path.exists(f"out/{n}") for n in names) or time.sleep(0.01) for _ in range(2000))
def lock(): fcntl.flock(os.open("out/lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
def handle(code): return eval(code)`,
);

async function all(results) {
  const list = [];
  for await (const result of results) list.push(result);
  return list;
}

function fresh(options) {
  rmSync("out", { recursive: true, force: true });
  mkdirSync("out");
  return confine("batch.py", { rw: ["out"], ...options });
}

for (const reuse of ["none", "fork"]) {
  test(`items run side by side, no more than the workers, and come back in order (${reuse})`, async () => {
    const evaluate = fresh({ reuse });
    const counting = (n) => `touch(${n}) or time.sleep(0.05) or [len(os.listdir('out')), os.remove('out/${n}')][0]`;
    assert.ok(Math.max(...(await all(evaluate.map([1, 2, 3, 4, 5, 6].map(counting), { workers: 2 })))) <= 2);
    const items = ["until('a', 'b') and 0", "touch('a') or until('b') and 1", "touch('b') or 2"];
    assert.deepEqual(await all(evaluate.map(items, { workers: 3 })), [0, 1, 2]);
  });
}

test("a result does not wait for the next item", async () => {
  let go;
  async function* slowly() {
    yield "1";
    await new Promise((resolve) => (go = resolve));
    yield "2";
  }
  const results = fresh().map(slowly());
  assert.equal((await results.next()).value, 1);
  go();
  assert.deepEqual(await all(results), [2]);
});

test("endless items are taken only as needed, and leaving ends the calls and the source", async () => {
  let [taken, isClosed] = [0, false];
  function* endless() {
    try {
      for (;;) yield taken++ ? "lock() or touch('locked') or time.sleep(600)" : "until('locked')";
    } finally {
      isClosed = true;
    }
  }
  const evaluate = fresh();
  for await (const result of evaluate.map(endless(), { workers: 2 })) if (result) break;
  assert.ok(taken <= 3 && isClosed);
  assert.equal(await evaluate("lock()"), null);
});

test("each item has its own failure", async () => {
  const [evaluate, items] = [fresh(), ["1", "1 / 0", "time.sleep(600)", NaN, "2"]];
  const [one, failed, late, unsent, two] = await all(evaluate.map(items, { returnExceptions: true, timeoutMs: 2000 }));
  assert.deepEqual([one, failed.class, late.code, unsent.name, two], [1, "ZeroDivisionError", "ToolHandlerTimeout", "TypeError", 2]);
  const results = evaluate.map(items);
  assert.equal((await results.next()).value, 1);
  await assert.rejects(results.next(), { class: "ZeroDivisionError" });
});

test("what is not an item's fault is always thrown", async () => {
  function* broken() {
    yield "1";
    throw new RangeError("no more");
  }
  const results = fresh().map(broken(), { returnExceptions: true });
  assert.equal((await results.next()).value, 1);
  await assert.rejects(results.next(), RangeError);
  await assert.rejects(all(fresh({ read: ["absent"] }).map(["1"], { returnExceptions: true })), { code: "HandlerSandboxPathInvalid" });
  for (const [items, options] of [[1], [[], { workers: 0 }], [[], { worker: 1 }]]) assert.throws(() => fresh().map(items, options), TypeError);
});

test("a signal ends it", async () => {
  const [evaluate, stop] = [fresh(), new AbortController()];
  const results = all(evaluate.map(["lock() or touch('locked') or time.sleep(600)"], { signal: stop.signal, returnExceptions: true }));
  for (let tries = 0; tries < 2000 && !existsSync("out/locked"); tries++) await sleep(10);
  stop.abort();
  await assert.rejects(results, { code: "ToolHandlerCancelled" });
  assert.equal(await evaluate("lock()"), null);
});

test("a sandbox that is refused on the way is no item's fault", async () => {
  mkdirSync("gone");
  function* items() {
    yield "1";
    rmSync("gone", { recursive: true });
    yield "2";
  }
  const results = fresh({ read: ["gone"] }).map(items(), { workers: 1, returnExceptions: true });
  await assert.rejects(all(results), { code: "HandlerSandboxPathInvalid" });
});

test("a map keeps its templates with a longer timeout, and although nothing else refers to its function", async () => {
  v8.setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const hashes = new Set();
  const items = Array(8).fill("str(hash('a'))");
  for await (const hash of fresh({ reuse: "fork", timeoutMs: 2000 }).map(items, { workers: 1, timeoutMs: 20_000 })) {
    hashes.add(hash);
    collect();
    await sleep(50);
  }
  assert(hashes.size <= 2, [...hashes].join());
});
