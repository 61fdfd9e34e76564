// The calls that wait for a decision.

import { asShown, button } from "./actions.js";
import { post } from "./api.js";
import { fill, h, one, to } from "./dom.js";
import { watch } from "./live.js";
import { addressOfRun, closeButton, goOn, onwardButton, routeOf, stateBadge, warnings } from "./run-state.js";
import { empty, facts, json, notice, problem, worded } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/**
 * The call that was last offered in each place of each page. A page can come back by itself with another call in the
 * very same place. That one has no buttons until the operator has chosen it.
 * @type {Map<string, string[]>}
 */
const offered = new Map();
addEventListener("hashchange", () => offered.delete(to("approvals")));

/**
 * @param {Schemas["Approval"]} approval
 * @param {number} place
 */
export function approvalCard({ project, run_id, call_id, ref, input, digest, outlook }, place = 0) {
  const [errors, run] = [h("div"), { project, run_id }];
  const isOnItsPage = location.hash === addressOfRun(run);
  const decide = (/** @type {boolean} */ approved) => async () => {
    const decision = { call_id, digest, approved, edited: outlook.edited };
    await goOn(run, await asShown(() => post([...routeOf(run), "decision"], decision)), outlook);
  };
  const calls = offered.get(location.hash) ?? [];
  offered.set(location.hash, calls);
  const needsChoosing = (calls[place] ??= call_id) !== call_id;
  const [shownInput, andThen] = [json(input), outlook.driven_from_outside ? "" : " and resume"];
  const buttons = h(
    "div.row",
    { hidden: needsChoosing },
    onwardButton(`Approve${andThen}`, outlook, errors, decide(true)),
    onwardButton(`Reject${andThen}`, outlook, errors, decide(false), "bad"),
    outlook.blocked && !isOnItsPage && closeButton(run, errors),
  );
  const choose = () => {
    calls[place] = call_id;
    buttons.hidden = false;
    shownInput.focus();
    chooser.remove();
  };
  const chooser = button("Decide this next call…", errors, choose);
  return h(
    "section.card.stack.wait",
    h(
      "div.row.apart",
      h("h2", h("code", ref), outlook.blocked ? " cannot be called now" : " waits for your decision"),
      needsChoosing && chooser,
    ),
    !isOnItsPage &&
      facts([
        ["Project", h("a", { href: to("projects", project) }, project)],
        ["Run", h("a", { href: addressOfRun(run) }, h("code", run_id))],
      ]),
    h("p.quiet", "This is the input that it would get. An approval holds for this one call."),
    shownInput,
    warnings(outlook),
    errors,
    buttons,
  );
}

/** @param {Schemas["Approvals"]} approvals */
function showCount({ items, to_resume }) {
  const count = items.length + to_resume.length;
  fill(one("#waiting"), count).hidden = count === 0;
}

/**
 * Keeps the count in the header up to date on any other page.
 * @param {AbortSignal} left
 */
export const countApprovals = (left) => watch([["approvals"]], left, showCount).then(showCount, () => {});

/** @type {import("./main.js").Page} */
export async function approvalsPage(_, left) {
  /** @type {Schemas["Approvals"]} */
  const approvals = await watch([["approvals"]], left);
  const { items, to_resume, unreadable, problems } = approvals;
  showCount(approvals);
  const reminder = (/** @type {Schemas["StoppedRun"]} */ run) =>
    notice(
      "wait",
      h("div.row", stateBadge(run.state), h("span", `${run.project}: `, worded(run.reason))),
      h("div.row", h("a.button", { href: addressOfRun(run) }, "Open the run to resume it")),
    );
  const wayOut = (/** @type {Schemas["StoppedRun"]} */ { project, run_id, state, reason }) => {
    const errors = h("div");
    return notice(
      "",
      h("div.row", stateBadge(state), h("code", run_id), closeButton({ project, run_id }, errors)),
      state === "stopped" && h("p", reason),
      errors,
    );
  };
  const advice = "A run stops here before it calls a tool that has `requires_approval` in the manifest.";
  return h(
    "div.stack",
    h("h1", "Approvals"),
    items.map(approvalCard),
    to_resume.map(reminder),
    items.length + to_resume.length + problems.length === 0 && empty("Nothing waits for a decision", advice),
    problems.map(problem),
    unreadable.map(wayOut),
  );
}
