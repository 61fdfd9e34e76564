// `confine`, and the function that it returns.
import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";

import { ToubaError, valueOf } from "./errors.js";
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
/** For each map that is under way, the function that must not be collected meanwhile. */
const inUse = new WeakMap();

/**
 * @param {string | URL | Function} target
 * @param {import("../types/index.js").Options} options
 */
export function confine(target, options = {}) {
  // The manifest's policy confines it already.
  if (typeof target === "function" && process.env.TOUBA_IN_BINDING) return target;
  const policy = policyOf(options, "confine", OWN_OPTIONS);
  const raises = checkedRaises(options.raises ?? [], policy);
  const { handler, file, specifiers } = typeof target === "function" ? handlerFor(target, confine, policy.sandbox) : named(target, options);
  if (FOR_NODE.test(handler)) policy.sandbox.interpreter ??= process.execPath;
  else if (options.imports) throw new TypeError("imports reads JavaScript and TypeScript alone: use code and packages");
  // A call that is explained starts a sandbox of its own.
  const { pool, reuse } = options.explain ? { pool: 0, reuse: undefined } : options;
  const directory = process.cwd();
  const [asker, givenSecrets] = [new Asker(options), givenIn(options.secrets)];

  /** The handler for single calls, the one with the larger pool that a map has needed, and one for a map's own timeout. */
  const [single, larger, timed] = /** @type {Array<{ size?: number, timeoutMs?: number, opened?: Opening }>} */ ([{ size: pool }, {}, {}]);

  /**
   * It opens again after a refusal, whose cause may be gone, and after the server has died.
   * @param {typeof single} kept
   * @param {object | undefined} secrets
   */
  function open(kept, secrets) {
    if (kept.opened?.isUsable) return kept.opened;
    const params = { handler, policy: structuredClone(policy), pool: kept.size, reuse, secrets, show_stderr: options.showStderr, ask_hosts: asker.name };
    if (kept.timeoutMs) params.policy.timeout_ms = kept.timeoutMs;
    if (options.imports) grantImports(params.policy.sandbox, directory, file, specifiers);
    return (kept.opened = new Opening(serverIn(directory), params));
  }

  /**
   * Gives the handler that keeps a sandbox for each worker. It is kept, so a later map loads nothing again.
   * @param {number} workers
   * @param {number | undefined} timeoutMs A sandbox that waits has its deadline already, so another needs its own pool.
   */
  function keptFor(workers, timeoutMs) {
    // A template is busy for a moment after its call, in which a worker can have another.
    const [usual, more] = reuse === "fork" ? [1, Math.min(workers, 2)] : [2, 0];
    const size = Math.min(workers + more, Math.max(LARGEST_POOL, availableParallelism()));
    if (pool === 0 || (size <= (pool ?? usual) && !timeoutMs)) return single;
    const kept = timeoutMs ? timed : larger;
    if (size > (kept.size ?? 0) || timeoutMs !== kept.timeoutMs) {
      kept.opened?.close();
      Object.assign(kept, { size, timeoutMs });
    }
    return kept;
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
  const map = function itself(items, mapOptions = {}) {
    const [workers, timeoutMs] = [workersFor(items, mapOptions), wholeMilliseconds(mapOptions.timeoutMs)];
    const [kept, secrets] = [keptFor(workers, timeoutMs), currentSecrets(policy, givenSecrets)];
    const shared = { secrets, timeout_ms: timeoutMs, explain: options.explain };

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
      if (outcome.error?.code.startsWith("HandlerSandbox")) throw new NotTheItemsFault(new ToubaError(outcome.error));
      return valueOf(outcome, raises);
    }
    inUse.set(callFor, itself);
    return inOrder(items, callFor, { ...mapOptions, workers });
  };

  async function close() {
    await Promise.all([single, larger, timed].map((kept) => kept.opened?.close()));
  }

  // `close` does not refer to `map`, which is therefore collected with `call`.
  dropped.register(map, close);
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
