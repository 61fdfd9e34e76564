// presses.mjs LINK DIRECTORY PART: an operator whose hand repeats itself, in the project `p`, which is in DIRECTORY.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

import { look, origin, page, perform, press, see } from "./chromium.mjs";

const [link, directory, part] = process.argv.slice(2);
const headers = { "X-Studio-Token": link.split("#token=")[1] };
const SLOWEST_MS = 250;
const GAPS_MS = [SLOWEST_MS, 200, 150];

const items = async (route) => (await (await fetch(`${origin}/api/${route}`, { headers })).json()).items;
const count = async (route) => (await items(route)).length;
const read = (name) => readFileSync(`${directory}/${name}`, "utf8");
const write = (name, text) => writeFileSync(`${directory}/${name}`, text);
const button = (name) => page.getByRole("button", { name, exact: true });
const said = (text) => page.locator("#said", { hasText: text }).waitFor();

const changes = [];
page.on("request", (request) => request.method() !== "GET" && changes.push(request.response()));

/** Waits until each press that got through has had its effect. */
async function settle() {
  await page.waitForTimeout(1000);
  await Promise.all(changes);
}

async function visit(address) {
  await page.goto(`${origin}/#/${address}`);
  await page.reload();
}

async function middleOf(name) {
  const { x, y, width, height } = await button(name).boundingBox();
  return { x: x + width / 2, y: y + height / 2 };
}

/**
 * Two clicks of the mouse, by a hand that slips a little in between. Gives their place.
 *
 * On a busy machine both could land on the old page. So the slowest double click also waits for the next page.
 */
async function doubleClick(name, gap) {
  const { x, y } = await middleOf(name);
  const first = await button(name).elementHandle();
  await page.mouse.click(x, y);
  await page.waitForTimeout(gap);
  if (gap === SLOWEST_MS) await first.waitForElementState("hidden");
  await page.mouse.click(x + 2, y + 1);
  await settle();
  return { x, y };
}

/** Chooses the newest record, with the pointer. */
async function chooseNewest() {
  await see("Choose the next");
  await page.locator(".choices a").first().click();
  await page.locator("button:enabled", { hasText: /^(Apply|Restore)$/ }).waitFor();
}

async function proposals() {
  let waiting = 9;
  await visit("projects/p/proposals");
  for (const name of ["Apply", "Reject"]) {
    for (const gap of GAPS_MS) {
      const { x, y } = await doubleClick(name, gap);
      assert.equal(await count("projects/p/proposals"), --waiting, `${name}, ${gap} ms apart`);
      // No timer keeps the next one from being decided.
      await button("Reject").waitFor({ state: "detached" });
      await page.mouse.click(x + 10, y);
      await chooseNewest();
    }
  }
  await button("Reject").focus();
  for (let repeats = 0; repeats < 10; repeats++) await page.keyboard.down("Enter").then(() => page.waitForTimeout(50));
  await page.keyboard.up("Enter");
  await page.keyboard.press("Enter");
  await look("proposals-decided", "Choose the next");
  assert.equal(await count("projects/p/proposals"), --waiting);
}

async function restoring() {
  await visit("projects/p/versions");
  for (const gap of GAPS_MS) {
    const [before, versions] = [read("f"), await count("projects/p/history")];
    await doubleClick("Restore", gap);
    assert.notEqual(read("f"), before, `${gap} ms apart`);
    assert.equal(await count("projects/p/history"), versions + 1);
    await chooseNewest();
  }
}

async function outOfDate() {
  await visit("projects/p/versions");
  await see("-new");
  write("f", "theirs\n");
  await press("Restore");
  await settle();
  assert.equal(read("f"), "theirs\n");
  await look("restore-refused", "has changed since its diff was shown");
  await press("Show it as it is now");
  await see("-theirs");
  await press("Restore");
  await said("Restored f.");
  assert.equal(read("f"), "old\n");

  await visit("projects/p/rights");
  await see("Needs approval");
  write("touba.manifest.json", read("touba.manifest.json").replace('approval": true', 'approval": false'));
  await press("Prepare");
  await look("prepare-refused", "has changed since its rights were shown");
  assert(!existsSync(`${directory}/touba.lock.json`));
  await press("Show it as it is now");
  await page.getByText("Needs approval").waitFor({ state: "detached" });
  await press("Prepare");
  await see("Succeeded");
}

async function approving() {
  const [{ run_id }] = await items("approvals");
  await visit(`projects/p/runs/${run_id}`);
  const { x, y } = await doubleClick("Approve and resume", 200);
  await see('"second"');
  await page.mouse.click(x + 10, y);
  await settle();
  assert.equal(await count("approvals"), 1);
  await look("next-call", "Decide this next call…");
  await button("Decide this next call…").focus();
  await page.keyboard.press("Enter");
  await page.keyboard.press("Enter");
  await settle();
  assert.equal(await count("approvals"), 1);
  await page.mouse.move(0, 0);
  await press("Approve and resume");
  await see("Completed");
}

async function resuming() {
  const [{ run_id }] = await items("projects/p/runs");
  await visit(`projects/p/runs/${run_id}`);
  const { x, y, height } = await button("Resume").boundingBox();
  const click = () => page.mouse.click(x + 30, y + height - 6);
  await click();
  await Promise.all([page.waitForTimeout(200), button("Cancel").waitFor()]);
  // In a window of another size, Cancel would appear just there.
  const middle = await middleOf("Cancel");
  const shift = `${x + 30 - middle.x}px ${y + height - 6 - middle.y}px`;
  await button("Cancel").evaluate((cancel, by) => (cancel.style.translate = by), shift);
  assert(
    await button("Cancel").evaluate(
      (cancel, at) => document.elementFromPoint(...at) === cancel,
      [x + 30, y + height - 6],
    ),
  );
  await click();
  await settle();
  assert.equal((await items("commands"))[0].status, "running");
  // Whoever has looked, and clicks again, means it.
  await click();
  await see("Cancelled");
}

async function confirming() {
  const removals = [
    ["projects/p/files/f", "Remove…", () => existsSync(`${directory}/f`)],
    ["projects", "Remove p", async () => (await count("projects")) === 1],
  ];
  for (const [address, name, isThere] of removals) {
    await visit(address);
    await button(name).focus();
    await page.keyboard.press("Enter");
    await page.waitForTimeout(200);
    // The second press is also held.
    for (let repeats = 0; repeats < 5; repeats++) await page.keyboard.down("Enter");
    await page.keyboard.up("Enter");
    await settle();
    assert(await isThere(), name);
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await page.locator("dialog").waitFor({ state: "detached" });
    assert(!(await isThere()), name);
  }
}

async function creating() {
  await visit("projects");
  await page.getByLabel("Name").fill("Twice");
  // The form stays in sight for as long as the new project's page takes to load.
  let letLoad;
  const mayLoad = new Promise((resolve) => (letLoad = resolve));
  await page.route(/api\/projects\/twice\??$/, (route) => mayLoad.then(() => route.continue()));
  await page.keyboard.press("Enter");
  await page.waitForURL("**/projects/twice");
  await page.keyboard.press("Enter");
  await doubleClick("Create", 200);
  letLoad();
  await see("has not been prepared");
  assert.equal(await count("projects"), 2);
}

async function linking() {
  await visit("projects/p/files/target");
  await button("Remove…").waitFor();
  await visit("projects/p/files/link");
  await button("Save").waitFor();
  assert.equal(await button("Remove…").count(), 0);
  await look("link", "is a link to this file");
}

const parts = { proposals, restoring, outOfDate, approving, resuming, confirming, creating, linking };
await perform(() => page.goto(link).then(() => see("New project")), parts[part]);
