// From options to a policy.

import { LISTS, NUMBERS, POLICY_OPTIONS, SWITCHES } from "./options.js";

const KNOWN = [...POLICY_OPTIONS, "function", "policy", "pool", "reuse"];

/**
 * The policy, as in a file, that the options come to. It throws a TypeError for one that is unknown or misused.
 * @param {Record<string, any>} options
 */
export function policyOf(options) {
  // A restriction that is misspelt must not be dropped.
  const unknown = Object.keys(options).find((name) => !KNOWN.includes(name));
  if (unknown) throw new TypeError(`confine() has no option "${unknown}"; it has ${KNOWN.join(", ")}`);

  const policy = structuredClone(options.policy ?? {});
  // JSON would keep nothing of a Map, and so would drop its restrictions.
  if (Object.getPrototypeOf(policy) !== Object.getPrototypeOf(structuredClone({}))) {
    throw new TypeError("policy must be a plain object, with the keys of a policy file");
  }
  policy.grants = new Set(policy.grants);
  policy.sandbox ??= {};
  addLists(policy, options);
  for (const secret of options.secrets ?? []) addSecret(policy, secret);
  if (options.allowNetwork === true && policy.sandbox.network_hosts) {
    throw new TypeError("allowNetwork cannot be given together with hosts");
  }
  for (const [name, [keys, grants]] of Object.entries(SWITCHES)) {
    if (options[name] !== true) continue;
    for (const grant of grants) policy.grants.add(grant);
    for (const key of keys) set(policy, key, true);
  }
  for (const [name, key] of Object.entries(NUMBERS)) {
    if (options[name] !== undefined && options[name] !== null) set(policy, key, options[name]);
  }
  policy.sandbox.env = { ...policy.sandbox.env, ...options.env };
  policy.grants = [...policy.grants];
  return policy;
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
  policy.secrets.push(name);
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
 * @param {number | boolean} value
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

/**
 * A policy's secrets as they are now. The server's variables are those of its start.
 * @param {{ secrets?: unknown }} policy
 */
export function currentSecrets({ secrets }) {
  if (!Array.isArray(secrets) || !secrets.length) return undefined;
  return Object.fromEntries(secrets.map((name) => [name, process.env[name] ?? ""]));
}
