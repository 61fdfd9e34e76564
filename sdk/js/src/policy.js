// From options to a policy.

import { LISTS, POLICY_OPTIONS, SWITCHES, VALUES } from "./options.js";
import { entriesOf } from "./secrets.js";

/**
 * The policy, as in a file, that the options come to. It throws a TypeError for one that is unknown or misused.
 * @param {Record<string, any>} options
 * @param {string} taker The name of the function that was given them.
 * @param {string[]} ownOptions Those that it takes beside the policy's.
 */
export function policyOf(options, taker, ownOptions) {
  // A restriction that is misspelt must not be dropped.
  const known = [...POLICY_OPTIONS, "policy", "explain", "askHosts", ...ownOptions];
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`${taker}() has no option "${unknown}"; it has ${known.join(", ")}`);

  const policy = structuredClone(options.policy ?? {});
  // JSON would keep nothing of a Map, and so would drop its restrictions.
  if (Object.getPrototypeOf(policy) !== Object.getPrototypeOf(structuredClone({}))) {
    throw new TypeError("policy must be a plain object, with the keys of a policy file");
  }
  policy.grants = new Set(policy.grants);
  policy.sandbox ??= {};
  const secrets = entriesOf(options.secrets);
  addLists(policy, { ...options, secrets });
  for (const secret of secrets ?? []) addSecret(policy, secret);
  if (options.allowNetwork === true && policy.sandbox.network_hosts) {
    throw new TypeError("allowNetwork cannot be given together with hosts");
  }
  for (const [name, [keys, grants]] of Object.entries(SWITCHES)) {
    if (options[name] !== true) continue;
    for (const grant of grants) policy.grants.add(grant);
    for (const key of keys) set(policy, key, true);
  }
  for (const [name, [key, kind, grants]] of Object.entries(VALUES)) {
    const value = options[name];
    if (value === undefined || value === null) continue;
    // JSON would make null of it, and so the default.
    if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`${name} takes a finite number`);
    set(policy, key, kind === "size" && typeof value === "string" ? bytesOf(name, value) : value);
    for (const grant of grants) policy.grants.add(grant);
  }
  policy.sandbox.env = { ...policy.sandbox.env, ...options.env };
  policy.grants = [...policy.grants];
  return policy;
}

/**
 * Reads a size as the flags do: K, M, G and T are binary, as in KiB, and kB, MB, GB and TB are decimal.
 * @param {string} name
 * @param {string} size
 */
function bytesOf(name, size) {
  const parts = /^(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?b?)|b)?$/.exec(size.trim().toLowerCase());
  if (!parts) throw new TypeError(`${name} takes a number of bytes, or one with a unit, such as "256M"`);
  const [, number, prefix = " ", ending] = parts;
  return Math.round(Number(number) * (ending === "b" ? 1000 : 1024) ** " kmgt".indexOf(prefix));
}

/**
 * Checks a timeout, and gives it in whole milliseconds.
 * @param {number} [timeoutMs]
 */
export function wholeMilliseconds(timeoutMs) {
  if (timeoutMs === undefined || timeoutMs === null) return undefined;
  if (!Number.isFinite(timeoutMs) || timeoutMs < 0) throw new TypeError("timeoutMs takes a finite number, and no negative one");
  return Math.round(timeoutMs);
}

/**
 * @param {Record<string, any>} policy
 * @param {Record<string, any>} options
 */
function addLists({ sandbox, grants }, options) {
  for (const [name, [keys, implied]] of Object.entries(LISTS)) {
    const items = options[name] ?? [];
    // Taken letter by letter, "/data" would grant "/".
    if (!Array.isArray(items)) throw new TypeError(`${name} takes an array: write ${name}: [...]`);
    if (!items.length) continue;
    for (const key of keys) sandbox[key] = [...(sandbox[key] ?? []), ...items];
    for (const grant of implied) grants.add(grant);
  }
  // An empty list of hosts allows none, even with the grant.
  if (options.allowHosts) sandbox.network_hosts ??= [];
}

/**
 * Adds NAME, or NAME@HOST, which also allows that host.
 * @param {Record<string, any>} policy
 * @param {string} secret
 */
function addSecret(policy, secret) {
  const [name, host] = secret.split(/@(.*)/s);
  policy.secrets ??= [];
  if (!policy.secrets.includes(name)) policy.secrets.push(name);
  if (host === undefined) return;

  const { sandbox } = policy;
  sandbox.secret_hosts ??= {};
  sandbox.secret_hosts[name] ??= [];
  sandbox.secret_hosts[name].push(host);
  sandbox.network_hosts ??= [];
  sandbox.network_hosts.push(host);
  policy.grants.add("network");
}

/**
 * @param {Record<string, any>} policy
 * @param {string} dottedKey
 * @param {unknown} value
 */
function set(policy, dottedKey, value) {
  const keys = dottedKey.split(".");
  let inner = policy;
  for (const key of keys.slice(0, -1)) {
    inner[key] ??= {};
    inner = inner[key];
  }
  inner[keys[keys.length - 1]] = value;
}
