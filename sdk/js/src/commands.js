// The commands of a lasting sandbox.
import { constants } from "node:os";

import { wholeMilliseconds } from "./policy.js";
import { CHUNK_BYTES, Listeners, bytesOf, ignore, partsOf } from "./session.js";

/** @typedef {import("./session.js").Session} Session */
/** @typedef {import("../types/index.js").CommandResult} CommandResult */

/**
 * @param {string | string[]} command
 * @param {import("../types/index.js").CommandOptions} options
 * @param {string[]} ownOptions
 */
function paramsOf(command, options, ownOptions) {
  refuseUnknown(options, ["cwd", "env", ...ownOptions]);
  return { command, cwd: options.cwd, env: options.env, timeout_ms: wholeMilliseconds(options.timeoutMs) };
}

/**
 * A timeout that is misspelt must not be dropped.
 * @param {object} options
 * @param {string[]} known Beside `timeoutMs` and `signal`.
 */
export function refuseUnknown(options, known) {
  const all = [...known, "timeoutMs", "signal"];
  const unknown = Object.keys(options).find((name) => !all.includes(name));
  if (unknown) throw new TypeError(`there is no option "${unknown}"; there are ${all.join(", ")}`);
}

/**
 * @param {any} answer
 * @returns {CommandResult}
 */
function resultOf({ exit_code: exitCode, signal, stdout, stderr, timed_out: timedOut, truncated, network_problems: networkProblems }) {
  return { exitCode, signal, stdout, stderr, timedOut, truncated, ...(networkProblems && { networkProblems }) };
}

/**
 * @param {Session} session
 * @param {string | string[]} command
 * @param {import("../types/index.js").ExecOptions} options
 */
export async function execute(session, command, options) {
  const params = paramsOf(command, options, ["stdin", "onStdout", "onStderr"]);
  const [input, listeners, { cwd, signal }] = [bytesOf(options.stdin ?? ""), new Listeners(options), options];
  const stream = listeners.streams.length > 0;
  if (!stream && input.length <= CHUNK_BYTES) {
    return resultOf(await session.askAbout(cwd, "exec", { ...params, stdin: input.toString("base64") }, signal));
  }

  const started = await session.askAbout(cwd, "spawn", { ...params, stream }, signal);
  const child = new Process(session, started);
  // It need not read its input.
  child.write(input, { end: true }).catch(ignore);
  try {
    for (let hasEnded = !stream; !hasEnded; ) {
      const output = await session.ask("output", { process: started.process }, signal);
      hasEnded = output.ended;
      await listeners.tell(output, hasEnded);
    }
    return await child.wait({ signal });
  } catch (error) {
    await child.kill().catch(ignore);
    throw error;
  }
}

/**
 * @param {Session} session
 * @param {string | string[]} command
 * @param {import("../types/index.js").SpawnOptions} options
 */
export async function spawn(session, command, options) {
  const pty = options.pty === true ? { rows: 24, columns: 80 } : options.pty || undefined;
  const params = { ...paramsOf(command, options, ["pty"]), pty };
  const child = new Process(session, await session.askAbout(options.cwd, "spawn", params, options.signal));
  if (options.signal?.aborted) await child.kill();
  options.signal?.addEventListener("abort", () => child.kill().catch(ignore), { once: true });
  return child;
}

/** A command that has been started. It keeps its sandbox open. */
class Process {
  #session;
  #handle;
  /** @type {CommandResult | undefined} */
  #result;
  /** @type {Promise<unknown>} */
  #writing = Promise.resolve();

  /**
   * @param {Session} session
   * @param {{ process: number, pid: number }} started
   */
  constructor(session, started) {
    this.#session = session;
    this.#handle = { process: started.process };
    this.pid = started.pid;
  }

  async *[Symbol.asyncIterator]() {
    for (let output; (output = await this.read()).length; ) yield output;
  }

  /** @param {import("../types/index.js").WaitOptions} options */
  async read(options = {}) {
    refuseUnknown(options, []);
    const output = await this.#unlessForgotten("output", { timeout_ms: wholeMilliseconds(options.timeoutMs) }, options.signal);
    return Buffer.concat([output?.stdout, output?.stderr].map((text) => Buffer.from(text ?? "", "base64")));
  }

  /** @param {string | Uint8Array} data */
  async write(data, { end = false } = {}) {
    const bytes = bytesOf(data);
    // Writes that are not awaited one by one must not mix their parts.
    const written = this.#writing.then(async () => {
      for (const part of partsOf(bytes)) await this.#session.ask("input", { ...this.#handle, data: part.data, end: end && part.isLast });
    });
    this.#writing = written.catch(ignore);
    await written;
  }

  /** @param {NodeJS.Signals | number} signal */
  async signal(signal) {
    const number = typeof signal === "number" ? signal : constants.signals[signal];
    if (number === undefined) throw new TypeError(`there is no signal ${signal}`);
    await this.#unlessForgotten("signal", { signal: number });
  }

  async kill() {
    await this.#unlessForgotten("kill", {});
  }

  /**
   * @param {number} rows
   * @param {number} columns
   */
  async resize(rows, columns) {
    await this.#unlessForgotten("resize", { pty: { rows, columns } });
  }

  /** @param {import("../types/index.js").WaitOptions} options */
  async wait(options = {}) {
    refuseUnknown(options, []);
    const params = { ...this.#handle, timeout_ms: wholeMilliseconds(options.timeoutMs) };
    this.#result ??= resultOf(await this.#session.ask("wait", params, options.signal));
    return this.#result;
  }

  /**
   * The server forgets a process some time after its end.
   * @param {string} method
   * @param {object} params
   * @param {AbortSignal} [signal]
   */
  async #unlessForgotten(method, params, signal) {
    try {
      return await this.#session.ask(method, { ...this.#handle, ...params }, signal);
    } catch (/** @type {any} */ error) {
      if (error.code !== "ESRCH") throw error;
    }
  }
}
