// `confine`, and the function that it returns.
import { fileURLToPath } from "node:url";

import { valueOf } from "./errors.js";
import { handlerFor } from "./function.js";
import { grantImports } from "./imports.js";
import { snapshot } from "./json.js";
import { Opening } from "./opening.js";
import { policyOf, wholeMilliseconds } from "./policy.js";
import { Asker } from "./questions.js";
import { currentSecrets, givenIn } from "./secrets.js";
import { serverIn } from "./server.js";

const OWN_OPTIONS = ["function", "pool", "reuse", "imports", "raises", "showStderr"];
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

  /** @type {Opening | undefined} */
  let opened;

  /** @param {object | undefined} secrets */
  function open(secrets) {
    const params = { handler, policy: structuredClone(policy), pool, reuse, secrets, show_stderr: options.showStderr, ask_hosts: asker.name };
    if (options.imports) grantImports(params.policy.sandbox, directory, file, specifiers);
    return new Opening(serverIn(directory), params);
  }

  /**
   * @param {unknown} [given]
   * @param {import("../types/index.js").CallOptions} [callOptions]
   */
  async function call(given = {}, { signal, abortSignal, timeoutMs } = {}) {
    const secrets = currentSecrets(policy, givenSecrets);
    const params = { input: snapshot(given), secrets, timeout_ms: wholeMilliseconds(timeoutMs), explain: options.explain };
    // It opens again after a refusal, whose cause may be gone, and after the server has died.
    if (!opened?.isUsable) opened = open(secrets);
    return valueOf(await opened.call(params, signal ?? abortSignal), raises);
  }

  async function close() {
    await opened?.close();
  }

  // `close` does not refer to `call`, which can therefore be collected.
  dropped.register(call, close);
  return Object.assign(call, { close });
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
