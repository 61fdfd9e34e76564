// `imports: true`: finds what a handler imports, by reading its source and never by running it.
import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { isBuiltin } from "node:module";
import { dirname, isAbsolute, join, resolve } from "node:path";

const STRING_OR_COMMENT = /("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\[^]|[^`\\])*`)|\/\/.*|\/\*[^]*?\*\//g;
const STATEMENT = /(?<![\w$.])(?:import|export)\s*(type\s+(?!from\b))?(?:[\w$\s,*{}]*?\bfrom\s*)?["']([^"'\n]+)["']/g;
const CALL = /(?<![\w$.])(?:import|require)\s*\(\s*["']([^"'\n]+)["']/g;

/** @param {string} source */
export function withoutComments(source) {
  return source.replace(STRING_OR_COMMENT, (_, string) => string ?? " ");
}

/**
 * The specifiers that a text imports as they stand. Types need no import when it runs.
 * @param {string} source
 * @returns {string[]}
 */
export function specifiersIn(source) {
  // Each string becomes its number, so that one which only quotes an import grants nothing.
  /** @type {string[]} */
  const strings = [];
  const code = source.replace(STRING_OR_COMMENT, (_, string) => (string ? `"${strings.push(string.slice(1, -1)) - 1}"` : " "));
  const statements = [...code.matchAll(STATEMENT)].filter(([, isType]) => !isType);
  const numbers = [...statements.map(([, , number]) => number), ...[...code.matchAll(CALL)].map(([, number]) => number)];
  const inTemplates = Array.from(source.matchAll(STRING_OR_COMMENT), ([text]) => (text.startsWith("`") && text.match(/(?<=\$\{)[^}]*/g)) || []);
  return [...numbers.flatMap((number) => strings[Number(number)] ?? []), ...inTemplates.flat().flatMap(specifiersIn)];
}

/**
 * Adds to a policy's `sandbox` the packages and the files that a file leads to.
 * @param {Record<string, any>} sandbox
 * @param {string} directory Where a relative `file` starts.
 * @param {string} file
 * @param {string[]} [specifiers] Those of its imports that count. The default is all.
 */
export function grantImports(sandbox, directory, file, specifiers) {
  const entry = fileMeant(resolve(directory, file));
  // The server refuses a handler that does not exist, and says so.
  if (!entry) return;
  const files = new Set([entry]);
  const packages = new Set(sandbox.packages);
  for (const importer of files) {
    const isCode = /\.[cm]?[jt]s$/.test(importer);
    const wanted = (importer === entry && specifiers) || (isCode ? specifiersIn(readFileSync(importer, "utf8")) : []);
    for (const specifier of wanted.filter((name) => !isBuiltin(name))) {
      if (specifier.startsWith(".") || isAbsolute(specifier)) {
        // What cannot be found is an optional import, or fails outside too.
        files.add(fileMeant(resolve(dirname(importer), specifier)) ?? entry);
        continue;
      }
      const name = specifier.split("/", specifier.startsWith("@") ? 2 : 1).join("/");
      if (isInstalled(name, dirname(importer))) packages.add(name);
    }
  }
  sandbox.packages = [...packages];
  sandbox.code_paths = [...(sandbox.code_paths ?? []), ...files];
}

/**
 * Finds what an import names: with its own ending, with that of TypeScript's output, or with none.
 * @param {string} named
 */
function fileMeant(named) {
  const endings = [".ts", ".js", ".json", "/index.ts", "/index.js"];
  const candidates = [named, named.replace(/js$/, "ts"), ...endings.map((ending) => named + ending)];
  const found = candidates.find((path) => existsSync(path) && statSync(path).isFile());
  // A string that only looks like an import must not grant a file of data.
  return found && /\.([cm]?[jt]s|json|node)$/.test(found) ? join(realpathSync(dirname(found)), found.slice(dirname(found).length)) : undefined;
}

/**
 * @param {string} name
 * @param {string} directory
 * @returns {boolean}
 */
function isInstalled(name, directory) {
  if (existsSync(join(directory, "node_modules", name, "package.json"))) return true;
  return directory !== "/" && isInstalled(name, dirname(directory));
}
