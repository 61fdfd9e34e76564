/// <reference lib="esnext.disposable" />
import type { CommonOptions, NetworkProblem } from "./index.js";

/** The options of a `Sandbox`, whose `timeoutMs` is its lifetime. */
export interface SandboxOptions extends CommonOptions {
  /** A directory of the host's to read, write and work in, in place of a private one. */
  workspace?: string;
  /** The id of a snapshot, whose files the sandbox starts with. */
  snapshot?: string;
}

export interface WaitOptions {
  timeoutMs?: number | undefined;
  signal?: AbortSignal | undefined;
}

export interface CommandOptions extends WaitOptions {
  cwd?: string;
  /** These are added to the sandbox's own. */
  env?: Record<string, string>;
}

/** Functions that are given text as it is printed. The sandbox waits for each promise that they return. */
export interface StreamOptions {
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
}

export interface ExecOptions extends CommandOptions, StreamOptions {
  stdin?: string | Uint8Array;
}

export interface SpawnOptions extends CommandOptions {
  /** Gives it a terminal. */
  pty?: boolean | { rows: number; columns: number };
}

export interface RunCodeOptions extends WaitOptions, StreamOptions {
  /** Functions that the code can call. They run here, unconfined. Keyword arguments come last, as one object. */
  tools?: Record<string, (...args: any[]) => unknown>;
}

/** How a command ended. One that fails is a result too. */
export interface CommandResult {
  /** As in a shell: 127 for a missing program, and 128 more than the number of a signal that killed it. */
  exitCode: number;
  signal: number | null;
  stdout: string;
  stderr: string;
  timedOut: boolean;
  /** Whether the middle of either stream was cut out. */
  truncated: boolean;
  /** The hosts that were refused or failed since the last result, if any were. */
  networkProblems?: NetworkProblem[];
}

/** All that one `runCode` has given. A cell that fails is a result too. */
export interface Cell {
  /** The `repr` of the last expression. */
  text: string | null;
  stdout: string;
  stderr: string;
  error: { name: string; message: string; traceback: string } | null;
  /** Each value and figure that was shown, in its forms by their MIME types. An image is in Base64. */
  results: Array<Record<string, unknown>>;
  /** The PNGs among the results. */
  images: Buffer[];
  timedOut: boolean;
  /** Whether any of this was cut or left out for its size. */
  truncated: boolean;
  /** Whether the variables of earlier cells are lost. */
  restarted: boolean;
  /** The hosts that were refused or failed since the last result, if any were. */
  networkProblems?: NetworkProblem[];
}

/** A file or directory. All but `isLink` describe what a link leads to, if it leads anywhere. */
export interface Entry {
  name: string;
  isDir: boolean;
  isLink: boolean;
  size: number;
  /** The bits of permission. */
  mode: number;
  modified: Date;
}

/** A command that `spawn` has started. To iterate over it is to `read` until it ends. */
export interface Process extends AsyncIterable<Buffer> {
  /** Its id inside the sandbox, or 0 if its program could not be run. */
  readonly pid: number;
  /** Waits for more of its stdout and stderr. That is empty at their end. A timeout rejects with ETIMEDOUT. */
  read(options?: WaitOptions): Promise<Buffer>;
  /** Writes to its input. With `end`, that is then closed. */
  write(data: string | Uint8Array, options?: { end?: boolean }): Promise<void>;
  /** Sends a signal to its process group, unless it has ended. */
  signal(signal: NodeJS.Signals | number): Promise<void>;
  /** Kills it with its descendants. */
  kill(): Promise<void>;
  /** Changes the size of its terminal. */
  resize(rows: number, columns: number): Promise<void>;
  /** Waits for its end, and gives all that it printed. After a timeout it is still running. */
  wait(options?: WaitOptions): Promise<CommandResult>;
}

/**
 * A confined place that keeps its files, processes and variables until it is closed.
 *
 * With no options it has a private working directory, a shell and Python, but no data of the host's and no network. A
 * method rejects with a `ToubaError` once the sandbox has ended, as it does at one of its limits.
 */
export class Sandbox implements AsyncDisposable {
  /** Opens a sandbox, and rejects if its policy is refused. */
  static open(options?: SandboxOptions): Promise<Sandbox>;
  /** Begins to open one. A refusal then rejects its first use. */
  constructor(options?: SandboxOptions);
  /** The working directory, as a path inside, once the sandbox is open. Relative paths start there. */
  readonly directory: string;
  /** Ends the sandbox. None of its processes or private files exists then. */
  close(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;

  /** Runs a string in `sh`, or a program with its arguments. What it leaves in the background goes on. */
  exec(command: string | string[], options?: ExecOptions): Promise<CommandResult>;
  /** Starts a command, and does not wait for it. */
  spawn(command: string | string[], options?: SpawnOptions): Promise<Process>;
  /** Runs Python with the variables of earlier cells. */
  runCode(code: string, options?: RunCodeOptions): Promise<Cell>;

  /** Gives a file's content. Like the methods below, it rejects as `fs` does, with a `code` such as ENOENT. */
  read(path: string, options?: { limit?: number }): Promise<Buffer>;
  /** Writes a file, and makes the directories above it. */
  write(path: string, data: string | Uint8Array): Promise<void>;
  /** Gives what is in a directory, in the order of the names. */
  list(path?: string): Promise<Entry[]>;
  stat(path: string): Promise<Entry>;
  /** Makes a directory and those above it, unless it is there. */
  mkdir(path: string): Promise<void>;
  /** Removes a file, or a directory with all that it holds. */
  remove(path: string): Promise<void>;

  /** Makes a port inside reachable on 127.0.0.1, and gives the port that it has there. By default, any free one. */
  publish(port: number, hostPort?: number): Promise<number>;

  /** Saves all files, and gives an id for `restore` or for the option `snapshot`. It outlasts this program. */
  snapshot(): Promise<string>;
  /** Makes the files what they were in a snapshot. Processes and variables stay as they are. */
  restore(snapshot: string): Promise<void>;
}
