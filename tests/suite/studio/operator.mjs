// operator.mjs LINK DIRECTORY PART: an operator for whom something goes wrong, in the project `p`, which is in DIRECTORY.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";

import { look, open, origin, page, perform, see, top } from "./chromium.mjs";

const [link, directory, part] = process.argv.slice(2);
const read = (name, encoding = "utf8") => readFileSync(`${directory}/${name}`, encoding);
const write = (name, text) => writeFileSync(`${directory}/${name}`, text);
const runs = () => readdirSync(`${directory}/.touba/runs`).sort();
const visit = (address) => page.goto(`${origin}/#/${address}`);
const button = (name) => page.getByRole("button", { name, exact: true, disabled: false });
const lacks = async (text) => assert.equal(await page.locator("main").getByText(text).count(), 0, String(text));
const waiting = (count) => page.locator("#waiting", { hasText: String(count) }).waitFor({ state: count ? "visible" : "hidden" });

/** With the keyboard, so that it does not matter where the pointer rests. */
const press = (name) => button(name).last().press("Enter");

async function settling() {
  const [first, second] = runs();
  await visit("projects/p/runs");
  await look("runs-cancelled", "It was cancelled during a call of");
  await open(first);
  await look("unsettled", "tool:t/Do was cut short");
  await see('"who": "Müller"');
  await see('"n": 7');
  await press("Retry the call");
  await see("Completed");

  await visit(`projects/p/runs/${second}`);
  await press("Record it as done…");
  await page.getByLabel("Result").fill("12345678901234567890123");
  await press("Cancel");
  await press("Record it as done…");
  await look("settle-dialog", "as if the tool had returned this");
  await press("Record");
  await press("Show the result");
  await see("12345678901234567890123");
}

async function restarting() {
  await visit("projects/p/runs");
  await see("Running");
  console.log("stop");
  await page.getByText("Studio does not answer").waitFor();
  console.log("start");
  await once(process.stdin.resume(), "end");
  await see("Studio stopped during a call of");
  await page.getByText("Studio does not answer").waitFor({ state: "hidden" });
  await open(runs()[0]);
  await see("Interrupted");
  write("out/go", "");
  await press("Retry the call");
  await see("Completed");
}

async function editing() {
  const [locked, unlocked] = runs();
  await top("Approvals");
  await look("approvals-edited", "This run cannot go on");
  await see('"Müller\\u00a0"');
  assert.equal(await button("Approve and resume").count(), 1);
  await press("Close the run…");
  await press("Close the run");
  await look("closed", "It was given up");
  assert(page.url().endsWith(locked));

  await visit(`projects/p/runs/${unlocked}`);
  await press("Approve and resume");
  await look("edited-dialog", "Go on with the edited code?");
  await page.locator("dialog").getByText("tool.py").waitFor();
  assert(!existsSync(`${directory}/out/log`));
  await press("Use the edited code");
  await see("Completed");
  await waiting(0);
}

async function queueing() {
  await top("Approvals");
  await press("Approve and resume");
  await look("approved", "has been approved, and is still to be made");
  await top("Approvals");
  await look("to-resume", "Approved, not yet resumed");
  await waiting(1);
  await lacks("Nothing waits");

  await visit("projects/p/runs");
  await see("Running");
  write("out/go", "");
  await see("Completed");
  await top("Approvals");
  await open("Open the run to resume it");
  await press("Resume");
  await see("Waiting for approval");
  await press("Reject and resume");
  await look("rejected", "was rejected, so it was not made");
  await lacks(/Failed|failed with/);

  // Both the page and its badge hear of a run that begins elsewhere.
  await top("Approvals");
  await see("Nothing waits");
  const order = { command: "run", project: "p", profile: "hardened" };
  const headers = { "X-Studio-Token": link.split("#token=")[1] };
  await fetch(`${origin}/api/commands`, { method: "POST", headers, body: JSON.stringify(order) });
  await waiting(1);
  await lacks("Nothing waits");
  await button("Approve and resume").waitFor();
}

async function distrusting() {
  const [foreign, own, broken, missing] = runs();
  await visit(`projects/p/runs/${foreign}`);
  await look("unproved", "is not proved to be genuine");
  await see("no key vouches for it");
  assert.equal(await page.locator(".notice.good", { hasText: "SHA-256" }).count(), 0);

  await visit(`projects/p/runs/${own}`);
  await page.locator(".notice.good", { hasText: "Journal verified." }).waitFor();
  for (const name of readdirSync(`${directory}/.touba/runs/${own}/values`)) {
    const path = `.touba/runs/${own}/values/${name}`;
    write(path, read(path).replace("result", "forged"));
  }
  await look("value-changed", "is not the one that the journal names");
  await lacks("Journal verified.");
  await press("Verify");
  await see("Failed");

  const journal = `.touba/runs/${broken}/journal.jsonl`;
  write(journal, read(journal).replace("t/Do", "t/No"));
  rmSync(`${directory}/.touba/runs/${missing}`, { recursive: true });
  await visit("projects/p/runs");
  await look("runs-flawed", "Record damaged");
  await see("Journal missing");
  assert.equal(await page.getByText("Record damaged").count(), 2);

  const manifest = JSON.parse(read("touba.manifest.json"));
  delete manifest.bindings["tool:t/Risky"].requires_approval;
  delete manifest.bindings["provider:model"];
  manifest.bindings["tool:t/Do"].sandbox.read_paths.push("data");
  manifest.bindings["tool:t/Do"].expose = ["/cents"];
  write("touba.manifest.json", JSON.stringify(manifest));
  await open("Rights");
  await look("rights-changed", "requires_approval was true, and is now not set");
  await see('sandbox.read_paths was ["out"], and is now ["out","data"]');
  await see("Removed since Prepare:");
  const rowOf = (name) => page.getByRole("row").filter({ has: page.getByText(name, { exact: true }) });
  assert.match(await rowOf("tool:t/Do").innerText(), /Exposes to the entry\s+\/cents[^]*Rights changed/);
  assert.match(await rowOf("agent:t/Helper").innerText(), /Unchanged/);
  // A clone has the plans, but not what they were made from.
  rmSync(`${directory}/.touba/prepared`, { recursive: true });
  await page.reload();
  await see("Rights may have changed");
  await lacks("Unchanged");
}

async function undoing() {
  await visit("projects/p/files/touba.project.json");
  await press("Remove…");
  await press("Remove");
  await see("Choose a file");
  await open("Rights");
  await see("with no project file");
  await open("History");
  await look("history-removal", '-  "run_profiles": {');
  await press("Undo");
  await button("Run…").waitFor();

  await top("Projects");
  await page.getByLabel("Full path").fill(`${directory}/../plain`);
  await press("Register");
  await look("workspace", "sh -c 'echo new > notes'");
  await see("-old");
  await see("+new");
  write("../plain/notes", "later\n");
  await press("Undo");
  await look("undo-conflict", "Overwrite what has changed since?");
  assert(!(await page.locator("dialog").innerText()).includes("--force"));
  assert.equal(read("../plain/notes"), "later\n");
  await press("Overwrite");
  await see("undo of change");
}

async function saving() {
  await visit("projects/p/files/odd");
  const editor = page.getByRole("textbox", { name: "odd" });
  await editor.fill((await editor.inputValue()).replace("first", "1st").replace("last", "final"));
  await press("Save");
  await page.getByText("Saved odd.").waitFor();
  assert.equal(read("odd", "latin1"), "1st\r\nmixed\n\xc3\xa9 \xff a\rb\r\nfinal\n");

  await editor.fill("same\nmine\n");
  write("odd", "same\ntheirs\n");
  await press("Save");
  await look("conflict-diff", "-theirs");
  await see("+mine");
  await press("Discard mine…");
  await see("Discard your text?");
  await press("Cancel");
  await open("Rights");
  await see("You have unsaved text");
  rmSync(`${directory}/odd`);
  await open("Files");
  await open("odd Unsaved");
  assert.equal(await editor.inputValue(), "same\nmine\n");
  await press("Discard…");
  await press("Discard");

  await open("unreadable");
  await look("unreadable", /permission denied/i);
  await open("agent.py");
  await page.getByRole("textbox", { name: "agent.py" }).waitFor();
  await page.locator("summary", { hasText: "closed" }).click();
  await see(/permission denied/i);
}

async function phoning() {
  await page.setViewportSize({ width: 360, height: 740 });
  const fits = async (name, text) => {
    await look(`phone-${name}`, text);
    const isCut = (element) => element.scrollWidth > element.clientWidth;
    assert(!(await page.locator("html").evaluate(isCut)), name);
    for (const table of await page.locator(".table").all()) assert(!(await table.evaluate(isCut)), name);
    assert.doesNotMatch(await page.locator("main").innerText(), /--rw|--resume|execute_process|max_run_ms|sk-real/);
  };
  await fits("projects", "New project");
  await visit("projects/p");
  await fits("rights", "MY_API_KEY to localhost");
  await see("10 min of active time, 100 calls of any kind");
  await see("A binding is a tool");

  // A slow action shows that it is at work, and neither it nor another can be sent meanwhile.
  let [sent, letThrough] = [0];
  const mayPass = new Promise((resolve) => (letThrough = resolve));
  await page.route(/api\/commands\?$/, (route) => (sent++, mayPass.then(() => route.continue())));
  await press("Prepare");
  await page.getByRole("progressbar").waitFor();
  await page.keyboard.press("Enter");
  await press("Gates");
  letThrough();
  await fits("prepared", "Succeeded");
  assert.equal(sent, 1);

  await press("Run…");
  await press("Start");
  await press("Show the result");
  await fits("run", /^200$/);
  await open("Runs");
  await fits("runs", "Completed");
  await top("Commands");
  await fits("commands", "prepare #");
  await visit("projects/p/files/.env");
  assert.equal(await page.getByRole("textbox", { name: ".env" }).inputValue(), "KEY=[redacted]\n");
}

const parts = { settling, restarting, editing, queueing, distrusting, undoing, saving, phoning };
await perform(() => page.goto(link).then(() => see("New project")), parts[part]);
