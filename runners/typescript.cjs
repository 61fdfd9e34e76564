// Lets Node load the JavaScript that `touba strip-types` has made of a TypeScript handler, under the files' own names.
// This is as untrusted as the function itself.
"use strict";

const fs = require("fs");
const Module = require("module");
const { dirname } = require("path");
const { fileURLToPath, pathToFileURL } = require("url");

// What runners/typescript/src/lib.rs describes. Before Node 22.15 the hooks run on a thread, which gets a copy.
let stripped;

function initialize(data) {
  stripped = data;
}

function resolve(specifier, context, next) {
  const importer = context.parentURL?.startsWith("file:") && fileURLToPath(context.parentURL);
  const path = importer && stripped.imports[`${dirname(importer)}/${specifier}`];
  return path ? { url: pathToFileURL(path).href, shortCircuit: true } : next(specifier, context);
}

function load(url, context, next) {
  const file = url.startsWith("file:") && stripped.files[fileURLToPath(url)];
  return file ? { ...file, shortCircuit: true } : next(url, context);
}

// The hooks of a thread do not apply to `require`.
function teachRequire() {
  const resolveFilename = Module._resolveFilename;
  Module._resolveFilename = (specifier, importer, ...rest) =>
    stripped.imports[`${dirname(importer?.filename ?? "")}/${specifier}`] ?? resolveFilename.call(Module, specifier, importer, ...rest);
  for (const ending of [".ts", ".cts", ".mts"]) {
    Module._extensions[ending] = (module, file) => module._compile(stripped.files[file]?.source ?? fs.readFileSync(file, "utf8"), file);
  }
}

// Gives the file to import. If one has a syntax error it is that one, which then throws it.
function install(entry) {
  const descriptor = Number(process.env.TOUBA_STRIPPED);
  delete process.env.TOUBA_STRIPPED;
  initialize(JSON.parse(fs.readFileSync(descriptor, "utf8")));
  fs.closeSync(descriptor);
  process.setSourceMapsEnabled(true);
  if (Module.registerHooks) {
    Module.registerHooks({ resolve, load });
  } else {
    Module.register(pathToFileURL(__filename), { data: stripped });
    teachRequire();
  }
  return stripped.malformed ?? entry;
}

module.exports = { initialize, resolve, load, install };
