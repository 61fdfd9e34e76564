// Runs many calls at once, and gives their results in order.
import { availableParallelism } from "node:os";

import { ToubaError } from "./errors.js";

/** For each worker, how many items may be taken and not yet given back. So far the others get ahead of a slow one. */
const AHEAD = 128;
const OPTIONS = ["workers", "returnExceptions", "signal", "timeoutMs"];

/** Carries an error that ends the whole map, since it says nothing about the item that met it. */
export class NotTheItemsFault {
  /** @param {unknown} error */
  constructor(error) {
    this.error = error;
  }
}

/**
 * Checks the arguments of `map`, and gives the number of workers.
 * @param {any} items
 * @param {import("../types/index.js").MapOptions} options
 */
export function workersFor(items, options) {
  if (!items?.[Symbol.iterator] && !items?.[Symbol.asyncIterator]) throw new TypeError("map() takes an iterable of inputs");
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown) throw new TypeError(`map() has no option ${unknown}; it has ${OPTIONS.join(", ")}`);
  const workers = options.workers ?? availableParallelism();
  if (!Number.isInteger(workers) || workers < 1) throw new TypeError("workers takes a whole number, of at least 1");
  return workers;
}

/**
 * Items are taken only while the caller waits for a result, so one that stops asking holds the work back.
 * @param {Iterable<unknown> | AsyncIterable<unknown>} items
 * @param {(item: unknown, signal: AbortSignal) => Promise<unknown>} call
 * @param {import("../types/index.js").MapOptions & { workers: number }} options
 */
export async function* inOrder(items, call, { workers, returnExceptions, signal }) {
  const source = (async function* () {
    yield* items;
  })();
  /** @type {Array<{ ended?: { value: unknown } | { error: unknown }, stop: AbortController }>} */
  const taken = [];
  let [running, isTaking, hasMore] = [0, false, true];
  let wake = () => {};

  /** @param {(stop: AbortSignal) => Promise<unknown>} work */
  async function begin(work) {
    /** @type {(typeof taken)[number]} */
    const slot = { stop: new AbortController() };
    taken.push(slot);
    running++;
    try {
      slot.ended = { value: await work(slot.stop.signal) };
    } catch (error) {
      slot.ended = { error };
      if (error instanceof NotTheItemsFault) hasMore = false;
    }
    running--;
    wake();
  }

  // The items may be slow to come, and must not hold back a result.
  async function take() {
    isTaking = true;
    try {
      const next = await source.next();
      if (next.done) hasMore = false;
      else if (hasMore) begin((stop) => call(next.value, stop));
    } catch (error) {
      hasMore = false;
      begin(() => Promise.reject(new NotTheItemsFault(error)));
    }
    isTaking = false;
    wake();
  }

  function stop() {
    hasMore = false;
    // From the back, so that none starts in the place of one that is cancelled.
    for (const slot of [...taken].reverse()) slot.stop.abort();
    wake();
  }

  signal?.addEventListener("abort", stop);
  try {
    while (hasMore || isTaking || taken.length || signal?.aborted) {
      if (signal?.aborted) throw new ToubaError({ code: "ToolHandlerCancelled" });
      const ended = taken[0]?.ended;
      if (!ended) {
        const woken = new Promise((resolve) => (wake = () => resolve(undefined)));
        if (hasMore && !isTaking && running < workers && taken.length < workers * AHEAD) take();
        await woken;
        continue;
      }
      taken.shift();
      if ("value" in ended) yield ended.value;
      else if (ended.error instanceof NotTheItemsFault) throw ended.error.error;
      else if (returnExceptions) yield ended.error;
      else throw ended.error;
    }
  } finally {
    signal?.removeEventListener("abort", stop);
    stop();
    // A source that is waiting for its next item closes only after that, which may be never.
    const closed = source.return();
    if (isTaking) closed.catch(() => {});
    else await closed;
  }
}
