// `confine`, and the function that it returns.
import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";

import { valueOf } from "./errors.js";
import { handlerFor } from "./function.js";
import { grantImports } from "./imports.js";
import { snapshot } from "./json.js";
import { NotTheItemsFault, inOrder, workersFor } from "./map.js";
import { Opening } from "./opening.js";
import { policyOf, wholeMilliseconds } from "./policy.js";
import { Asker } from "./questions.js";
import { currentSecrets, givenIn } from "./secrets.js";
import { serverIn } from "./server.js";

const OWN_OPTIONS = ["function", "pool", "reuse", "imports", "raises", "showStderr"];
/** Any server keeps this many sandboxes waiting for one handler, or else one for each core. */
const LARGEST_POOL = 64;
const FOR_NODE = /\.[cm]?[jt]s(?=(:\w+)?$)/;

/** @type {FinalizationRegistry<() => void>} */
const dropped = new FinalizationRegistry((close) => close());

/**
 * @param {string | URL | Function} target
 * @param {import("../types/index.js").Options} options
 */
export function confine(target, options = {}) {
  const policy = policyOf(options, "confine", OWN_OPTIONS);
  const raises = checkedRaises(options.raises ?? [], policy);
  const { handler, file, specifiers } = typeof target === "function" ? handlerFor(target, confine, policy.sandbox) : named(target, options);
  if (FOR_NODE.test(handler)) policy.sandbox.interpreter ??= process.execPath;
  else if (options.imports) throw new TypeError("imports reads JavaScript and TypeScript alone: use code and packages");
  // A call that is explained starts a sandbox of its own.
  const { pool, reuse } = options.explain ? { pool: 0, reuse: undefined } : options;
  const directory = process.cwd();
  const [asker, givenSecrets] = [new Asker(options), givenIn(options.secrets)];

  /** The handler for single calls, and the one with the larger pool that a map has needed. */
  const [single, larger] = /** @type {Array<{ size?: number, opened?: Opening }>} */ ([{ size: pool }, {}]);

  /**
   * It opens again after a refusal, whose cause may be gone, and after the server has died.
   * @param {typeof single} kept
   * @param {object | undefined} secrets
   */
  function open(kept, secrets) {
    if (kept.opened?.isUsable) return kept.opened;
    const params = { handler, policy: structuredClone(policy), pool: kept.size, reuse, secrets, show_stderr: options.showStderr, ask_hosts: asker.name };
    if (options.imports) grantImports(params.policy.sandbox, directory, file, specifiers);
    return (kept.opened = new Opening(serverIn(directory), params));
  }

  /**
   * Gives the handler that keeps a sandbox for each worker. It is kept, so a later map loads nothing again.
   * @param {number} workers
   */
  function keptFor(workers) {
    // A template is busy for a moment after its call, in which a worker can have another.
    const [usual, more] = reuse === "fork" ? [1, Math.min(workers, 2)] : [2, 0];
    const size = Math.min(workers + more, Math.max(LARGEST_POOL, availableParallelism()));
    if (pool === 0 || size <= (pool ?? usual)) return single;
    if (size > (larger.size ?? 0)) {
      larger.opened?.close();
      larger.size = size;
    }
    return larger;
  }

  /**
   * @param {unknown} [given]
   * @param {import("../types/index.js").CallOptions} [callOptions]
   */
  async function call(given = {}, { signal, abortSignal, timeoutMs } = {}) {
    const secrets = currentSecrets(policy, givenSecrets);
    const params = { input: snapshot(given), secrets, timeout_ms: wholeMilliseconds(timeoutMs), explain: options.explain };
    return valueOf(await open(single, secrets).call(params, signal ?? abortSignal), raises);
  }

  /**
   * @param {Iterable<unknown> | AsyncIterable<unknown>} items
   * @param {import("../types/index.js").MapOptions} [mapOptions]
   */
  function map(items, mapOptions = {}) {
    const workers = workersFor(items, mapOptions);
    const [kept, secrets] = [keptFor(workers), currentSecrets(policy, givenSecrets)];
    const shared = { secrets, timeout_ms: wholeMilliseconds(mapOptions.timeoutMs), explain: options.explain };

    /** @type {(item: unknown, signal: AbortSignal) => Promise<unknown>} */
    async function callFor(item = {}, signal) {
      const params = { ...shared, input: snapshot(item) };
      let opened, outcome;
      try {
        opened = open(kept, secrets);
        outcome = await opened.call(params, signal);
      } catch (error) {
        throw opened?.isOpen ? error : new NotTheItemsFault(error);
      }
      return valueOf(outcome, raises);
    }
    return inOrder(items, callFor, { ...mapOptions, workers });
  }

  async function close() {
    await Promise.all([single.opened?.close(), larger.opened?.close()]);
  }

  // `close` does not refer to `call`, which can therefore be collected.
  dropped.register(call, close);
  return Object.assign(call, { map, close });
}

/**
 * @param {string | URL} target
 * @param {{ function?: string }} options
 * @returns {import("./function.js").Handler}
 */
function named(target, options) {
  const path = target instanceof URL ? fileURLToPath(target) : target;
  if (typeof path !== "string") throw new TypeError("confine() takes a function, or the path of a file that has one");
  return { handler: options.function ? `${path}:${options.function}` : path, file: path.replace(/(?<=\.[cm]?[jt]s):\w+$/, "") };
}

/**
 * @param {any} raises
 * @param {Record<string, any>} policy
 */
function checkedRaises(raises, policy) {
  if (!Array.isArray(raises) || !raises.every((kind) => typeof kind === "function")) {
    throw new TypeError("raises takes an array of error classes: write raises: [...]");
  }
  if (raises.length && (policy.error_detail ?? "none") === "none") {
    throw new TypeError('raises needs the message of the error: add errorDetail: "message"');
  }
  return raises;
}
