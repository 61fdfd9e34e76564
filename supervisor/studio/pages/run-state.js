// What each state of a run is called, and the steps by which the operator moves a run on from it.

import { asShown, button, dialog } from "./actions.js";
import { post, postTyped } from "./api.js";
import { launch } from "./commands.js";
import { go, h, say, to } from "./dom.js";
import { badge, field, json, names, notice, problem, termsOf, worded } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */
/** @typedef {{ project: string, run_id: string }} RunName */

const RESUME = "Resume it, or close it.";
const RESTORE = "Restore it from a copy of the project. Until then, do not trust this run.";

/**
 * Each has its tone, its name and its next step.
 * @type {Record<Schemas["RunState"], [import("./widgets.js").Tone, string, string]>}
 */
const STATES = {
  running: ["wait", "Running", "This page follows it."],
  waiting: ["wait", "Waiting for approval", "Approve or reject the call."],
  approved: ["wait", "Approved, not yet resumed", "Resume it, once no other command is at work in this project."],
  declined: ["wait", "Rejected, not yet resumed", RESUME],
  settled: ["wait", "Settled, not yet resumed", RESUME],
  cancelled: ["", "Cancelled", RESUME],
  interrupted: ["wait", "Interrupted", RESUME],
  paused: ["wait", "Paused", "Close it if its model is done."],
  stopped: ["bad", "Stopped", "Mend the cause and resume it, or close it."],
  completed: ["good", "Completed", ""],
  admitted: ["", "Admitted, nothing ran", ""],
  rejected: ["", "Rejected", "To try again, start another run."],
  closed: ["", "Closed", "To try again, start another run."],
  failed: ["bad", "Failed", "A tool's own messages are never kept. Mend the cause, prepare, and start another run."],
  damaged: ["bad", "Record damaged", RESTORE],
  missing: ["bad", "Journal missing", RESTORE],
  unread: ["", "Open it to see", ""],
};

/** @param {Schemas["RunState"]} state */
export const stateBadge = (state) => badge(STATES[state][0], STATES[state][1]);

/** @param {RunName} run */
export const addressOfRun = ({ project, run_id }) => to("projects", project, "runs", run_id);

/** @param {RunName} run */
export const routeOf = ({ project, run_id }) => ["projects", project, "runs", run_id];

/**
 * Resumes a run after a decision. If that is not possible now, the run's page says what is left to do.
 * @param {RunName} run
 * @param {Schemas["Decided"]} decided
 * @param {Schemas["Outlook"] | null} outlook
 */
export async function goOn(run, { head }, outlook) {
  if (!outlook || outlook.blocked || outlook.driven_from_outside) return go(addressOfRun(run));
  await launch({ command: "run", ...run, version: head, edited: outlook.edited }).catch((error) => {
    say(`That is recorded, but the run was not resumed: ${error.message}.`);
    go(addressOfRun(run));
  });
}

/**
 * Says what stands in the way of a resume, or would be different in one.
 * @param {Schemas["Outlook"] | null} outlook
 */
export function warnings(outlook) {
  if (outlook?.blocked) {
    return problem({ ...outlook.blocked, message: `this run cannot go on: ${outlook.blocked.message}` });
  }
  if (outlook?.edited.length) {
    const lead = h("strong", "Code has been edited since this run began.");
    return notice(
      "wait",
      h("p", lead, " Its profile has no lock, so it would run these files as they are now:"),
      names(outlook.edited),
      h("p.quiet", "History has the diff of each edit that was made in Studio or by an agent."),
    );
  }
  return (
    outlook?.driven_from_outside && notice("", "Another program drives this run, and only that one can resume it.")
  );
}

/**
 * A button that makes the run go on. If that would run edited code, it asks first.
 * @param {string} label
 * @param {Schemas["Outlook"] | null} outlook
 * @param {HTMLElement} errors
 * @param {() => unknown} work
 * @param {"primary" | "bad"} kind
 */
export function onwardButton(label, outlook, errors, work, kind = "primary") {
  if (outlook?.blocked) return null;
  const ask = () => dialog("Go on with the edited code?", "Use the edited code", [warnings(outlook)], work);
  return button(label, errors, outlook?.edited.length ? ask : work, kind);
}

/** @type {(run: RunName, errors: HTMLElement, version?: string) => HTMLElement} */
export function closeButton(run, errors, version) {
  const close = async () => {
    /** @type {Schemas["Decided"]} */
    const { head } = await asShown(() => post([...routeOf(run), "close"], { version }));
    go(head ? addressOfRun(run) : location.hash);
  };
  const text = h(
    "p",
    "It makes no further call, and can never be resumed. Its journal stays, and so does what it has done.",
    !version && " A journal that is damaged or missing cannot record this, so restoring one would open the run again.",
  );
  return button("Close the run…", errors, () => dialog("Close this run?", "Close the run", [text], close), "bad");
}

/**
 * @param {RunName} run
 * @param {Schemas["Timeline"]} timeline
 * @param {Schemas["UnsettledCall"]} call
 */
function unsettledCard(run, { outlook, to_settle, verdict }, { call_id, ref, input }) {
  const [errors, route, body] = [h("div"), [...routeOf(run), "resolve"], { call_id, version: verdict.head }];
  const isLast = to_settle.length === 1;
  const settle = async (/** @type {() => Promise<Schemas["Decided"]>} */ send) =>
    goOn(run, await asShown(send), isLast ? outlook : null);
  const askForTheResult = () => {
    const result = h("textarea.code", { rows: 4, required: true, spellcheck: "false" });
    const fields = [
      h("p", "The run goes on as if the tool had returned this."),
      field("Result, as JSON", result),
      warnings(outlook),
    ];
    dialog(`Record ${call_id} as done`, "Record", fields, () =>
      settle(() => postTyped(route, body, ["done", result.value, "result"])),
    );
  };
  const retry = () => settle(() => post(route, { ...body, retry: true }));
  return h(
    "section.card.stack.wait",
    h("h2", h("code", ref), " was cut short"),
    h(
      "p",
      "It may have had its effect. Find out, and then choose. A retry has the same call id, ",
      h("code", call_id),
      ".",
    ),
    input === null ? h("p.quiet", "Its input is no longer known.") : json(input),
    errors,
    h(
      "div.row",
      outlook && onwardButton("Retry the call", outlook, errors, retry),
      button("Record it as done…", errors, askForTheResult),
    ),
  );
}

/**
 * The top of a run's page: its state, the reason for that, and its next step.
 * @param {RunName} run
 * @param {Schemas["Timeline"]} timeline
 */
export function standing(run, timeline) {
  const { state, reason, outlook, command, to_settle, verdict } = timeline;
  const [errors, [tone, , usualStep]] = [h("div"), STATES[state]];
  const step = outlook?.blocked
    ? ""
    : to_settle.length && outlook
      ? "Settle that call below, to resume the run."
      : usualStep;
  const resume = () => launch({ command: "run", ...run, version: verdict.head, edited: outlook?.edited });
  const isResumable =
    outlook && !outlook.driven_from_outside && !to_settle.length && !["waiting", "paused"].includes(state);
  const steps = [
    command !== null && h("a.button", { href: to("projects", run.project, "commands", command) }, "Output and Cancel"),
    isResumable && onwardButton("Resume", outlook, errors, resume),
    outlook && closeButton(run, errors, verdict.head),
  ];
  return [
    notice(
      tone,
      h("div.row.apart", h("p", h("strong", worded(reason)), ` ${step}`), h("div.row", steps)),
      termsOf(reason),
    ),
    errors,
    !timeline.approval && warnings(outlook),
    ...to_settle.map((call) => unsettledCard(run, timeline, call)),
  ];
}
