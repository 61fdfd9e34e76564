// Calls one JavaScript function inside the sandbox: runner.cjs FILE FUNCTION [wait|step|entry].
// This is as untrusted as the function itself.
"use strict";

const fs = require("fs");
const { fileURLToPath, pathToFileURL } = require("url");

const [INPUT, RESULT, FAULT] = [61, 62, 63];
const VARIABLE_BYTES = 128;
// Tells the launcher to take the SIGKILL that follows for a status of 0.
const RETURNED = "\0";
const WANTS_DETAIL = "TOUBA_ERROR_DETAIL" in process.env;
// How much of each end of a long message is sent.
const DETAIL_CHARACTERS = 16 * 1024;
// By this mark, the supervisor knows where a secret may have been split.
const CUT = "\n[touba: cut]\n";
const CLASSES = [AggregateError, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
const [file, name, mode] = process.argv.splice(1, 4, process.argv[2]).slice(1);

// The user's frame may lie below many of a library's.
Error.stackTraceLimit = 50;

async function load() {
  if (/\.[cm]?ts$/.test(file)) return import(pathToFileURL(require("./typescript.cjs").install(file)).href);
  if (file.endsWith(".cjs")) return require(file);
  return import(pathToFileURL(file).href);
}

function pick(module) {
  const isFunction = (value) => typeof value === "function";
  const key = name || "handle";
  // CommonJS exports appear under `default`, and a transpiled module has another inside that.
  const owner = [module, module?.default].find((exports) => exports && Object.hasOwn(exports, key) && isFunction(exports[key]));
  if (owner) return owner[key].bind(owner);
  return name && name !== "default" ? undefined : [module, module?.default, module?.default?.default].find(isFunction);
}

// Node keeps the place of a module's syntax error to itself, and puts it at the head of the stack only for an
// error that passes through vm.
function syntaxFrames(error) {
  try {
    require("vm").runInNewContext("throw error", { error }, { displayErrors: true });
  } catch {
    const place = /^(.+):(\d+)\n(?:.*\n([ \t]*)\^)?/.exec(error.stack);
    if (place) return [[place[1], place[2], place[3] === undefined ? 0 : place[3].length + 1]];
  }
  return [];
}

// For an import that leads nowhere, Node names only the importing file. The place is where that quotes the name.
function importFrames(error) {
  const [, missing, importer] = /'(.+)' imported from (.+)/.exec(error.message) ?? [];
  if (!importer) return [];
  const name = missing.startsWith("/") ? missing.slice(missing.lastIndexOf("/")) : missing;
  const lines = fs.readFileSync(importer, "utf8").split("\n");
  for (const [index, line] of lines.entries()) {
    const quoted = Array.from(line.matchAll(/["']([^"']+)["']/g));
    const found = quoted.find(([, text]) => text.endsWith(name) || text.startsWith(`${name}/`));
    if (found) return [[importer, index + 1, found.index + 1]];
  }
  return [];
}

function stackFrames(error) {
  // A message may hold lines that look like frames.
  const start = error.message ? error.stack.indexOf(error.message) : -1;
  const stack = start < 0 ? error.stack : error.stack.slice(start + error.message.length);
  const places = stack.matchAll(/^ +at (?:async )?(?:.*? \()??((?:file:)?\/.*):(\d+):(\d+)\)?$/gm);
  return Array.from(places, (place) => place.slice(1));
}

// Class names, then frames. The launcher picks one of each and drops the rest.
function describe(error) {
  const fields = [CLASSES.find((kind) => error instanceof kind)?.name ?? "Error"];
  try {
    const frames = stackFrames(error);
    if (error instanceof SyntaxError) frames.unshift(...syntaxFrames(error));
    if (error.code === "ERR_MODULE_NOT_FOUND") frames.unshift(...importFrames(error));
    for (const [path, line, column] of frames) {
      fields.push(path.startsWith("file:") ? fileURLToPath(path) : path, line, column);
    }
  } catch {
    // What was thrown has no stack to read.
  }
  return fields.join("\0") + "\0";
}

// Says what went wrong in words, if the policy asks for that. A zero byte tells it from a result.
function sendDetail(error) {
  if (!WANTS_DETAIL) return;
  const cut = (text) => {
    const ends = text.length <= 2 * DETAIL_CHARACTERS ? text : text.slice(0, DETAIL_CHARACTERS) + CUT + text.slice(-DETAIL_CHARACTERS);
    // This replaces half a surrogate pair.
    return Buffer.from(ends).toString();
  };
  const isError = error instanceof Error;
  // A subclass has the name "Error" unless it sets another.
  const name = isError && error.name === "Error" ? error.constructor.name : (error?.name ?? "Error");
  const message = isError || typeof error === "string" ? (error.message ?? error) : require("util").inspect(error);
  const frames = isError ? String(error.stack).replace(/\n +at .*(?:\/\.touba\/|node:internal\/).*/g, "") : undefined;
  const detail = { name: cut(String(name)), message: cut(String(message)), traceback: frames && cut(frames) };
  fs.writeFileSync(RESULT, "\0" + JSON.stringify(detail));
}

function fail(error) {
  try {
    fs.writeSync(FAULT, describe(error));
    sendDetail(error);
    console.error(error);
  } finally {
    process.exit(1);
  }
}

function encode(value) {
  const text = JSON.stringify(value ?? null, (_, part) => {
    if (typeof part === "number" && !Number.isFinite(part)) throw new TypeError(`the result holds ${part}, which is not JSON`);
    // JSON.stringify would write {} and lose what they hold.
    if ((part instanceof Set || part instanceof Map) && part.size) throw new TypeError("the result holds a Set or a Map, which is not JSON");
    return part;
  });
  if (text === undefined) throw new TypeError(`the result is a ${typeof value}, which is not JSON`);
  return text;
}

// The id of a run's step comes in front of its input.
function waitForStep() {
  process.kill(process.pid, "SIGSTOP");
  const record = Buffer.alloc(VARIABLE_BYTES);
  fs.readSync(INPUT, record);
  const [variable, id] = record.toString().split(/[=\0]/);
  process.env[variable] = id;
}

async function main() {
  if (mode === "step") waitForStep();
  let handler = pick(await load());
  if (!handler) {
    fs.writeSync(FAULT, "FunctionNotFound\0");
    process.exit(1);
  }
  const configurationFile = `${__dirname}/configuration.json`;
  if (fs.existsSync(configurationFile)) {
    const [own, configuration] = [handler, JSON.parse(fs.readFileSync(configurationFile, "utf8"))];
    handler = (input) => own(input, { configuration });
  }
  if (mode === "entry") handler = require("./entry.cjs").givenARun(handler);
  if (mode === "wait") {
    // Node compiles its own functions when they are first used, which had better not be during the call.
    fs.writeFileSync(RESULT, encode(JSON.parse(fs.readFileSync("/dev/null", "utf8") + "{}")).slice(0, 0));
    fs.writeSync(RESULT, "");
    fs.fstatSync(FAULT).isFIFO();
    process.kill(process.pid, "SIGSTOP");
  }
  const value = await handler(JSON.parse(fs.readFileSync(INPUT, "utf8")));
  try {
    fs.writeFileSync(RESULT, encode(value));
  } catch (error) {
    // An exit with no result is an invalid response.
    sendDetail(error);
    console.error(error.message);
  }
  leave();
}

// An orderly exit waits a millisecond for Node's threads. This runs the listeners for it, and skips the rest.
function leave() {
  const exit = process.reallyExit;
  process.reallyExit = (status) => {
    if (status === 0 && fs.fstatSync(FAULT).isFIFO()) {
      fs.writeSync(FAULT, RETURNED);
      process.kill(process.pid, "SIGKILL");
    }
    exit(status);
  };
  if (process.listenerCount("exit") === 0) process.reallyExit(0);
  process.exit(0);
}

process.on("uncaughtException", (error) => {
  if (process.listenerCount("uncaughtException") === 1) fail(error);
});
main().catch(fail);
