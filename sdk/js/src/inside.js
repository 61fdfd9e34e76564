// The handler behind a function that was confined by its text. It runs only in the sandbox.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { text, bindings, absent, place } = JSON.parse(process.env.TOUBA_FUNCTION ?? "");
const require = createRequire(place?.file ?? import.meta.url);

/** What the text may name beside the globals. `__name` is a helper that tsx and esbuild put into it. */
const variables = new Map(Object.entries({ require, __name: (/** @type {any} */ value) => value }));
for (const { name, specifier, member, isRequired } of bindings) {
  const module = isRequired ? require(specifier) : await import(specifier.startsWith("/") ? pathToFileURL(specifier).href : specifier);
  variables.set(name, member ? module[member] : module);
}

/**
 * Evaluates the text at its own line and column of its own file.
 * @param {string} before
 * @param {string} after
 */
function evaluate(before, after) {
  const blanks = place ? "\n".repeat(place.lines) + " ".repeat(place.columns) : "";
  const origin = place ? `\n//# sourceURL=${pathToFileURL(place.file)}` : "";
  // The file's other variables are declared and never set, so that none is taken for a global of its name.
  const body = `{ return (${before}${blanks}${text}\n${after}); ${absent.length ? `let ${absent};` : ""} }`;
  return (0, eval)(`"use strict"; (${[...variables.keys()]}) => ${body}${origin}`)(...variables.values());
}

function load() {
  try {
    return evaluate("", "");
  } catch {
    // It is a method, such as `execute(input) { … }`, which is no expression by itself.
    return Object.values(evaluate("{", "}"))[0];
  }
}

export const handle = load();
