// The commands, files and cells of a `Sandbox`.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox, ToubaError } from "touba";

function inASandbox(name, body, options) {
  test(name, async () => {
    const box = await Sandbox.open(options);
    await body(box).finally(() => box.close());
  });
}

/** A time for `sleep`, by which its process can be found. */
const longTime = () => `600.${process.hrtime.bigint()}`;

function isRunning(word) {
  return readdirSync("/proc").some((entry) => {
    try {
      return readFileSync(`/proc/${entry}/cmdline`, "utf8").split("\0").includes(word);
    } catch {
      return false;
    }
  });
}

async function eventually(condition) {
  for (let tries = 0; tries < 1000 && !condition(); tries++) await sleep(20);
  assert.ok(condition());
}

inASandbox("a command gets its input, directory and variables", async (box) => {
  await box.mkdir("a");
  const done = await box.exec("cat; pwd; echo $WORD >&2; exit 3", { stdin: "é\n", cwd: "a", env: { WORD: "w" } });
  const stdout = `é\n${box.directory}/a\n`;
  assert.deepEqual(done, { exitCode: 3, signal: null, stdout, stderr: "w\n", timedOut: false, truncated: false });
  assert.equal((await box.exec(["absent"])).exitCode, 127);
  assert.equal((await box.exec("sleep 600", { timeoutMs: 100 })).timedOut, true);
  await assert.rejects(box.exec("true", { timeout: 1 }), /no option "timeout"/);
  await assert.rejects(box.exec("true", { cwd: "nowhere" }), { code: "ENOENT", path: "nowhere" });
});

inASandbox("output arrives while a command runs", async (box) => {
  const parts = [];
  const onStdout = (text) => parts.push(text) && box.write("seen", "");
  await box.exec(String.raw`printf 'a\303'; until [ -e seen ]; do sleep 0.01; done; printf '\251'`, { onStdout });
  assert.deepEqual(parts, ["a", "é"]);
});

inASandbox("an abort kills a command, and closing ends all that is left", async (box) => {
  for (const onStdout of [undefined, () => {}]) {
    const [word, controller] = [longTime(), new AbortController()];
    const running = box.exec(["sleep", word], { signal: controller.signal, onStdout });
    await eventually(() => isRunning(word));
    controller.abort();
    await assert.rejects(running, { code: "ToolHandlerCancelled" });
    await eventually(() => !isRunning(word));
  }
  const word = longTime();
  await box.exec(`sleep ${word} &`);
  await eventually(() => isRunning(word));
  await box.close();
  assert.ok(!isRunning(word));
  await assert.rejects(box.exec("true"), ToubaError);
});

inASandbox("a process has a terminal, and is written to, read and signalled", async (box) => {
  const child = await box.spawn("read line; stty size; exec sleep 600", { pty: { rows: 30, columns: 100 } });
  await assert.rejects(child.wait({ timeoutMs: 50 }), { code: "ETIMEDOUT" });
  await child.resize(40, 120);
  await child.write("a\n");
  let printed = "";
  for await (const part of child) if ((printed += part).endsWith("120\r\n")) await child.signal("SIGTERM");
  assert.equal(printed, "a\r\n40 120\r\n");
  assert.equal((await child.wait()).signal, 15);
});

inASandbox("large binary content passes whole, and file errors have codes", async (box) => {
  const content = Buffer.alloc(9 * 2 ** 20, Buffer.from([0, 255, 128, 10, 13, 1, 2]));
  await box.write("deep/file", content);
  assert.ok((await box.read("deep/file")).equals(content));
  assert.ok((await box.exec("sha256sum", { stdin: content })).stdout.startsWith(createHash("sha256").update(content).digest("hex")));
  const [entry] = await box.list("deep");
  assert.deepEqual([entry.name, entry.size, entry.isDir], ["file", content.length, false]);
  assert.deepEqual(await box.stat("deep/file"), entry);
  await assert.rejects(box.read("deep/file", { limit: 10 }), { code: "EFBIG" });
  await assert.rejects(box.read("deep"), { code: "EISDIR" });
  await box.remove("deep");
  await assert.rejects(box.read("deep/file"), { code: "ENOENT", path: "deep/file" });
});

inASandbox("cells keep their variables through errors, timeouts and aborts", async (box) => {
  assert.equal((await box.runCode("x = 6; 1 / 0")).error.name, "ZeroDivisionError");
  assert.equal((await box.runCode("while True: pass", { timeoutMs: 200 })).timedOut, true);
  const controller = new AbortController();
  const endless = box.runCode("print()\nwhile True: pass", { signal: controller.signal, onStdout: () => controller.abort() });
  await assert.rejects(endless, { code: "ToolHandlerCancelled" });
  const cell = await box.runCode("class Picture: _repr_png_ = lambda _: b'png'\ndisplay(Picture()); print('a'); x * 7");
  assert.deepEqual([cell.text, cell.stdout, cell.images, cell.restarted], ["42", "a\n", [Buffer.from("png")], false]);
});

inASandbox("a cell calls the tools that it is given", async (box) => {
  const tools = { search: async (word, { limit }) => Array(limit).fill(word), fail: () => JSON.parse("{") };
  assert.equal((await box.runCode("search('a', limit=2)", { tools })).text, "['a', 'a']");
  assert.equal((await box.runCode("fail()", { tools })).error.name, "SyntaxError");
  assert.equal((await box.runCode("search('a')")).error.name, "NameError");
});

test("an npm package can be imported", async () => {
  mkdirSync("node_modules/small", { recursive: true });
  writeFileSync("node_modules/small/package.json", '{"name": "small"}');
  writeFileSync("node_modules/small/index.js", "exports.ONE = 1;");
  const box = await Sandbox.open({ packages: ["small"], allowCommands: ["node"] });
  await box.write("a.mjs", 'import { ONE } from "small"; console.log(ONE);');
  assert.equal((await box.exec("node a.mjs").finally(() => box.close())).stdout, "1\n");
});

test("a workspace is the host's directory, and a refusal rejects", async () => {
  mkdirSync("work");
  writeFileSync("work/in", "from outside");
  const box = new Sandbox({ workspace: "work", maxMemory: "256M" });
  await box.exec("cp in out");
  await box.close();
  assert.equal(readFileSync("work/out", "utf8"), "from outside");
  await assert.rejects(Sandbox.open({ read: ["absent"] }), ToubaError);
});

inASandbox("a snapshot is restored, and starts another sandbox", async (box) => {
  await box.write("file", "saved");
  const snapshot = await box.snapshot();
  await box.remove("file");
  await box.restore(snapshot);
  const other = await Sandbox.open({ snapshot });
  assert.deepEqual([String(await box.read("file")), String(await other.read("file"))], ["saved", "saved"]);
  await other.close();
});
