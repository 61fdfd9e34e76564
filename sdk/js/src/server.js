// A connection to `touba serve`. The server ends, with all its sandboxes, when this process does.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

const MAX_LINE_BYTES = 32 * 2 ** 20;

export class ToubaError extends Error {
  /** @param {{ code: string, class?: string, position?: { file: string, line: number }, message?: string, hint?: string }} error */
  constructor(error) {
    const place = error.position && `at ${Object.values(error.position).join(":")}`;
    super([error.code, error.class, place, error.message, error.hint && `(${error.hint})`].filter(Boolean).join(" "));
    this.name = "ToubaError";
    this.code = error.code;
    this.class = error.class;
    this.position = error.position;
    this.hint = error.hint;
  }
}

/** @type {Map<string, Server>} */
const servers = new Map();

/** @param {string} directory */
export function serverIn(directory) {
  let server = servers.get(directory);
  if (!server?.isAlive) servers.set(directory, (server = new Server(directory)));
  return server;
}

export class Server {
  isAlive = true;
  #count = 0;
  /** @type {Map<number, { resolve(result: any): void, reject(error: Error): void }>} */
  #pending = new Map();
  #child;

  /** @param {string} cwd */
  constructor(cwd) {
    const command = process.env.TOUBA_COMMAND || "touba";
    this.#child = spawn(command, ["serve"], { cwd, stdio: ["pipe", "pipe", "inherit"], detached: true });
    this.#child.on("error", (error) => {
      const hint = "Put touba on PATH, or set TOUBA_COMMAND to its path.";
      this.#end({ code: "HandlerSandboxUnavailable", message: `cannot start ${command}: ${error.message}`, hint });
    });
    this.#child.on("close", () => this.#end({ code: "ToolHandlerLost" }));
    // Its end is reported above.
    this.#child.stdin.on("error", () => {});
    createInterface({ input: this.#child.stdout }).on("line", (line) => this.#settle(JSON.parse(line)));
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {AbortSignal} [signal]
   * @returns {Promise<any>}
   */
  async request(method, params, signal) {
    signal?.throwIfAborted();
    if (!this.isAlive) throw new ToubaError({ code: "ToolHandlerLost" });
    const id = this.#count++;
    const cancel = () => this.#write({ method: "cancel", params: { request: id } });
    this.#write({ id, method, params });
    signal?.addEventListener("abort", cancel);
    try {
      return await new Promise((resolve, reject) => {
        this.#pending.set(id, { resolve, reject });
        this.#holdProcessOpen();
      });
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  /** @param {object} message */
  #write(message) {
    const line = JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n";
    if (Buffer.byteLength(line) > MAX_LINE_BYTES) throw new ToubaError({ code: "ToolHandlerPayloadTooLarge" });
    this.#child.stdin.write(line);
  }

  /** @param {{ id: number, result?: unknown, error?: { message?: string, data?: any } }} response */
  #settle({ id, result, error }) {
    const waiter = this.#pending.get(id);
    this.#pending.delete(id);
    this.#holdProcessOpen();
    if (!error) waiter?.resolve(result);
    else waiter?.reject(error.data ? new ToubaError(error.data) : new TypeError(error.message));
  }

  /** @param {object} data */
  #end(data) {
    this.isAlive = false;
    for (const id of [...this.#pending.keys()]) this.#settle({ id, error: { data } });
  }

  /** An idle server must not keep Node from exiting. */
  #holdProcessOpen() {
    for (const handle of /** @type {any[]} */ ([this.#child, this.#child.stdin, this.#child.stdout])) {
      handle[this.#pending.size ? "ref" : "unref"]?.();
    }
  }
}
