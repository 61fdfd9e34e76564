// What has been done to a project's files, and the ways back. The list beside a diff serves the proposals too.

import { asShown, button, dialog, failure } from "./actions.js";
import { get, hasCode, post } from "./api.js";
import { go, h, say, to } from "./dom.js";
import { paged } from "./live.js";
import { badge, diff, empty, notice, problem, time } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */
/** @typedef {import("./dom.js").Child} Child */

/** Stands for a record's id in the address that a decision leads to. No record is open there, and so no button. */
export const NONE = "none";

/**
 * @typedef {object} RecordKind
 * @property {string} tab
 * @property {string} route
 * @property {(item: any) => Child[]} label What the list says of a record.
 * @property {(record: any, errors: HTMLElement) => { title: Child, actions: Child, about: Child }} offer
 */

/**
 * A list of records, beside the one that is chosen: by default the newest. Null if there is none.
 * @param {string} project
 * @param {string | undefined} chosen
 * @param {RecordKind} kind
 */
export async function records(project, chosen, { tab, route, label, offer }) {
  const list = h("ul.plain");
  const more = await paged(list, [["projects", project, route]], (/** @type {{ id: string, at: string }} */ item) => {
    chosen ??= item.id;
    const [name, remark] = label(item);
    const link = { href: to("projects", project, tab, item.id), "aria-current": item.id === chosen && "page" };
    return h("li", h("a", link, name, h("div.quiet", remark, " · ", time(item.at))));
  });
  if (!more || !chosen) return null;
  // So that drawing the page again shows this record, and not whichever is the newest by then.
  if (to("projects", project, tab).startsWith(location.hash))
    history.replaceState(null, "", to("projects", project, tab, chosen));
  const choices = h("div.stack", h("div.card.choices", list), more);
  if (chosen === NONE)
    return h("div.beside", choices, empty("Choose the next from the list", "Its diff is shown here."));
  const detail = (/** @type {{ diff: string }} */ record) => {
    const errors = h("div");
    const { title, actions, about } = offer(record, errors);
    return h(
      "div.stack",
      h("div.row.apart", h("div.row", title), h("div.row", actions)),
      errors,
      about,
      record.diff ? diff(record.diff) : notice("", "There is no difference to show."),
    );
  };
  return h("div.beside", choices, await get(["projects", project, route, chosen]).then(detail, failure));
}

/** @param {string} title */
const shortened = (title) => (title.length > 200 ? `${title.slice(0, 200)}…` : title);

/** @type {(project: string, chosen?: string) => Promise<HTMLElement>} */
export async function historyTab(project, chosen) {
  /** @type {RecordKind["offer"]} */
  const offer = (/** @type {Schemas["ChangeWithDiff"]} */ { id, at, title, summary, undone, notes }, errors) => {
    const send = async (/** @type {boolean} */ force) => {
      /** @type {Schemas["Undid"]} */
      const { undid, left, notes } = await asShown(() =>
        post(["projects", project, "changes", id, "undo"], { version: at, force }),
      );
      say(
        undid.includes(id)
          ? `Undid change ${id}.`
          : "An undo that was cut short has been finished. Undo this one again.",
      );
      go(to("projects", project, "history", NONE));
      const remarks = left.map(({ path, reason }) => h("li", h("code", path), `: ${reason}`));
      const body = [h("ul.plain", remarks), ...notes.map((note) => h("p", note))];
      if (left.length || notes.length)
        dialog(left.length ? "These were not put back" : "About this undo", "Close", body, () => {});
    };
    const undo = () =>
      send(false).catch((error) => {
        if (!hasCode(error, "WorkspaceUndoConflict")) throw error;
        dialog("Overwrite what has changed since?", "Overwrite", [problem(error.problem)], () => send(true));
      });
    return {
      title: [h("h2", `Change ${id}: `, h("code", shortened(title))), undone && badge("", "Undone")],
      actions: !undone && button("Undo", errors, undo, "primary"),
      about: [
        h("p.quiet", `This is what it did, from old to new: ${summary}.`),
        ...notes.map((note) => notice("", note)),
      ],
    };
  };
  const label = (/** @type {Schemas["RecordedChange"]} */ { title, summary }) => [h("code", shortened(title)), summary];
  const shown = await records(project, chosen, { tab: "history", route: "changes", label, offer });
  return (
    shown ??
    empty(
      "No change is recorded",
      "Saves, applied proposals, and an agent's edits and commands appear here. Older edits may be under Versions.",
    )
  );
}

/** @type {(project: string, chosen?: string) => Promise<HTMLElement>} */
export async function versionsTab(project, chosen) {
  /** @type {RecordKind["offer"]} */
  const offer = (/** @type {Schemas["Comparison"]} */ { id, path, cause, before, version }, errors) => {
    const restore = async () => {
      await asShown(() => post(["projects", project, "history", id, "restore"], { version }));
      say(`Restored ${path}.`);
      go(to("projects", project, "versions", NONE));
    };
    const remark = before
      ? `Restoring the version from before this ${cause} would make these changes.`
      : `There was no such file before this ${cause}, so restoring removes it.`;
    return {
      title: h("h2", path),
      actions: button("Restore", errors, restore, "primary"),
      about: h("p.quiet", remark),
    };
  };
  const label = (/** @type {Schemas["FileRecord"]} */ { path, cause }) => [h("code", path), cause];
  const shown = await records(project, chosen, { tab: "versions", route: "history", label, offer });
  return (
    shown ??
    empty(
      "No file has been changed yet",
      "Each save, applied proposal and agent's edit keeps the previous version here.",
    )
  );
}
