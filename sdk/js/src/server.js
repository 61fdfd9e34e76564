// A connection to `touba serve`. The server ends, with all its sandboxes, when this process does.
import { spawn } from "node:child_process";

import { ToubaError, errorOf } from "./errors.js";
import { environment, findCommand } from "./program.js";
import { answerTo } from "./questions.js";

export const MAX_LINE_BYTES = 32 * 2 ** 20;
// A full server reads nothing, not even a cancellation. So requests are held back at three quarters of its room.
const ROOM_BYTES = 96 * 2 ** 20;
// The least that the server charges for a request.
const LEAST_BYTES = 128 * 2 ** 10;

/** @type {Map<string, Server>} */
const servers = new Map();

/**
 * The server for a working directory. It is started if there is none, or if it has died.
 * @param {string} directory
 */
export function serverIn(directory) {
  if (process.platform !== "linux") {
    const message = `Touba cannot confine on ${process.platform}`;
    const hint = "Use Linux, or a virtual machine with it.";
    throw new ToubaError({ code: "HandlerSandboxUnsupportedPlatform", message, hint });
  }
  let server = servers.get(directory);
  if (!server?.isAlive) {
    server = new Server(directory);
    servers.set(directory, server);
  }
  return server;
}

/** @param {object} message */
function lineOf(message) {
  const line = Buffer.from(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
  if (line.length > MAX_LINE_BYTES) throw new ToubaError({ code: "ToolHandlerPayloadTooLarge" });
  return line;
}

/** One `touba serve` process. */
export class Server {
  isAlive = true;
  #count = 0;
  /** @type {Map<number, { resolve(result: any): void, reject(error: Error): void, cost: number }>} */
  #pending = new Map();
  /** @type {Map<number, Buffer>} */
  #held = new Map();
  #room = ROOM_BYTES;
  #child;

  /** @param {string} cwd */
  constructor(cwd) {
    const command = findCommand() ?? "touba";
    this.#child = spawn(command, ["serve"], { cwd, env: environment(), stdio: ["pipe", "pipe", "inherit"], detached: true });
    this.#child.on("error", (error) => {
      const hint = "Put touba on PATH, or set TOUBA_COMMAND to its path.";
      this.#end({ code: "HandlerSandboxUnavailable", message: `cannot start ${command}: ${error.message}`, hint });
    });
    this.#child.on("close", () => this.#end({ code: "ToolHandlerLost" }));
    // Its end is reported above.
    this.#child.stdin.on("error", () => {});
    // `readline` would also split at U+2028, which JSON may hold.
    let begun = "";
    this.#child.stdout.setEncoding("utf8").on("data", (text) => {
      const lines = text.split("\n");
      lines[0] = begun + lines[0];
      begun = lines.pop();
      for (const line of lines) this.#take(JSON.parse(line));
    });
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {AbortSignal} [signal]
   * @param {boolean} [isUrgent] Such a request is one that others wait for, and so is never held back.
   * @returns {Promise<any>}
   */
  async request(method, params, signal, isUrgent = false) {
    if (signal?.aborted) throw new ToubaError({ code: "ToolHandlerCancelled" });
    if (!this.isAlive) throw new ToubaError({ code: "ToolHandlerLost" });
    const id = this.#count++;
    const line = lineOf({ id, method, params });
    const cancel = () => {
      if (this.#held.has(id)) this.#settle({ id, error: { data: { code: "ToolHandlerCancelled" } } });
      else this.#child.stdin.write(lineOf({ method: "cancel", params: { request: id } }));
    };
    signal?.addEventListener("abort", cancel);
    try {
      return await new Promise((resolve, reject) => {
        this.#pending.set(id, { resolve, reject, cost: 0 });
        if (isUrgent) this.#child.stdin.write(line);
        else this.#held.set(id, line);
        this.#admit();
        this.#holdProcessOpen();
      });
    } finally {
      signal?.removeEventListener("abort", cancel);
    }
  }

  /** Writes the requests that are held back, in their order, while the server has room. */
  #admit() {
    for (const [id, line] of this.#held) {
      const waiter = this.#pending.get(id);
      const cost = Math.max(line.length, LEAST_BYTES);
      if (!waiter || !this.isAlive || cost > this.#room) return;
      this.#held.delete(id);
      waiter.cost = cost;
      this.#room -= cost;
      this.#child.stdin.write(line);
    }
  }

  /** @param {any} message */
  async #take(message) {
    if (message.method !== "question") return this.#settle(message);
    const params = { question: message.params.question, answer: await answerTo(message.params) };
    if (this.isAlive) this.#child.stdin.write(lineOf({ method: "answer", params }));
  }

  /** @param {{ id: number, result?: unknown, error?: { message?: string, data?: any } }} response */
  #settle({ id, result, error }) {
    const waiter = this.#pending.get(id);
    this.#pending.delete(id);
    this.#held.delete(id);
    this.#room += waiter?.cost ?? 0;
    this.#admit();
    this.#holdProcessOpen();
    if (!error) waiter?.resolve(result);
    else waiter?.reject(errorOf(error));
  }

  /** @param {object} data */
  #end(data) {
    this.isAlive = false;
    for (const id of [...this.#pending.keys()]) this.#settle({ id, error: { data } });
  }

  /** Keeps Node from exiting while a request waits for its answer, and at no other time. */
  #holdProcessOpen() {
    for (const handle of /** @type {any[]} */ ([this.#child, this.#child.stdin, this.#child.stdout])) {
      handle[this.#pending.size ? "ref" : "unref"]?.();
    }
  }
}
