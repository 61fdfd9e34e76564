// Finds the `touba` to start. An installed one goes before this package's own, as only that has an AppArmor profile.
import { execFileSync } from "node:child_process";
import { accessSync, constants, realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, isAbsolute, join } from "node:path";

/**
 * Gives `TOUBA_COMMAND`, or else a `touba` on `PATH` that is new enough, or else this package's own copy. Without such a
 * copy, any on `PATH` will do.
 * @returns {string | null}
 */
export function findCommand() {
  if (process.env.TOUBA_COMMAND) return process.env.TOUBA_COMMAND;
  const directories = (process.env.PATH ?? "").split(delimiter).filter(isAbsolute);
  const onPath = directories.map((directory) => join(directory, "touba")).filter(isAProgram);
  const own = ownCopy();
  if (own === null) return onPath[0] ?? null;
  return onPath.find((path) => isAtLeast(path, own.version)) ?? own.path;
}

/** Gives the server's variables. It keeps this package's programs from being changed, even if it is another copy. */
export function environment() {
  return { ...process.env, TOUBA_SDK_COPY: ownCopy()?.path };
}

/**
 * Whether a path leads to the script that npm puts on `PATH`, which only looks for the program.
 * @param {string} path
 */
export function isTheScript(path) {
  try {
    return realpathSync(path).endsWith("/bin/touba.sh");
  } catch {
    return false;
  }
}

/** @param {string} path */
function isAProgram(path) {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile() && !isTheScript(path);
  } catch {
    return false;
  }
}

function ownCopy() {
  try {
    const require = createRequire(import.meta.url);
    const manifest = require.resolve(`touba-linux-${process.arch}/package.json`);
    return { path: join(manifest, "../bin/touba"), version: String(require(manifest).version) };
  } catch {
    return null;
  }
}

/**
 * @param {string} path
 * @param {string} version
 */
function isAtLeast(path, version) {
  try {
    const said = execFileSync(path, ["--version"], { encoding: "utf8", stdio: "pipe", timeout: 10000 });
    const found = /^touba (\d+\.\d+\.\d+)/.exec(said);
    return found !== null && found[1].localeCompare(version, "en", { numeric: true }) >= 0;
  } catch {
    return false;
  }
}
