// The calls that wait for a decision.

import { get, post } from "./api.js";
import { launch } from "./commands.js";
import { go, h, to } from "./dom.js";
import { button, empty, facts, json, notice, problem, say } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/** @param {Schemas["Approval"]} approval */
export function approvalCard({ project, run_id, call_id, ref, input, digest, stale }) {
  const [errors, timeline] = [h("div"), to("projects", project, "runs", run_id)];
  const decide = (/** @type {boolean} */ approved) => async () => {
    await post(["projects", project, "runs", run_id, "decision"], { call_id, digest, approved });
    if (stale) return go(timeline);
    await launch({ command: "run", project, run_id }).catch((error) => {
      say(`The decision is recorded, but the run was not resumed: ${error.message}.`);
      go(timeline);
    });
  };
  return h(
    "section.card.stack.wait",
    h("h2", h("code", ref), " waits for your decision"),
    location.hash !== timeline &&
      facts([
        ["Project", h("a", { href: to("projects", project) }, project)],
        ["Run", h("a", { href: timeline }, h("code", run_id))],
      ]),
    h("p.quiet", "This is the input that its handler would get. An approval holds for this one call."),
    json(input),
    errors,
    stale &&
      notice(
        "wait",
        "The project has been prepared anew since this run began, so the run cannot go on. Reject the call, and start another.",
      ),
    h(
      "div.row",
      !stale && button("Approve and resume", errors, decide(true), "primary"),
      button(stale ? "Reject" : "Reject and resume", errors, decide(false), "bad"),
    ),
  );
}

export async function approvalsPage() {
  /** @type {Schemas["Approvals"]} */
  const { items, problems } = await get(["approvals"]);
  return h(
    "div.stack",
    h("h1", "Approvals"),
    items.map(approvalCard),
    !items.length &&
      empty("Nothing waits for a decision", "A run stops here before it calls a binding that has `requires_approval`."),
    problems.map(problem),
  );
}
