// Requests to Studio. The types are generated from its OpenAPI document.

/** @typedef {import("studio-api").components["schemas"]} Schemas */

/** It is kept for this tab and this port alone, and never in an address that is visited. */
const TOKEN = "token";

export class Refused extends Error {
  /** @param {Schemas["Problem"]} problem */
  constructor(problem) {
    super(problem.message);
    this.problem = problem;
  }
}

export class Unanswered extends Refused {}

/** @type {(error: unknown, ...codes: string[]) => boolean} */
export const hasCode = (error, ...codes) => error instanceof Refused && codes.includes(error.problem.code);

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/**
 * @param {string} method
 * @param {(string | number)[]} route
 * @param {Record<string, string | number | boolean | null | undefined>} query
 * @param {string} [body]
 * @returns {Promise<any>}
 */
async function request(method, route, query, body) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = { "X-Studio-Token": sessionStorage.getItem(TOKEN) ?? "", "Content-Type": "application/json" };
  let response, answer;
  try {
    response = await fetch(`/api/${route.map(encodeURIComponent).join("/")}?${search}`, { method, headers, body });
    answer = await response.json();
  } catch {
    throw new Unanswered({
      code: "",
      message: "Studio does not answer",
      hint: "Check that `touba studio` is running.",
    });
  }
  if (!response.ok) throw new Refused(answer.error);
  return answer;
}

/** @type {(route: (string | number)[], query?: Parameters<typeof request>[2]) => Promise<any>} */
export const get = (route, query = {}) => request("GET", route, query);

/** @type {typeof get} */
export const remove = (route, query = {}) => request("DELETE", route, query);

/** @type {(route: (string | number)[], body?: object) => Promise<any>} */
export const post = (route, body = {}) => request("POST", route, {}, JSON.stringify(body));

/** @type {typeof post} */
export const put = (route, body) => request("PUT", route, {}, JSON.stringify(body));

/**
 * Posts a body with one more key, whose JSON goes as it was typed, so that no number is rounded.
 * @param {(string | number)[]} route
 * @param {object} body
 * @param {[key: string, json: string, name: string]} typed
 */
export function postTyped(route, body, [key, json, name]) {
  try {
    JSON.parse(json);
  } catch (error) {
    throw new Refused({ code: "", message: `the ${name} is not JSON`, hint: /** @type {Error} */ (error).message });
  }
  return request("POST", route, {}, `${JSON.stringify(body).slice(0, -1)},"${key}":${json}}`);
}

/** @type {(order: Schemas["Order"], input?: string) => Promise<Schemas["CommandOutput"]>} */
export const start = (order, input) =>
  input === undefined ? post(["commands"], order) : postTyped(["commands"], order, ["input", input, "input"]);
