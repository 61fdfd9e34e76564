// browser.mjs LINK PROJECTS HOSTILE_TEXT: uses Studio as an operator does.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

import { look, open, origin, page, perform, press, see, top } from "./chromium.mjs";

const [link, projects, hostile] = process.argv.slice(2);

async function edit(path, change) {
  await open("Files");
  for (const directory of path.split("/").slice(0, -1)) await page.locator("summary", { hasText: directory }).click();
  await open(path.split("/").at(-1));
  const editor = page.getByRole("textbox", { name: path });
  await editor.fill(change(await editor.inputValue()));
  await page.keyboard.press("Control+s");
  await page.getByText(`Saved ${path}.`).waitFor();
}

/** With the keyboard alone. */
async function activate(name) {
  await page.getByRole("button", { name, exact: true, disabled: false }).waitFor();
  for (let presses = 0; (await page.evaluate(() => document.activeElement.textContent)) !== name; presses++) {
    assert(presses < 40, `Tab does not reach ${name}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
}

async function create(name) {
  await top("Projects");
  await page.getByLabel("Name").fill(name);
  await page.keyboard.press("Enter");
  await see("has not been prepared");
}

async function entering() {
  await page.goto(origin);
  await page.getByLabel("Token").fill("wrong");
  await page.keyboard.press("Enter");
  await look("token", "That token was refused");
  await page.goto(link);
  await look("projects-empty", "There is no project yet");
  assert(!page.url().includes("token"));
  await top("Host");
  await look("host", "This host can confine handlers.");
  await top("Safety");
  await look("safety", "A signature is not truth.");
  await top("Approvals");
  await look("approvals-empty", "Nothing waits");
}

async function running() {
  await create("Orders");
  await edit("src/main.tb", (text) => text.replace(/max_steps as \d+/, "max_steps as 5"));
  await look("files", "src/main.tb");
  await activate("Prepare…");
  await look("prepare-dialog", "Prepare the project with these rights?");
  await activate("Prepare");
  await look("command", "Succeeded");
  await open("Review the rights");
  await look("rights", "as it was prepared and locked");

  await activate("Run…");
  await page.getByLabel("Input").fill("{nope");
  await activate("Start");
  await look("run-dialog", "the input is not JSON");
  await page.getByLabel("Input").fill('{"request": "Please check my order."}');
  await activate("Start");
  await look("run-waiting", "waits for your decision");
  await top("Approvals");
  await look("approvals", '"cents"');
  await activate("Approve and resume");
  await see("Completed");
  await press("Show the result");
  await look("run", "refunded");
  await see("4 of 5");
  await see("Journal verified.");
  await press("Verify");
  await see("It has the last record that Studio saw written.");
  await open("Runs");
  await look("runs", "Completed");
  await top("Commands");
  await look("commands", "resume #");
}

async function changing() {
  await top("Projects");
  await open("Orders");
  await open("Proposals");
  await press("Ask the author…");
  const answer =
    "{'summary': 'A comment.', 'files': [{'path': 'agent.py', 'content': sources['agent.py'] + '# Done\\n'}]}";
  await page.getByLabel("What is it to do?").fill(answer);
  await page.getByLabel("agent.py").check();
  await look("author", "its provider sees them");
  await press("Send");
  await open("Review the proposals");
  await look("proposals", "+# Done");
  await see("Your instruction");
  await page.getByRole("definition").getByText("A comment.", { exact: true }).waitFor();
  await press("Apply");
  await see("No proposal is waiting");
  await open("Rights");
  await look("drift", "changed agent.py");
  await open("History");
  await look("history", "+# Done");
  await open("Versions");
  await look("versions", "-# Done");
  await press("Restore");
  await page.getByRole("link", { name: "agent.py restore" }).click();
  await see("+# Done");

  await open("Files");
  await open("agent.py");
  await page.getByRole("textbox", { name: "agent.py" }).fill("mine\n");
  await open("Rights");
  await see("as it was prepared and locked");
  writeFileSync(`${projects}/orders/agent.py`, "theirs\n");
  await page.goBack();
  await press("Save");
  await look("conflict", "was changed after it was opened");
  assert.equal(readFileSync(`${projects}/orders/agent.py`, "utf8"), "theirs\n");
  await press("Replace it with mine");
  await page.getByText("Saved agent.py.").waitFor();
  assert.equal(readFileSync(`${projects}/orders/agent.py`, "utf8"), "mine\n");
}

async function stayingText() {
  const shown = "<img src=x onerror=alert(1)>\\u{1b}[31m\\u{1b}]0;t\\u{7}\\u{202e}";
  const isText = async (name) => {
    await look(name, shown);
    assert.equal(await page.locator("main img").count(), 0);
    const text = await page.locator("main").innerText();
    assert(!["\u001b", "\u0007", "\u202e"].some((character) => text.includes(character)), text);
  };
  await create(hostile);
  const root = await page.locator("h1 + code").innerText();
  writeFileSync(`${root}/${hostile}`, hostile);
  const gates = { show: { command: "cat", args: [hostile] } };
  await edit("touba.project.json", (text) => JSON.stringify({ ...JSON.parse(text), harness: { gates } }));
  await page.locator(".choices").getByText(shown).waitFor();
  await press("Gates");
  await see("gate show passed");
  assert((await page.getByLabel("Output").innerText()).includes(shown));
  await isText("hostile-output");

  await edit("agent.py", () => 'def handle(run): run.call("tool:orders.review/IssueRefund", run.input)\n');
  await press("Prepare…");
  await press("Prepare");
  await see("Succeeded");
  await press("Run…");
  await page.getByLabel("Input").fill(`["${hostile.replace(/\p{Cc}/gu, "")}", 12345678901234567890123]`);
  await press("Start");
  await see("12345678901234567890123");
  await isText("hostile-approval");
  await press("Reject and resume");
  await look("rejected", "was rejected");

  await edit("touba.manifest.json", (text) => text.replace('"data"', JSON.stringify(`../${hostile}`)));
  await open("Rights");
  await see("--allow-path");
  await isText("refused");
  await page.setViewportSize({ width: 390, height: 800 });
  await look("narrow", "--allow-path");
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= 390));
  await page.setViewportSize({ width: 1280, height: 860 });

  await top("Projects");
  await page.getByRole("button", { name: "Remove img" }).waitFor();
  await isText("projects");
  await page.getByRole("button", { name: "Remove img" }).click();
  await page.getByLabel("Also delete").check();
  await press("Remove");
  await page.locator("#said", { hasText: "Removed" }).waitFor();
  assert(!existsSync(root));
}

await perform(entering, running, changing, stayingText);
