// Puts the server's questions about hosts to the functions that were given as `askHosts`.

/** @type {Map<string, WeakRef<Asker>>} */
const askers = new Map();
/** @type {FinalizationRegistry<string>} */
const dropped = new FinalizationRegistry((name) => askers.delete(name));
let count = 0;

/** A function with the name by which the server knows it. It is asked for as long as this object lives. */
export class Asker {
  /** @type {string | undefined} */
  name;

  /** @param {import("../types/index.js").CommonOptions} options */
  constructor({ askHosts }) {
    this.ask = askHosts;
    if (askHosts === undefined) return;
    if (typeof askHosts !== "function") throw new TypeError('askHosts takes a function of the host and the port, which returns "once", "run" or "no"');
    this.name = String(count++);
    askers.set(this.name, new WeakRef(this));
    dropped.register(this, this.name);
  }
}

/**
 * Gives the answer to a question. Any failure is printed, and refuses the host.
 * @param {{ asker: string, host: string, port: number }} question
 */
export async function answerTo({ asker, host, port }) {
  try {
    const ask = askers.get(asker)?.deref()?.ask;
    const answer = ask ? await ask(host, port) : "no";
    if (["once", "run", "no"].includes(answer)) return answer;
    throw new TypeError('askHosts must return "once", "run" or "no"');
  } catch (error) {
    process.stderr.write(`touba: ${host}:${port} is refused, because of ${error}\n`);
    return "no";
  }
}
