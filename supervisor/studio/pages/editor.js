// The editor, and the texts that have not been saved.

import { asShown, button, dialog } from "./actions.js";
import { get, hasCode, post, put, remove } from "./api.js";
import { UNSEEN, fill, go, h, say, to } from "./dom.js";
import { badge, diff, names, notice, problem } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/** A browser's text area turns each carriage return into a line feed. One of these stands for it meanwhile. */
const RETURN_SIGNS = ["␍", "⏎", "↵", "\u{f000d}"];

/**
 * Text that has not been saved, by its page's address, with the version that it is based on. It outlasts the page.
 * @type {Map<string, { project: string, path: string, content: string, version: string | null }>}
 */
const drafts = new Map();
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

/** @param {string} project */
export const unsavedPaths = (project) =>
  [...drafts.values()].filter((draft) => draft.project === project).map(({ path }) => path);

/** @type {(project: string, consequence: string) => HTMLElement | false} */
export const unsavedNotice = (project, consequence) =>
  unsavedPaths(project).length > 0 &&
  notice("wait", `You have unsaved text, which ${consequence}:`, names(unsavedPaths(project)));

/** @param {string} project */
export function forgetDrafts(project) {
  for (const path of unsavedPaths(project)) drafts.delete(to("projects", project, "files", path));
}

/**
 * @param {string} project
 * @param {string} path
 */
export async function editor(project, path) {
  const [route, address] = [["projects", project, "file"], to("projects", project, "files", path)];
  const [errors, conflict, unsaved] = [h("div"), h("div"), badge("wait", "Unsaved")];
  const draft = drafts.get(address);
  /** @type {Schemas["Document"] | null} */
  const opened = await get(route, { path }).catch((error) => {
    // Whatever has become of the file, the operator's own text stays within reach.
    if (!draft) throw error;
    fill(errors, problem(error.problem));
    return null;
  });
  let version = draft ? draft.version : (opened?.version ?? null);
  let saved = opened?.content ?? null;
  // A save goes to the file that is named above the text, even if a link to it leads elsewhere by then.
  const shownPath = opened?.path ?? path;
  const isWritable = opened?.writable ?? true;
  const text = h("textarea.code.editor", { "aria-label": path, spellcheck: "false", readonly: !isWritable });
  const first = draft?.content ?? saved ?? "";
  const returnSign = first.includes("\r") && RETURN_SIGNS.find((sign) => !first.includes(sign));
  text.value = returnSign ? first.replaceAll("\r", returnSign) : first;
  const content = () => (returnSign ? text.value.replaceAll(returnSign, "\r") : text.value);

  const noteEdit = () => {
    unsaved.hidden = content() === saved;
    if (unsaved.hidden) drafts.delete(address);
    else drafts.set(address, { project, path, content: content(), version });
  };
  const confirmDiscarding = () =>
    dialog(
      "Discard your text?",
      "Discard",
      [h("p", "It has not been saved anywhere, so it cannot be brought back.")],
      () => {
        drafts.delete(address);
        go(address);
      },
    );
  const showConflict = async () => {
    /** @type {Schemas["DraftDiff"]} */
    const theirs = await post([...route, "diff"], { path: shownPath, content: content() });
    const replace = () => {
      version = theirs.version;
      return store();
    };
    const choices = h(
      "div.row",
      button("Replace it with mine", errors, replace),
      button("Discard mine…", errors, confirmDiscarding, "bad"),
    );
    const lead = "Your text is still in the editor. Saving it would make these changes to the file as it is now.";
    fill(conflict, notice("wait", lead, theirs.diff ? diff(theirs.diff) : h("p", "There would be none."), choices));
  };
  /** @type {() => Promise<void>} */
  const store = async () => {
    const sent = content();
    try {
      ({ version } = await put(route, { path: shownPath, content: sent, version }));
    } catch (error) {
      if (hasCode(error, "FileChanged", "FileExists")) await showConflict();
      throw error;
    }
    saved = sent;
    fill(conflict);
    noteEdit();
    say(`Saved ${path}.`);
  };
  const save = button("Save", errors, store, "primary");
  const confirmRemoval = () => {
    const loss = drafts.has(address) && notice("wait", "Your unsaved text would be lost.");
    dialog(
      "Remove this file?",
      "Remove",
      [h("p", "History can bring back ", h("code", path), " as it was last saved."), loss],
      async () => {
        await asShown(() => remove(route, { path: shownPath, version }));
        drafts.delete(address);
        go(to("projects", project, "files"));
      },
    );
  };

  text.addEventListener("input", noteEdit);
  text.addEventListener("keydown", (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (isWritable && !event.repeat) save.click();
  });
  noteEdit();
  const removal = opened
    ? !opened.link && button("Remove…", errors, confirmRemoval, "bad")
    : button("Discard…", errors, confirmDiscarding, "bad");
  return h(
    "div.stack",
    h(
      "div.row.apart",
      h("div.row", h("h2", shownPath), unsaved, !isWritable && badge("", "Read-only")),
      isWritable && h("div.row", removal, save),
    ),
    opened?.link &&
      notice(
        "",
        h("p", h("code", path), " is a link to this file, so a save changes ", h("code", shownPath), "."),
        h("p", "Studio removes no link, because its history cannot keep one. Use ", h("code", "rm"), " for that."),
      ),
    errors,
    conflict,
    returnSign && notice("", `${returnSign} stands for a carriage return, and is saved as one.`),
    UNSEEN.test(first) &&
      notice(
        "wait",
        h("details", h("summary", "This file has characters that an editor hides. Show them."), h("pre", first)),
      ),
    text,
  );
}
