// What each binding of a project may read, write, run and reach.

import { get } from "./api.js";
import { h } from "./dom.js";
import { BUDGETS, badge, duration, names, notice, problem, row, table, termsOf, worded } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

const MAX_NAMED = 200;

/** @type {(title: string, items: string[]) => HTMLElement} */
const some = (title, items) =>
  h(
    "div",
    h("span.quiet", title),
    names(items.slice(0, MAX_NAMED)),
    items.length > MAX_NAMED && `and ${items.length - MAX_NAMED} more`,
  );

/** @param {Schemas["Change"][]} changes */
const changed = (changes) => changes.map(({ change, path }) => `${change} ${path}`);

/** @param {Schemas["KeyChange"]} change */
function keyChange({ key, before, after }) {
  const side = (/** @type {string | null} */ json) => (json === null ? "not set" : h("code", json));
  return h("li", h("code", key), " was ", side(before), ", and is now ", side(after));
}

/**
 * Says how a binding differs from its prepared state. "Unchanged" needs both its rights and its code to be known.
 * @param {Schemas["BindingRights"]} binding
 * @param {Schemas["Rights"]} rights
 */
function sincePrepared({ problem, changes, drift }, rights) {
  const prepared = rights.profiles.filter((profile) => profile.prepared);
  const found = [
    problem && badge("bad", "Refused"),
    Boolean(changes?.length) && badge("bad", "Rights changed"),
    drift.length > 0 && [badge("wait", "Code changed"), names(changed(drift.slice(0, MAX_NAMED)))],
    prepared.length > 0 && !changes && badge("wait", "Rights may have changed"),
  ].filter(Boolean);
  if (found.length) return found;
  if (!prepared.length) return badge("", "Not prepared");
  if (!rights.drift) return badge("", "Unknown");
  return prepared.some((profile) => profile.locked) ? badge("good", "Unchanged") : badge("", "Same rights, no lock");
}

/** @type {(binding: Schemas["BindingRights"], all: Schemas["Rights"]) => HTMLElement[]} */
function bindingRows(binding, all) {
  const [program] = binding.programs;
  const secrets = Object.entries(binding.secrets).map(([name, hosts]) =>
    h("li", h("code", name), hosts.length ? ` to ${hosts.join(", ")}` : [" ", badge("bad", "In clear")]),
  );
  const rights = [
    [names(binding.read_paths, "no data"), binding.deny_paths.length > 0 && some("except", binding.deny_paths)],
    [names(binding.write_paths), binding.protect_paths.length > 0 && some("except", binding.protect_paths)],
    [
      program && h("code.long", program.split("/").at(-1)),
      h("div", binding.child_processes ? badge("wait", "Child processes") : h("span.quiet", "no children")),
    ],
    [
      binding.whole_network
        ? badge("bad", "Whole network")
        : names([...binding.network_hosts, ...binding.local_sockets]),
      h("ul.plain", secrets),
    ],
  ];
  const main = row([
    [
      h("div.long", h("strong", binding.ref)),
      h("div.long.quiet", h("code", binding.handler)),
      binding.requires_approval && badge("wait", "Needs approval"),
      binding.expose.length > 0 &&
        some(
          "Exposes to the entry",
          binding.expose.map((pointer) => pointer || "everything"),
        ),
    ],
    ...(binding.confined ? rights : rights.map(() => badge("bad", "Anything"))),
    sincePrepared(binding, all),
  ]);
  const lists = [
    some("Code", binding.code_paths),
    some("Executables", binding.programs),
    some("Runtime", binding.runtime_paths),
  ];
  const files = h(
    "details",
    h("summary", "The files that it needs to run, and can also read"),
    h("div.columns", lists),
  );
  const changes = binding.changes?.length ? notice("wait", h("ul.plain", binding.changes.map(keyChange))) : null;
  return [
    main,
    h("tr.continued", h("td", { colspan: 6 }, changes, binding.problem ? problem(binding.problem) : files)),
  ];
}

/** @type {(project: string) => Promise<Schemas["Rights"]>} */
export const loadRights = (project) => get(["projects", project, "rights"]);

/** @param {Schemas["Rights"]} rights */
export function rightsView(rights) {
  const { drift, profiles, bindings, notes } = rights;
  const isNew = !profiles.some((profile) => profile.prepared);
  const hasLock = profiles.some((profile) => profile.locked && profile.prepared);

  let summary;
  if (!drift) {
    const isShownBelow = bindings.some((binding) => binding.problem);
    summary =
      isShownBelow || !rights.problem
        ? notice("bad", "This project cannot be prepared or run. The reasons are below.")
        : problem(rights.problem);
  } else if (isNew) {
    summary = notice(
      "wait",
      "This project has not been prepared. Review what it may do, then choose Prepare to lock it.",
    );
  } else if (drift.length) {
    const advice =
      "The project has drifted since it was prepared. The table shows it as it is now: review it, then prepare again.";
    // Prepare would also rewrite the lock and the plans, but nobody has changed those.
    const edited = drift.filter(({ path }) => !path.startsWith(".touba/") && path !== "touba.lock.json");
    summary = notice("wait", some(advice, changed(edited.length ? edited : drift)));
  } else {
    summary = notice(
      "good",
      hasLock ? "The project is as it was prepared and locked." : "The project is prepared. No profile locks its code.",
    );
  }
  const listed = table(
    ["Binding", "Reads", "Writes", "Runs", "Reaches", "Since Prepare"],
    h(
      "tbody",
      bindings.map((binding) => bindingRows(binding, rights)),
    ),
  );
  listed.classList.add("rights");
  const limits = /** @type {Record<string, number | undefined>} */ (rights.budgets);
  const budgets = Object.entries(BUDGETS).flatMap(([key, unit]) => {
    const limit = limits[`max_${key}`];
    return limit === undefined ? [] : `${key === "run_ms" ? `${duration(limit)} of` : limit} ${unit}`;
  });
  return h(
    "div.stack",
    summary,
    notes.map((note) => notice("wait", h("p", worded(note)))),
    termsOf("binding entry"),
    listed,
    rights.removed_bindings.length > 0 && notice("wait", some("Removed since Prepare:", rights.removed_bindings)),
    h("p.quiet", budgets.length ? `A run may use ${budgets.join(", ")}.` : "A run has no budget."),
  );
}
