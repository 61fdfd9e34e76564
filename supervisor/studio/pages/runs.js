// A project's runs, and one run's timeline.

import { button } from "./actions.js";
import { get } from "./api.js";
import { approvalCard } from "./approvals.js";
import { commandsView, launch } from "./commands.js";
import { fill, h } from "./dom.js";
import { paged, watch } from "./live.js";
import { addressOfRun, routeOf, standing, stateBadge } from "./run-state.js";
import {
  BUDGETS,
  capitalised,
  card,
  duration,
  empty,
  json,
  notice,
  problem,
  row,
  table,
  time,
  worded,
} from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/**
 * An id begins with its run's start, as in 20260102T030405678Z.
 * @param {string} id
 */
function startOf(id) {
  const at = id.replace(/^(\d{4})(\d\d)(\d\dT\d\d)(\d\d)(\d\d)(\d{3})Z.*/, "$1-$2-$3:$4:$5.$6Z");
  return at !== id && time(at);
}

/** @type {(project: string, left: AbortSignal) => Promise<HTMLElement>} */
export async function runsTab(project, left) {
  const rows = h("tbody");
  const draw = (/** @type {Schemas["Run"]} */ { run_id, profile, state, reason }) =>
    row([
      h("a", { href: addressOfRun({ project, run_id }) }, h("code", run_id)),
      [stateBadge(state), state !== "completed" && h("p.quiet.long", worded(reason))],
      profile,
      startOf(run_id),
    ]);
  const more = await paged(rows, [["projects", project, "runs"]], draw, left);
  if (!more)
    return empty(
      "This project has not been run yet",
      "Choose Prepare, and then Run. Runs that you start in a terminal appear here too.",
    );
  return h("div.stack", table(["Run", "Status", "Profile", "Started"], rows), more);
}

/** @param {Schemas["Timeline"]} timeline */
function gauges({ usage, budgets }) {
  const gauge = (/** @type {[string, string]} */ [key, unit]) => {
    const name = capitalised(unit);
    const [used, limit] = [
      /** @type {Record<string, number>} */ (usage)[key],
      /** @type {Record<string, number> | null} */ (budgets)?.[`max_${key}`],
    ];
    const show = key === "run_ms" ? duration : String;
    const bound = limit === undefined ? (budgets ? ", no limit" : ", limit unknown") : ` of ${show(limit)}`;
    const tone = limit === undefined || used < limit * 0.8 ? "" : used < limit ? "wait" : "bad";
    return h(
      "div.stack.tight",
      h("span.quiet", name),
      h("span", h("strong", show(used)), bound),
      limit !== undefined && h("div", h("meter", { class: tone, value: used, max: limit, "aria-label": name })),
    );
  };
  return h("div.card.gauges", Object.entries(BUDGETS).map(gauge));
}

/**
 * Says what has been proved of a run's record. It is green only if nobody else could have made that.
 * @param {Schemas["Timeline"]} timeline
 */
function verdictNotice({ verdict: { records, head, genuine, proof }, values }) {
  const title = genuine ? "Journal verified." : "The journal fits together, but is not proved to be genuine.";
  const ofValues = values?.purged
    ? "Its values have been purged."
    : values && `Each stored value is the one that it names (${values.values} in all).`;
  return notice(
    genuine && values ? "good" : "",
    h("p", h("strong", title), ` Its ${records} records form one chain. `, ofValues),
    proof.map((sentence) => h("p", sentence)),
    h("code.quiet", `SHA-256 ${head}`),
  );
}

/** @param {Schemas["TimelineEntry"]} entry */
function event({ text, record }) {
  const {
    outcome,
    approved,
    event: kind,
  } = /** @type {{ outcome?: object | null, approved?: boolean, event: string }} */ (record);
  const isBad = approved === false || (outcome && "error" in outcome);
  const tone = isBad
    ? "bad"
    : approved || outcome
      ? "good"
      : ["approval_requested", "run_stopped"].includes(kind)
        ? "wait"
        : "";
  const clock = h(
    "time.quiet",
    { datetime: record.at, title: record.at },
    new Date(record.at).toLocaleTimeString(undefined, { hour12: false }),
  );
  return h("li", { class: tone }, clock, h("span", text), h("span.quiet", duration(record.active_ms)));
}

/**
 * @param {string} project
 * @param {string} run_id
 * @param {AbortSignal} left
 */
export async function runTab(project, run_id, left) {
  const run = { project, run_id };
  const route = routeOf(run);
  /** @type {[Schemas["Timeline"], HTMLElement, Schemas["RunResult"] | null]} */
  const [timeline, commands, input] = await Promise.all([
    watch([route], left),
    commandsView(run, left),
    get([...route, "input"]).catch(() => null),
  ]);

  const [errors, result, events] = [h("div"), h("div"), h("ol.plain.timeline", timeline.records.map(event))];
  const showResult = async () => fill(result, card("Result", json((await get([...route, "result"])).value)));
  const extend = async () => {
    /** @type {Schemas["Timeline"]} */
    const { records, verdict } = await get(route, { from: events.childElementCount });
    events.append(...records.map(event));
    more.hidden = events.childElementCount >= verdict.records;
  };
  const more = h(
    "div",
    { hidden: timeline.records.length >= timeline.verdict.records },
    button("Show later records", errors, extend),
  );
  const actions = [
    timeline.state === "completed" && button("Show the result", errors, showResult),
    button("Verify", errors, () => launch({ command: "verify", ...run })),
    button("Replay", errors, () => launch({ command: "replay", ...run })),
  ];
  return h(
    "div.stack",
    h(
      "div.row.apart",
      h("div.row", h("h2", `Run ${run_id}`), stateBadge(timeline.state), h("span.quiet", timeline.profile)),
      h("div.row", actions),
    ),
    errors,
    !timeline.outlook && timeline.values_problem && problem(timeline.values_problem),
    standing(run, timeline),
    timeline.state !== "running" && timeline.approval && approvalCard(timeline.approval),
    result,
    card("Input", input ? json(input.value) : h("p.quiet", "It can no longer be read.")),
    gauges(timeline),
    !timeline.values_problem && verdictNotice(timeline),
    card("Timeline", events, more),
    commands,
  );
}
