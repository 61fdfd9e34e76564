// The changes that a model has proposed, and the way to ask for more.

import { asShown, button, dialog } from "./actions.js";
import { get, post } from "./api.js";
import { launch } from "./commands.js";
import { go, h, say, to } from "./dom.js";
import { tree } from "./files.js";
import { NONE, records } from "./history.js";
import { badge, empty, facts, field, worded } from "./widgets.js";

/** @typedef {import("./api.js").Schemas} Schemas */

/** @type {(project: string, chosen?: string) => Promise<HTMLElement>} */
export async function proposalsTab(project, chosen) {
  /** @type {Schemas["Settings"]} */
  const { author } = await get(["settings"]);
  /** @type {import("./history.js").RecordKind["offer"]} */
  const offer = (
    /** @type {Schemas["Comparison"]} */ { id, path, cause, stale, version, instruction, summary },
    errors,
  ) => {
    const decide = (/** @type {string} */ verb, /** @type {string} */ done) => async () => {
      await asShown(() => post(["projects", project, "proposals", id, verb], { version }));
      say(`${done} the proposal for ${path}.`);
      go(to("projects", project, "proposals", NONE));
    };
    const remark = stale
      ? "The file has changed since this was proposed, so it cannot be applied."
      : `${cause === "author" ? "The author's" : "An agent's"} model wrote this. Nothing changes until you apply it.`;
    return {
      title: [h("h2", path), stale && badge("bad", "Stale")],
      actions: [
        button("Reject", errors, decide("reject", "Rejected"), "bad"),
        !stale && button("Apply", errors, decide("apply", "Applied"), "primary"),
      ],
      about: [
        h("p.quiet", remark),
        facts([
          ["Your instruction", instruction || null],
          ["The model's summary", summary || null],
        ]),
      ],
    };
  };
  const label = (/** @type {Schemas["ListedProposal"]} */ { path, cause, stale }) => [
    [h("code", path), " ", stale && badge("bad", "Stale")],
    cause === "author" ? "the author" : "an agent",
  ];
  const shown = await records(project, chosen, { tab: "proposals", route: "proposals", label, offer });
  const errors = h("div");
  return h(
    "div.stack",
    author
      ? h(
          "div.row",
          button("Ask the author…", errors, () => askTheAuthor(project, author)),
        )
      : h(
          "p.quiet",
          worded("To have a model propose changes, start Studio with `--author-policy FILE -- PROGRAM ARGS…`."),
        ),
    errors,
    shown ??
      empty(
        "No proposal is waiting",
        "They come from the author, and from an agent whose tools are in the mode `propose`.",
      ),
  );
}

/**
 * @param {string} project
 * @param {string} author
 */
async function askTheAuthor(project, author) {
  const instruction = h("textarea", { rows: 4, required: true });
  const files = await tree(project, ".", (path, name) =>
    h("label.row", h("input", { type: "checkbox", value: path }), name),
  );
  const fields = [
    field("What is it to do?", instruction),
    h("p", "Sources that it may read and change:"),
    h("div.card.choices", { role: "group", "aria-label": "Sources" }, files),
    h("p.quiet", h("code", author), " is sent these with the contracts, and its provider sees them."),
  ];
  dialog("Ask the author", "Send", fields, () => {
    const sources = [...files.querySelectorAll("input")].filter((box) => box.checked).map((box) => box.value);
    return launch({ command: "author", project, instruction: instruction.value, sources });
  });
}
