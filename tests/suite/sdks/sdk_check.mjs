// Uses the JavaScript SDK as a program would. It must then exit by itself.
import assert from "node:assert/strict";

import { ToubaError, confine } from "touba";

const tool = new URL("./tool.mjs", import.meta.url);
const read = confine(tool, { function: "read", read: ["data"] });
assert.deepEqual(await Promise.all([read("data/file"), read("data/file")]), ["x", "x"]);

const error = await read("private").catch((error) => error);
assert(error instanceof ToubaError && !error.message.includes("private"));
assert.deepEqual([error.code, error.class, error.position.file, error.position.line], ["ToolHandlerProcessError", "Error", "tool.mjs", 2]);

assert.equal(await confine("tool.mjs:add", { env: { N: "2" } })(1), 3);
await assert.rejects(confine(tool, { read: ["absent"] })(), { code: "HandlerSandboxPathInvalid" });
const variables = (options) => confine("tool.mjs:variables", options)();
assert.deepEqual(await variables({ secrets: ["LANG@localhost:1"] }), ["touba-placeholder-LANG-value", true]);
assert.deepEqual(await variables({ secrets: ["LANG"], allowHosts: ["localhost:1"] }), ["[redacted]", true]);
assert.throws(() => confine(tool, { allowHosts: [], allowNetwork: true }), TypeError);
assert.throws(() => confine(tool, { read: "/data" }), TypeError);
for (const policy of ["", "policy.json", true, [], new Map()]) {
  assert.throws(() => confine(tool, { policy }), TypeError);
}
assert.throws(() => confine(tool, { denied: [".env"] }), TypeError);

const spin = confine(tool, { function: "spin", timeoutMs: 600_000 });
assert.equal(await spin(false), 1);
await assert.rejects(spin(true, { signal: AbortSignal.timeout(300) }), { code: "ToolHandlerCancelled" });
const [echo, shared] = [confine("tool.mjs:echo"), { text: "a\u2028b" }];
const echoes = [0, 1].map((n) => echo(Object.assign(shared, { n })));
await echo.close();
assert.deepEqual(await Promise.all(echoes), [0, 1].map((n) => ({ ...shared, n })));
await assert.rejects(echo(NaN), TypeError);
const loading = confine("never_loads.py", { timeoutMs: 600_000 });
await assert.rejects(loading({}, { signal: AbortSignal.timeout(300) }), { code: "ToolHandlerCancelled" });
await loading.close();

// Far more calls than the server takes at once, none of which would end by itself.
const forked = confine("sleep.py", { reuse: "fork", timeoutMs: 600_000 });
assert((await forked(0)) < (await forked(0)));
const flood = await Promise.allSettled(Array.from({ length: 3000 }, () => forked(600, { signal: AbortSignal.timeout(500) })));
assert(flood.every(({ reason }) => reason.code === "ToolHandlerCancelled"));
assert.equal(new Set(await Promise.all(Array.from({ length: 800 }, () => forked(0)))).size, 800);
await spin.close();
assert.equal(await spin(false), 1);
Object.defineProperty(process, "platform", { value: "darwin" });
await assert.rejects(confine("tool.mjs:echo")(1), { code: "HandlerSandboxUnsupportedPlatform" });
console.log("passed");
