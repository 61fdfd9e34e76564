// The stored commands: their list, and one with its output as it comes.

import { asShown, button } from "./actions.js";
import { post, start } from "./api.js";
import { fill, go, h, to } from "./dom.js";
import { paged, watch } from "./live.js";
import { badge, duration, empty, facts, notice, problem, row, table, time } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/** @type {Record<Schemas["CommandStatus"], [import("./widgets.js").Tone, string]>} */
const STATUSES = {
  running: ["wait", "Running"],
  succeeded: ["good", "Succeeded"],
  pending_approval: ["wait", "Stopped for approval"],
  refused: ["bad", "Refused"],
  failed: ["bad", "Failed"],
  cancelled: ["", "Cancelled"],
  interrupted: ["bad", "Interrupted"],
};

/** @param {Schemas["Command"]} command */
const errorOf = ({ metadata }) => /** @type {Schemas["Problem"] | undefined} */ (metadata.error);

/** @param {Schemas["Command"]} command */
const isRejection = (command) => errorOf(command)?.code === "ApprovalRejected";

/** @param {Schemas["Command"]} command */
const status = (command) => (isRejection(command) ? badge("", "Rejected") : badge(...STATUSES[command.status]));

/**
 * Runs that were started here and now. When one stops, its page gives way to its timeline.
 * @type {Set<number>}
 */
const launched = new Set();

/** @param {Schemas["Command"]} command */
const addressOf = ({ id, project }) => (project ? to("projects", project, "commands", id) : to("commands", id));

/** @type {(...order: Parameters<typeof start>) => Promise<void>} */
export async function launch(order, input) {
  const command = await (order.version ? asShown(() => start(order, input)) : start(order, input));
  if (order.command === "run") launched.add(command.id);
  go(addressOf(command));
}

/** @param {Schemas["Command"]} command */
const titleOf = ({ id, command, metadata }) => `${metadata.resumed ? "resume" : command} #${id}`;

/** @param {Schemas["Command"]} command */
const runLink = ({ project, run_id }) =>
  project && run_id && h("a", { href: to("projects", project, "runs", run_id) }, h("code", run_id));

/** @type {(filter: { project?: string, run_id?: string }, left: AbortSignal) => Promise<HTMLElement>} */
export async function commandsView(filter, left) {
  const rows = h("tbody");
  const more = await paged(
    rows,
    [["commands"], filter],
    (/** @type {Schemas["Command"]} */ command) =>
      row([
        h("a", { href: addressOf(command) }, titleOf(command)),
        status(command),
        ...(filter.project ? [] : [command.project]),
        ...(filter.run_id ? [] : [runLink(command)]),
        time(command.started_at),
        command.duration_ms !== null && duration(command.duration_ms),
      ]),
    left,
  );
  if (!more)
    return filter.run_id
      ? h("div")
      : empty("No command has been run yet", "Prepare or run a project. Each command is kept here, with its output.");
  const headings = [
    "Command",
    "Status",
    ...(filter.project ? [] : ["Project"]),
    ...(filter.run_id ? [] : ["Run"]),
    "Started",
    "Took",
  ];
  return h("div.stack", table(headings, rows), more);
}

/** @type {import("./main.js").Page} */
export const commandsPage = async ([id], left) =>
  h("div.stack", h("h1", "Commands"), await (id ? commandView(id, left) : commandsView({}, left)));

/** @param {Schemas["CommandOutput"]} ended */
function aftermath(ended) {
  const [{ project, command, status, run_id, metadata }, error] = [ended, errorOf(ended)];
  const next = (/** @type {string} */ text, /** @type {string[]} */ ...parts) =>
    h("div.row", h("a.button.primary", { href: to("projects", project ?? "", ...parts) }, text));
  return [
    error && !isRejection(ended) && problem(error),
    status === "interrupted" &&
      notice("bad", "Studio stopped while this was running. The output is what it had stored by then."),
    run_id && status !== "running" && next("Open the run", "runs", run_id),
    command === "prepare" && status === "succeeded" && next("Review the rights", "rights"),
    Array.isArray(metadata.proposals) && metadata.proposals.length > 0 && next("Review the proposals", "proposals"),
  ];
}

/**
 * @param {string} id
 * @param {AbortSignal} left
 */
export async function commandView(id, left) {
  const [errors, state, details, after] = [h("div"), h("span", { role: "status" }), h("div"), h("div.stack")];
  const output = h("pre", { tabindex: 0, "aria-label": "Output" });
  const cancel = button("Cancel", errors, () => post(["commands", id, "cancel"]), "bad");
  const show = (/** @type {Schemas["CommandOutput"]} */ command) => {
    const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 4;
    fill(output, command.output || (command.status === "running" ? "…" : "It printed nothing."));
    if (isAtEnd) output.scrollTop = output.scrollHeight;
    fill(state, status(command));
    fill(after, aftermath(command));
    cancel.hidden = command.status !== "running";
    const { profile, instruction, sources } = /** @type {Partial<Schemas["Order"]>} */ (command.metadata);
    fill(
      details,
      facts([
        ["Started", time(command.started_at)],
        ["Took", command.duration_ms !== null && duration(command.duration_ms)],
        ["Profile", profile],
        ["Run", runLink(command)],
        ["Instruction", instruction],
        ["Sources", sources?.join(", ")],
      ]),
    );
    if (command.status === "running") return true;
    // The run's own page has its state and its next step. Only this one knows why a run was refused.
    if (launched.delete(command.id) && command.project && command.run_id && command.status !== "refused") {
      location.replace(to("projects", command.project, "runs", command.run_id));
    }
    return false;
  };
  /** @type {Schemas["CommandOutput"]} */
  const first = await watch([["commands", id]], left, show);
  show(first);
  return h(
    "section.card.stack",
    h("div.row.apart", h("div.row", h("h2", titleOf(first)), state), cancel),
    errors,
    details,
    output,
    after,
  );
}
