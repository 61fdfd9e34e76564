// The parts that several pages have.

import { UNSEEN, h } from "./dom.js";

/** @typedef {import("./api.js").Schemas} Schemas */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "wait" | "bad" | ""} Tone */

/**
 * Touba's messages mark code with backticks.
 * @param {string} text
 */
export const worded = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** @type {(tone: Tone, text: Child) => HTMLElement} */
export const badge = (tone, text) => h("span.badge", { class: tone }, text);

/** @type {(tone: Tone, ...content: Child[]) => HTMLElement} */
export const notice = (tone, ...content) => h("div.notice.stack.tight", { class: tone }, ...content);

/** @type {(title: string, advice: string) => HTMLElement} */
export const empty = (title, advice) => h("div.empty.stack.tight", h("h2", title), h("p.quiet", worded(advice)));

/** @type {(title: Child, ...content: Child[]) => HTMLElement} */
export const card = (title, ...content) => h("section.card.stack", h("h2", title), ...content);

/** @type {(name: string, control: HTMLElement) => HTMLElement} */
export const field = (name, control) => h("label", name, control);

/** @type {(rows: [string, Child][]) => HTMLElement} */
export const facts = (rows) =>
  h(
    "dl",
    rows.map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );

/** @type {(items: string[], otherwise?: string) => HTMLElement} */
export const names = (items, otherwise = "nothing") =>
  items.length
    ? h(
        "ul.plain",
        items.map((item) => h("li", h("code", item))),
      )
    : h("span.quiet", otherwise);

/** @param {string} at */
export function time(at) {
  const text = new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return h("time", { datetime: at, title: at }, text);
}

/** @param {number} ms */
export const duration = (ms) =>
  ms < 1000 ? `${ms} ms` : ms < 120_000 ? `${+(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;

/** Touba's own terms, for an operator who has not read the manual. */
const TERMS = {
  binding: "A binding is a tool, an agent or a model's client that a run can call, with the rights that it gets.",
  entry: "The entry is the function that drives a run. It has no rights, and can only call the project's bindings.",
};

/**
 * Explains the terms that a text uses.
 * @param {string} text
 */
export function termsOf(text) {
  const used = Object.entries(TERMS).filter(([term]) => new RegExp(`\\b${term}s?\\b`).test(text));
  return used.length > 0 && h("p.quiet", used.map(([, meaning]) => meaning).join(" "));
}

/** @type {Record<keyof Schemas["Usage"], string>} */
export const BUDGETS = {
  run_ms: "active time",
  steps: "calls of any kind",
  tool_calls: "tool calls",
  agent_invocations: "agent calls",
  provider_calls: "model calls",
};

/** @param {string} text */
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** @param {Schemas["Problem"]} problem */
export function problem({ code, message, hint }) {
  const sentence = message.replace(/^(the|this|that|there|a|an|no|it|cannot|another) /, capitalised);
  const element = notice(
    "bad",
    h("p", h("strong", worded(sentence))),
    h("p", worded(hint)),
    termsOf(`${message} ${hint}`),
    h("code.quiet", code),
  );
  element.role = "alert";
  return element;
}

/** @param {Child[]} cells */
export const row = (cells) =>
  h(
    "tr",
    cells.map((cell) => h("td", cell)),
  );

/** @type {(headings: string[], body: HTMLElement) => HTMLElement} */
export function table(headings, body) {
  const head = h(
    "tr",
    headings.map((text) => h("th", { scope: "col" }, text)),
  );
  const element = h("div.card.table", h("table", h("thead", head), body));
  // On a narrow screen, the style sheet puts each heading in front of its cells.
  for (const [index, text] of headings.entries()) element.style.setProperty(`--heading-${index + 1}`, `"${text}"`);
  return element;
}

/** @param {string} text */
export function diff(text) {
  /** @type {Record<string, string>} */
  const tones = { "+": "good", "-": "bad", " ": "" };
  let isInAHunk = false;
  const draw = (/** @type {string} */ line) => {
    isInAHunk = line.startsWith("@@") || (isInAHunk && /^[-+ \\]/.test(line));
    return h("span", { class: (isInAHunk ? tones[line[0]] : undefined) ?? "quiet" }, line);
  };
  return h("pre.diff", text.replace(/\n$/, "").split("\n").map(draw));
}

/** What has no shape, or passes for a space. */
const DECEPTIVE = /(?! )[\p{Zs}\p{Cs}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/**
 * Spells a JSON string with its letters as letters, however it was written, and with escapes only for what could deceive.
 * @param {string} token
 */
function respelt(token) {
  const escape = (/** @type {string} */ text) =>
    UNSEEN.test(text) ? text : text.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
  try {
    return JSON.stringify(JSON.parse(token)).replace(DECEPTIVE, escape);
  } catch {
    // The mark for a secret may stand in the middle of an escape.
    return token;
  }
}

/**
 * Indents JSON without reading it, so that every number and key is shown as the handler gets it.
 * @param {string} text
 */
export function json(text) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  const indented = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + line());
    if (token === "}" || token === "]") return (depth--, line() + token);
    if (token.startsWith('"')) return respelt(token);
    return token === "," ? `,${line()}` : token === ":" ? ": " : token.trim();
  });
  return h("pre", { tabindex: 0 }, indented);
}
