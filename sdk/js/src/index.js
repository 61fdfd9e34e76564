// `confine`, and the function that it returns.
import { fileURLToPath } from "node:url";

import { Opening } from "./opening.js";
import { currentSecrets, policyOf } from "./policy.js";
import { ToubaError, serverIn } from "./server.js";

export { ToubaError };

/** @type {FinalizationRegistry<() => void>} */
const dropped = new FinalizationRegistry((close) => close());

/**
 * Copies an input as JSON. The caller may change its object as soon as the call has returned a promise.
 * @param {unknown} input
 */
function snapshot(input) {
  const text = JSON.stringify(input, (_, part) => {
    if (typeof part === "number" && !Number.isFinite(part)) throw new TypeError(`the input holds ${part}, which is not JSON`);
    return part;
  });
  if (text === undefined) throw new TypeError(`the input is a ${typeof input}, which is not JSON`);
  return JSON.parse(text);
}

/** @type {typeof import("../types/index.js").confine} */
export function confine(file, options = {}) {
  const path = file instanceof URL ? fileURLToPath(file) : file;
  const policy = policyOf(options);
  if (/\.[cm]?js(:\w+)?$/.test(path)) policy.sandbox.interpreter ??= process.execPath;
  const handler = options.function ? `${path}:${options.function}` : path;
  const params = { handler, policy, pool: options.pool, reuse: options.reuse };
  const directory = process.cwd();

  /** @type {Opening | undefined} */
  let opened;

  /**
   * @param {unknown} [given]
   * @param {{ signal?: AbortSignal }} [options]
   */
  async function call(given = {}, { signal } = {}) {
    const input = snapshot(given);
    const secrets = currentSecrets(policy);
    // It opens again after a refusal, whose cause may be gone, and after the server has died.
    if (!opened?.isUsable) opened = new Opening(serverIn(directory), { ...params, secrets });
    const outcome = await opened.call({ input, secrets }, signal);
    if (!outcome.ok) throw new ToubaError(outcome.error);
    return outcome.value;
  }

  async function close() {
    await opened?.close();
  }

  // `close` does not refer to `call`, which can therefore be collected.
  dropped.register(call, close);
  return Object.assign(call, { close });
}
