// Turns a function into a handler.
//
// One that another module exports is called in a new import of that module. Any other cannot be, since importing a
// script runs all of it. Its text is sent instead, with those of its file's imports that the text names.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, resolve } from "node:path";
import { fileURLToPath } from "node:url";

import { specifiersIn, withoutComments } from "./imports.js";

const INSIDE = fileURLToPath(new URL("inside.js", import.meta.url));
const IMPORT = /(?<![\w$.])import\s*(?!type\s)([\w$\s,*{}]+?)\s*from\s*["']([^"'\n]+)["']/g;
const REQUIRE = /^(?:const|let|var)\s*([\w$\s,:{}]+?)\s*=\s*require\(\s*["']([^"'\n]+)["']\s*\)\s*;?\s*$/gm;
const DECLARATION = /^(?:export\s+)?(?:const|let|var|class|(?:async\s+)?function\*?)\s+([\w$]+)/gm;
/** What stands before a function that is a variable or an export of its file. */
const AT_THE_TOP = /(?:^|\n)(?:export\s+(?:default\s+)?)?(?:(?:(?:const|let|var)\s+[\w$]+|(?:module\.)?exports(?:\.[\w$]+)?)\s*=\s*)?$/;

/**
 * @typedef {object} Handler
 * @property {string} handler What the server is to open.
 * @property {string} file The file whose imports it needs.
 * @property {string[]} [specifiers] Those of them that it needs, if not all.
 */

/**
 * One name that a file imports. `member` is absent for the whole module.
 * @typedef {{ name: string, specifier: string, member?: string, isRequired: boolean }} Binding
 */

/**
 * @param {Function} target
 * @param {Function} taker The function that the user has called with it.
 * @param {Record<string, any>} sandbox The policy's, which gets what the handler needs.
 * @returns {Handler}
 */
export function handlerFor(target, taker, sandbox) {
  const text = Function.prototype.toString.call(target);
  if (/^class\b|\[native code\]\s*\}$/.test(text)) {
    throw new TypeError("confine() takes a function that has a source, and not a class, a bound function or a built-in");
  }
  const file = fileOf(target);
  const source = file ? readFileSync(file, "utf8") : "";
  const exported = isAtTheTop(target.name, text, source) && exportedAs(target.name, withoutComments(source));
  if (file && exported && ![process.argv[1], callersFile(taker)].includes(file)) return { handler: `${file}:${exported}`, file };

  const words = new Set(withoutComments(text).match(/[\w$]+/g));
  const bindings = bindingsIn(withoutComments(source)).filter(({ name }) => words.has(name));
  for (const binding of bindings) {
    if (file && binding.specifier.startsWith(".")) binding.specifier = resolve(dirname(file), binding.specifier);
  }
  // With this, a failure's position is one in the file.
  const before = source.includes(text) ? source.slice(0, source.indexOf(text)).split("\n") : undefined;
  const place = before && { file, lines: before.length - 1, columns: before[before.length - 1].length };
  const absent = declaredIn(withoutComments(source)).filter((name) => words.has(name) && !bindings.some((binding) => binding.name === name));
  sandbox.env.TOUBA_FUNCTION = JSON.stringify({ text, bindings, absent: absent.filter((name) => name !== "require"), place });
  if (place) sandbox.code_paths = [...(sandbox.code_paths ?? []), file];
  return { handler: INSIDE, file: file ?? INSIDE, specifiers: [...bindings.map(({ specifier }) => specifier), ...specifiersIn(text)] };
}

/**
 * The file in which a function is written, which only the debugger knows.
 * @param {Function} target
 */
function fileOf(target) {
  const session = new (createRequire(import.meta.url)("node:inspector").Session)();
  // A session on the same thread answers at once.
  const ask = (/** @type {string} */ method, /** @type {object} */ params = {}) => {
    /** @type {any} */
    let answer;
    session.post(method, params, (/** @type {unknown} */ _, /** @type {unknown} */ result) => (answer = result));
    return answer;
  };
  const urls = new Map();
  session.connect();
  session.on("Debugger.scriptParsed", (/** @type {any} */ { params }) => urls.set(params.scriptId, params.url));
  Reflect.set(globalThis, Symbol.for("touba"), target);
  try {
    ask("Debugger.enable");
    const { objectId } = ask("Runtime.evaluate", { expression: 'globalThis[Symbol.for("touba")]' }).result;
    const { internalProperties } = ask("Runtime.getProperties", { objectId, ownProperties: true });
    const location = internalProperties.find((/** @type {any} */ { name }) => name === "[[FunctionLocation]]");
    return pathOf(urls.get(location?.value.value.scriptId));
  } finally {
    Reflect.deleteProperty(globalThis, Symbol.for("touba"));
    session.disconnect();
  }
}

/** @param {Function} taker */
function callersFile(taker) {
  const { prepareStackTrace } = Error;
  try {
    /** @type {any} */
    const holder = {};
    Error.prepareStackTrace = (_, frames) => frames[0]?.getFileName();
    Error.captureStackTrace(holder, taker);
    return pathOf(holder.stack);
  } finally {
    Error.prepareStackTrace = prepareStackTrace;
  }
}

/** @param {string | undefined} location */
function pathOf(location) {
  const path = location?.startsWith("file:") ? fileURLToPath(location) : location;
  return path?.startsWith("/") && existsSync(path) ? path : undefined;
}

/**
 * Whether a function is the one that its name means in its file, and not a method or an inner one of that name.
 * @param {string} name
 * @param {string} text
 * @param {string} source
 */
function isAtTheTop(name, text, source) {
  if (!/^\w+$/.test(name)) return false;
  const variable = `\\b(function|const|let|var)\\s+${name}\\b`;
  const methodOrField = `(?<![\\w$.]|function\\s+)${name}\\s*(\\([^()]*\\)\\s*(:[^{;=]+)?\\{|=[^=>])`;
  const member = `[{,]\\s*${name}\\s*:|${methodOrField}`;
  if ((withoutComments(source).match(new RegExp(`${variable}|${member}`, "g")) ?? []).length <= 1) return true;
  // One that has been compiled, as from TypeScript, cannot be found by its text.
  return source.includes(text) && AT_THE_TOP.test(withoutComments(source.slice(0, source.indexOf(text))));
}

/**
 * The variables that are declared at the top of a file.
 * @param {string} code
 */
function declaredIn(code) {
  const names = Array.from(code.matchAll(DECLARATION), ([, name]) => name);
  for (const [line] of code.matchAll(/^(?:export\s+)?(?:const|let|var)\b(?:\s*[{[][^=]*|(?:.*,\n)*.*)/gm)) {
    const isAPattern = /^[\w\s]*[{[]/.test(line);
    names.push(...(line.match(isAPattern ? /(?<=[{[,:.]\s*)[\w$]+(?=\s*[,}\]])/g : /(?<=,\s*)[\w$]+(?=\s*=[^=>])/g) ?? []));
  }
  return [...new Set(names)];
}

/**
 * The name under which a module exports its function of this name, if it does.
 * @param {string} name
 * @param {string} code
 */
function exportedAs(name, code) {
  if (!/^\w+$/.test(name)) return undefined;
  const has = (/** @type {string} */ pattern) => new RegExp(pattern).exec(code);
  if (has(`export\\s+default\\s+((async\\s+)?function\\s+)?${name}\\b|module\\.exports\\s*=\\s*${name}\\b`)) return "default";
  if (name === "default" && has("export\\s+default\\b")) return name;
  if (has(`export\\s+((async\\s+)?function|const|let|var)\\s+${name}\\b|exports\\.${name}\\s*=`)) return name;
  const listed = has(`(?:export|module\\.exports\\s*=)\\s*\\{(?:[^}]*,)?\\s*${name}(?:\\s+as\\s+(\\w+))?\\s*[,}]`);
  return listed ? (listed[1] ?? name) : undefined;
}

/**
 * @param {string} code
 * @returns {Binding[]}
 */
function bindingsIn(code) {
  const bindings = [];
  for (const pattern of [IMPORT, REQUIRE]) {
    const isRequired = pattern === REQUIRE;
    for (const [, clause, specifier] of code.matchAll(pattern)) {
      const [outside, inside = ""] = clause.split(/[{}]/).map((names) => names.split(",").filter((part) => part.trim()));
      for (const part of outside) {
        const name = part.replace(/\*\s*as/, "").trim();
        bindings.push({ name, specifier, member: isRequired || part.includes("*") ? undefined : "default", isRequired });
      }
      for (const part of inside) {
        const [member, name = member] = part.trim().split(/\s+as\s+|\s*:\s*/);
        bindings.push({ name, specifier, member, isRequired });
      }
    }
  }
  return bindings;
}
