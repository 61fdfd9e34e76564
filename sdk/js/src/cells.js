// The cells of a lasting sandbox, and their calls of the host's tools.
import { refuseUnknown } from "./commands.js";
import { snapshot } from "./json.js";
import { wholeMilliseconds } from "./policy.js";
import { MAX_LINE_BYTES } from "./server.js";
import { Listeners, ignore } from "./session.js";

/** How much of a tool's error the cell is told. */
const MAX_MESSAGE_CHARACTERS = 16 * 2 ** 10;

/**
 * @param {import("./session.js").Session} session
 * @param {string} code
 * @param {import("../types/index.js").RunCodeOptions} options
 * @returns {Promise<import("../types/index.js").Cell>}
 */
export async function runCode(session, code, options) {
  refuseUnknown(options, ["tools", "onStdout", "onStderr"]);
  const [tools, listeners, { signal }] = [checked(options.tools ?? {}), new Listeners(options), options];
  const params = { code, timeout_ms: wholeMilliseconds(options.timeoutMs), tools: [...tools.keys()], stream: listeners.streams.length > 0 };
  let step = await session.ask("run_code", params, signal);
  try {
    for (;;) {
      if (step.output) await listeners.tell(step.output, "result" in step);
      if (step.result) return cellOf(step.result);
      const reply = step.call && (await call(tools, step.call));
      step = await session.ask("resume", { cell: step.cell, reply }, signal);
    }
  } catch (error) {
    if (!step.result) await session.ask("interrupt", { cell: step.cell }).catch(ignore);
    throw error;
  }
}

/** @param {Record<string, Function>} tools */
function checked(tools) {
  const entries = tools instanceof Map ? [...tools] : Object.entries(tools);
  for (const [name, tool] of entries) {
    if (!/^[\p{ID_Start}_]\p{ID_Continue}*$/u.test(name) || typeof tool !== "function") {
      throw new TypeError(`the tool "${name}" must be a function, under a name that Python code can use`);
    }
  }
  return new Map(entries);
}

/**
 * Calls a tool, and gives the reply for the cell. Keyword arguments come last, as one object.
 * @param {Map<string, any>} tools
 * @param {{ name: string, args: unknown[], kwargs: object }} call
 */
async function call(tools, { name, args, kwargs }) {
  try {
    const value = snapshot((await tools.get(name)(...args, ...(Object.keys(kwargs).length ? [kwargs] : []))) ?? null, "the tool's result");
    if (Buffer.byteLength(JSON.stringify(value)) > MAX_LINE_BYTES - 1024) throw new RangeError("the tool's result is too large");
    return { value };
  } catch (/** @type {any} */ error) {
    // This replaces half a surrogate pair.
    const text = (/** @type {unknown} */ part) => Buffer.from(String(part).slice(0, MAX_MESSAGE_CHARACTERS)).toString();
    return { error: { name: text(error?.name ?? "Error"), message: text(error?.message ?? error) } };
  }
}

/** @param {any} result */
function cellOf({ text, stdout, stderr, error, results, timed_out: timedOut, truncated, restarted, network_problems: networkProblems }) {
  const pngs = results.flatMap((/** @type {any} */ result) => result["image/png"] ?? []);
  const images = pngs.map((/** @type {string} */ png) => Buffer.from(png, "base64"));
  return { text, stdout, stderr, error, results, images, timedOut, truncated, restarted, ...(networkProblems && { networkProblems }) };
}
