// A project's files.

import { dialog, failure } from "./actions.js";
import { get, put } from "./api.js";
import { go, h, to } from "./dom.js";
import { editor, unsavedPaths } from "./editor.js";
import { badge, empty, field } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/**
 * A directory, whose own directories are read when they are opened.
 * @param {string} project
 * @param {string} path
 * @param {(path: string, name: string) => HTMLElement} drawFile
 * @param {string} [chosen] The directories above this file are open.
 * @returns {Promise<HTMLElement>}
 */
export async function tree(project, path, drawFile, chosen) {
  /** @type {Schemas["Listing"]} */
  const { items: entries, truncated } = await get(["projects", project, "files"], { path });
  const items = entries.map(async (entry) => {
    const name = entry.path.split("/").at(-1) ?? "";
    if (entry.kind !== "directory") return h("li", drawFile(entry.path, name));
    const open = chosen?.startsWith(`${entry.path}/`);
    const details = h("details", { open }, h("summary", name));
    const load = async () => details.append(await tree(project, entry.path, drawFile, chosen).catch(failure));
    if (open) await load();
    else details.addEventListener("toggle", load, { once: true });
    return h("li", details);
  });
  return h("ul.plain", await Promise.all(items), truncated && h("li.quiet", "Only 2,000 entries are shown."));
}

/**
 * @param {string} project
 * @param {string} [chosen]
 */
export async function filesTab(project, chosen) {
  const link = (/** @type {string} */ path, /** @type {string} */ name) => {
    const href = to("projects", project, "files", path);
    return h(
      "a",
      { href, "aria-current": path === chosen && "page" },
      name,
      unsavedPaths(project).includes(path) && [" ", badge("wait", "Unsaved")],
    );
  };
  const [files, pane] = await Promise.all([
    tree(project, ".", link, chosen),
    chosen
      ? editor(project, chosen).catch(failure)
      : empty("Choose a file", "Each save keeps the previous version in the history."),
  ]);
  const create = h("button", { click: () => askForName(project) }, "New file…");
  // The file of a text that has not been saved may be gone, or lie in a closed directory.
  const unsaved = unsavedPaths(project).filter(
    (path) => !files.querySelector(`a[href="${to("projects", project, "files", path)}"]`),
  );
  const others =
    unsaved.length > 0 &&
    h(
      "div.card.choices",
      unsaved.map((path) => link(path, path)),
    );
  return h("div.beside", h("div.stack", h("div.card.choices", files), others, h("div", create)), pane);
}

/** @param {string} project */
function askForName(project) {
  const path = h("input", { required: true, placeholder: "tools/new_tool.py" });
  dialog("New file", "Create", [field("Path", path)], async () => {
    await put(["projects", project, "file"], { path: path.value, content: "" });
    go(to("projects", project, "files", path.value));
  });
}
