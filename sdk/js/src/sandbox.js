// `Sandbox`. Its methods are described with their types, in types/sandbox.d.ts.
import { constants } from "node:os";

import { runCode } from "./cells.js";
import { execute, spawn } from "./commands.js";
import { Session, bytesOf, partsOf } from "./session.js";

/** How large a file `read` takes unless it is told otherwise. A sandbox can claim a file of any size. */
const READ_LIMIT = 256 * 2 ** 20;

export class Sandbox {
  #session;
  directory = "";

  /** @param {import("../types/index.js").SandboxOptions} options */
  constructor(options = {}) {
    this.#session = new Session(options);
    this.#session.opened.then(
      ({ directory }) => (this.directory = directory),
      () => {},
    );
  }

  /** @param {import("../types/index.js").SandboxOptions} [options] */
  static async open(options) {
    const sandbox = new Sandbox(options);
    await sandbox.#session.opened;
    return sandbox;
  }

  async close() {
    await this.#session.close();
  }

  async [Symbol.asyncDispose ?? Symbol.for("nodejs.asyncDispose")]() {
    await this.close();
  }

  /** @param {string | string[]} command */
  exec(command, options = {}) {
    return execute(this.#session, command, options);
  }

  /** @param {string | string[]} command */
  spawn(command, options = {}) {
    return spawn(this.#session, command, options);
  }

  /** @param {string} code */
  runCode(code, options = {}) {
    return runCode(this.#session, code, options);
  }

  /** @param {string} path */
  async read(path, { limit = READ_LIMIT } = {}) {
    const parts = [];
    for (let offset = 0; ; ) {
      const { data, size, ended } = await this.#session.askAbout(path, "read", { path, offset });
      parts.push(Buffer.from(data, "base64"));
      offset += parts[parts.length - 1].length;
      if (Math.max(size, offset) > limit) {
        const error = new Error(`EFBIG: File is larger than the limit of ${limit} bytes, '${path}'`);
        throw Object.assign(error, { code: "EFBIG", errno: -constants.errno.EFBIG, path });
      }
      if (ended) return Buffer.concat(parts);
    }
  }

  /**
   * @param {string} path
   * @param {string | Uint8Array} data
   */
  async write(path, data) {
    for (const part of partsOf(bytesOf(data))) {
      await this.#session.askAbout(path, "write", { path, data: part.data, append: !part.isFirst });
    }
  }

  async list(path = ".") {
    return (await this.#session.askAbout(path, "list", { path })).entries.map(entryOf);
  }

  /** @param {string} path */
  async stat(path) {
    return entryOf(await this.#session.askAbout(path, "stat", { path }));
  }

  /** @param {string} path */
  async mkdir(path) {
    await this.#session.askAbout(path, "mkdir", { path });
  }

  /** @param {string} path */
  async remove(path) {
    await this.#session.askAbout(path, "remove", { path });
  }

  /** @param {number} port */
  async publish(port, hostPort = 0) {
    return (await this.#session.ask("publish", { port, host_port: hostPort })).host_port;
  }

  async snapshot() {
    return (await this.#session.ask("snapshot", {})).snapshot;
  }

  /** @param {string} snapshot */
  async restore(snapshot) {
    await this.#session.ask("restore", { snapshot });
  }
}

/** @param {any} entry */
function entryOf({ name, is_dir: isDir, is_link: isLink, size, mode, modified_ms: modified }) {
  return { name, isDir, isLink, size, mode, modified: new Date(modified) };
}
