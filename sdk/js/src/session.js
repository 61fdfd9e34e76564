// One lasting sandbox in the server.
import { ToubaError } from "./errors.js";
import { policyOf } from "./policy.js";
import { Asker } from "./questions.js";
import { currentSecrets, givenIn } from "./secrets.js";
import { serverIn } from "./server.js";

/** How many bytes one request carries. */
export const CHUNK_BYTES = 4 * 2 ** 20;
/** Other requests wait for these. */
const URGENT = ["close", "resume", "interrupt", "signal", "kill"];

/** @type {FinalizationRegistry<() => void>} */
const dropped = new FinalizationRegistry((close) => close());

/** @param {string | Uint8Array} data */
export function bytesOf(data) {
  if (typeof data !== "string" && !(data instanceof Uint8Array)) throw new TypeError("data is a string or a Uint8Array");
  // This is a copy, since the caller may change its own as soon as it has a promise.
  return Buffer.from(data);
}

/**
 * Splits bytes into what one request each can carry. Even no bytes make one part.
 * @param {Buffer} bytes
 */
export function* partsOf(bytes) {
  for (let start = 0; start < (bytes.length || 1); start += CHUNK_BYTES) {
    const end = start + CHUNK_BYTES;
    yield { data: bytes.subarray(start, end).toString("base64"), isFirst: start === 0, isLast: end >= bytes.length };
  }
}

/**
 * @param {import("./server.js").Server} server
 * @param {Promise<{ id: string }>} opened
 */
function closer(server, opened) {
  // What never opened, has been closed or has died with its server needs no closing.
  return () => opened.then(({ id }) => server.request("sandbox.close", { id }, undefined, true)).then(ignore, ignore);
}

export function ignore() {}

/** It begins to open when it is made, and closes when it is collected. */
export class Session {
  #server;

  /** @param {import("../types/index.js").SandboxOptions} options */
  constructor(options) {
    const policy = policyOf(options, "Sandbox", ["workspace", "snapshot"]);
    const { workspace, explain, snapshot } = options;
    this.asker = new Asker(options);
    const secrets = currentSecrets(policy, givenIn(options.secrets));
    const params = { policy, secrets, workspace, explain, snapshot, ask_hosts: this.asker.name };
    this.#server = serverIn(process.cwd());
    /** @type {Promise<{ id: string, directory: string }>} */
    this.opened = this.#server.request("sandbox.open", params);
    // A refusal rejects the first use.
    this.opened.catch(ignore);
    this.close = closer(this.#server, this.opened);
    dropped.register(this, this.close);
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {AbortSignal} [signal]
   */
  async ask(method, params, signal) {
    const { id } = await this.opened;
    try {
      return await this.#server.request(`sandbox.${method}`, { id, ...params }, signal, URGENT.includes(method));
    } catch (error) {
      throw signal?.aborted ? new ToubaError({ code: "ToolHandlerCancelled" }) : error;
    }
  }

  /**
   * Asks about a path, which an error from inside then names.
   * @param {string | undefined} path
   * @param {string} method
   * @param {object} params
   * @param {AbortSignal} [signal]
   */
  async askAbout(path, method, params, signal) {
    try {
      return await this.ask(method, params, signal);
    } catch (/** @type {any} */ error) {
      throw error.errno && path !== undefined ? Object.assign(error, { path, message: `${error.message}, '${path}'` }) : error;
    }
  }
}

/** Passes streamed output on as text. A character may be split between two parts. */
export class Listeners {
  /** @param {import("../types/index.js").StreamOptions} options */
  constructor({ onStdout, onStderr }) {
    const given = Object.entries({ stdout: onStdout, stderr: onStderr });
    this.streams = given.flatMap(([name, listener]) => (listener ? [{ name, listener, decoder: new TextDecoder("utf-8", { ignoreBOM: true }) }] : []));
  }

  /**
   * @param {Record<string, string>} output
   * @param {boolean} isLast
   */
  async tell(output, isLast) {
    for (const { name, listener, decoder } of this.streams) {
      const text = decoder.decode(Buffer.from(output[name], "base64"), { stream: !isLast });
      if (text) await listener(text);
    }
  }
}
