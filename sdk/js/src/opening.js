// One `open` request, and the calls that wait for it.
import { ToubaError } from "./errors.js";

/** A handler that the server has opened, or is opening. */
export class Opening {
  #server;
  #handle;
  #loading = new AbortController();
  #waiters = 0;
  #isOpen = false;
  #isWanted = true;

  /**
   * @param {import("./server.js").Server} server
   * @param {object} params
   */
  constructor(server, params) {
    this.#server = server;
    this.#handle = server.request("open", params, this.#loading.signal);
    this.#handle.then(
      () => (this.#isOpen = true),
      () => (this.#isWanted = false),
    );
  }

  get isOpen() {
    return this.#isOpen;
  }

  get isUsable() {
    return this.#isWanted && this.#server.isAlive;
  }

  /**
   * @param {object} params
   * @param {AbortSignal} [signal]
   * @returns {Promise<any>}
   */
  call(params, signal) {
    return new Promise((resolve, reject) => {
      const abort = () => {
        reject(new ToubaError({ code: "ToolHandlerCancelled" }));
        // Loading that nobody waits for any more is ended.
        this.#waiters--;
        if (this.#waiters === 0 && !this.#isOpen) {
          this.#loading.abort();
          this.close();
        }
      };
      this.#waiters++;
      if (signal?.aborted) return abort();
      signal?.addEventListener("abort", abort);
      // These run in the order of the calls, and before any `close` that was asked for later.
      this.#handle.then(
        (handle) => {
          signal?.removeEventListener("abort", abort);
          resolve(this.#server.request("call", { ...handle, ...params }, signal));
        },
        (error) => {
          signal?.removeEventListener("abort", abort);
          reject(error);
        },
      );
    });
  }

  async close() {
    if (!this.#isWanted) return;
    this.#isWanted = false;
    // What failed to open, or died with its server, needs no closing.
    await this.#handle.then((handle) => this.#server.request("close", handle)).catch(() => {});
  }
}
