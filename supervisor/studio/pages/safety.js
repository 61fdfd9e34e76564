// What Studio does not guarantee, and how to run it more safely. docs/studio-safety.md says the same at length.

import { h } from "./dom.js";
import { card, worded } from "./widgets.js";

const NOT_GUARANTEED = [
  [
    "A provider sees what it is sent.",
    "The author's provider gets your instruction and the sources that you choose. A host that a tool may reach gets whatever that tool can read.",
  ],
  [
    "A signature is not truth.",
    "A journal that is signed with Studio's key, or that Studio saw written, shows what was recorded. It does not show that a tool was right. Of any other, such as one in a copied project, verifying shows only that its records fit together: anybody could have written it.",
  ],
  [
    "A proposal is a model's text.",
    "A source can steer the model. Read each diff, and the Rights page after a change to the manifest.",
  ],
  ["A secret can be used without being seen.", "A tool can do at its host whatever the key allows."],
  [
    "The token is the operator.",
    "Whoever has it, or has your account, can edit, run and approve. There are no roles, and no tenants.",
  ],
  [
    "Only the secrets that Studio knows are masked.",
    "Any other key in a project's file shows in the editor, and can show in a gate's stored output.",
  ],
];

const HARDENING = [
  ["Use a dedicated account", "that owns nothing else, and never root."],
  ["Give narrow keys,", "with a spending limit, each tied to its host by `--secret NAME@HOST`."],
  [
    "Back up the data directory,",
    "along with `~/.local/state/touba`, which has the history, and any registered project.",
  ],
  ["Sign journals,", "with a `--signing-key` that lies outside every project."],
  ["Reach it from afar only through SSH,", "as with `ssh -L 8765:127.0.0.1:8765`. Never put it behind a public proxy."],
];

/** @param {string[][]} items */
const points = (items) =>
  h(
    "ul",
    items.map(([lead, rest]) => h("li", h("strong", lead), " ", worded(rest))),
  );

export const safetyPage = async () =>
  h(
    "div.stack.prose",
    h("h1", "Safety"),
    card("What Studio does not guarantee", points(NOT_GUARANTEED)),
    card("Recommended hardening", points(HARDENING)),
  );
