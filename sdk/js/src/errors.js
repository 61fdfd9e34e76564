// What a call or a sandbox rejects with.
import { BY_FLAG, LISTS } from "./options.js";

export class ToubaError extends Error {
  /** @param {{ code: string, [key: string]: any }} error */
  constructor(error) {
    const place = error.position && `at ${Object.values(error.position).join(":")}`;
    const line = [error.code, error.class, place, error.message, error.hint && `(${error.hint})`].filter(Boolean).join(" ");
    const said = error.detail ? `: ${error.detail.name}: ${error.detail.message}` : "";
    const denials = (error.denied ?? []).map((/** @type {string} */ denial) => `denied: ${denial}`);
    const problems = (error.networkProblems ?? []).map((/** @type {any} */ { host, reason }) => `network: ${host ? `${host}: ` : ""}${reason}`);
    super([line + said, ...(denials.length ? denials : problems)].join("\n"));
    this.name = "ToubaError";
    this.code = error.code;
    this.class = error.class;
    this.position = error.position;
    this.hint = error.hint;
    if (error.detail) this.detail = error.detail;
    if (error.denied) this.denied = error.denied;
    if (error.networkProblems) this.networkProblems = error.networkProblems;
  }

  /**
   * A run makes the errors of its entry's calls without this module.
   * @param {unknown} value
   */
  static [Symbol.hasInstance](value) {
    return value instanceof Error && value.name === "ToubaError";
  }
}

/**
 * Turns the error of a response into an exception. One that a sandbox met inside has a `code`, as those of `fs` do.
 * @param {{ message?: string, data?: any }} error
 */
export function errorOf({ message, data }) {
  if (data?.errno) return Object.assign(new Error(`${data.code}: ${message}`), { code: data.code, errno: -data.errno });
  return data ? new ToubaError(data) : new TypeError(message);
}

/**
 * Gives the value of a call, or throws its failure.
 * @param {any} outcome
 * @param {Array<new (message: string) => Error>} raises
 */
export function valueOf(outcome, raises) {
  const denied = outcome.denied?.map(describeDenial);
  for (const line of denied ?? []) process.stderr.write(`touba: denied: ${line}\n`);
  if (outcome.ok) return outcome.value;

  const error = new ToubaError({ ...outcome.error, denied, networkProblems: outcome.network_problems });
  const names = error.detail && error.code === "ToolHandlerProcessError" ? [error.detail.name, error.class] : [];
  const [Own] = names.flatMap((name) => raises.filter((kind) => kind.name === name));
  throw Own ? Object.assign(new Own(error.detail.message), { cause: error }) : error;
}

/**
 * Words a denial with the option that would allow it. The function chose the names in it.
 * @param {{ attempt: string, flag: string | null, value: string | null, remark: string | null }} denial
 */
function describeDenial({ attempt, flag, value, remark }) {
  const option = flag && BY_FLAG[flag];
  const allowing = option && `allow with ${option}: ${option in LISTS ? JSON.stringify([value]) : "true"}`;
  const line = `${attempt}: ${allowing ? allowing + (remark ? ` (${remark})` : "") : remark}`;
  return line.replace(/[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}
