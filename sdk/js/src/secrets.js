// The values of secrets: those that are given, and those that come from this process's variables.

/** No log of a `Secret` shows its value. @type {WeakMap<Secret, string>} */
const values = new WeakMap();

export class Secret {
  /**
   * @param {string} value
   * @param {{ hosts?: string[] }} options
   */
  constructor(value, options = {}) {
    const { hosts, ...others } = options;
    // To hand the value over would be the opposite of what was meant.
    if (Object.keys(others).length || ("hosts" in options && !(Array.isArray(hosts) && hosts.length))) {
      throw new TypeError("write new Secret(value, { hosts: [...] }), or new Secret(value) for one that the sandbox holds");
    }
    this.hosts = hosts && [...hosts];
    values.set(this, value);
  }
}

/**
 * Gives the secrets that the option `secrets` has by value.
 * @param {any} secrets
 * @returns {Map<string, Secret>}
 */
export function givenIn(secrets) {
  if (!secrets || typeof secrets !== "object" || Array.isArray(secrets)) return new Map();
  const given = new Map(secrets instanceof Map ? secrets : Object.entries(secrets));
  if ([...given].some(([name, secret]) => !(secret instanceof Secret) || name.includes("@"))) {
    throw new TypeError("secrets takes an array of names, or an object that gives each name a new Secret(value, { hosts })");
  }
  return given;
}

/**
 * Gives the option `secrets` as an array of NAME and NAME@HOST.
 * @param {any} secrets
 */
export function entriesOf(secrets) {
  if (!secrets || typeof secrets !== "object" || Array.isArray(secrets)) return secrets;
  return [...givenIn(secrets)].flatMap(([name, { hosts }]) => hosts?.map((host) => `${name}@${host}`) ?? [name]);
}

/**
 * A policy's secrets as they are now. The server's variables are those of its start.
 * @param {{ secrets?: unknown }} policy
 * @param {Map<string, Secret>} given
 */
export function currentSecrets({ secrets }, given) {
  if (!Array.isArray(secrets) || !secrets.length) return undefined;
  const valueOf = (/** @type {Secret | undefined} */ secret, /** @type {string} */ name) => (secret ? values.get(secret) : process.env[name]);
  return Object.fromEntries(secrets.map((name) => [name, valueOf(given.get(name), name) ?? ""]));
}
