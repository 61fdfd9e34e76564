import { fileURLToPath } from "node:url";

import { policyOf } from "./policy.js";
import { ToubaError, serverIn } from "./server.js";

export { ToubaError };

/** @type {FinalizationRegistry<() => void>} */
const dropped = new FinalizationRegistry((close) => close());

/** @type {typeof import("../types/index.js").confine} */
export function confine(file, options = {}) {
  const path = file instanceof URL ? fileURLToPath(file) : file;
  const policy = policyOf(options);
  if (/\.[cm]?js(:\w+)?$/.test(path)) policy.sandbox.interpreter ??= process.execPath;
  const handler = options.function ? `${path}:${options.function}` : path;
  const params = { handler, policy, pool: options.pool, reuse: options.reuse };
  const directory = process.cwd();

  /** @type {{ server: import("./server.js").Server, handle: Promise<{ id: string }> } | undefined} */
  let opened;

  // It opens again after a refusal, whose cause may be gone, and after the server has died.
  function open() {
    if (opened?.server.isAlive) return opened;
    const server = serverIn(directory);
    const attempt = { server, handle: server.request("open", params) };
    attempt.handle.catch(() => (opened = opened === attempt ? undefined : opened));
    return (opened = attempt);
  }

  /**
   * @param {unknown} [input]
   * @param {{ signal?: AbortSignal }} [options]
   */
  async function call(input = {}, { signal } = {}) {
    const { server, handle } = open();
    const outcome = await server.request("call", { ...(await handle), input }, signal);
    if (!outcome.ok) throw new ToubaError(outcome.error);
    return outcome.value;
  }

  async function close() {
    const last = opened;
    opened = undefined;
    // What failed to open, or died with its server, needs no closing.
    await last?.handle.then((handle) => last.server.request("close", handle)).catch(() => {});
  }

  // `close` does not refer to `call`, which can therefore be collected.
  dropped.register(call, close);
  return Object.assign(call, { close });
}
