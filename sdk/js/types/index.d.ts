import type { PolicyOptions } from "./options.js";

export * from "./sandbox.js";

/** The options that `confine` and `Sandbox` share. */
export interface CommonOptions extends PolicyOptions {
  /** A policy as in a file, for the rest to add to. */
  policy?: { grants?: string[]; sandbox?: Record<string, unknown>; [key: string]: unknown };
  /** Say on stderr what the sandbox denies, and what would allow it. This is slower. */
  explain?: boolean;
  /** Is called with each host and port that is not listed. The connection waits for its answer. */
  askHosts?: (host: string, port: number) => HostAnswer | Promise<HostAnswer>;
}

/** With "run", it is allowed until the function or the sandbox is closed. */
export type HostAnswer = "once" | "run" | "no";

/** A secret by its value. With `hosts`, the sandbox gets a placeholder, and the value goes to those hosts alone. */
export class Secret {
  constructor(value: string, options?: { hosts: string[] });
  readonly hosts: string[] | undefined;
}

/** A host that was refused or failed, or a request in which a secret was not filled in. */
export interface NetworkProblem {
  /** With its port, if that is known. A function's failure names it only with `errorDetail`. */
  host?: string;
  code: string;
  reason: string;
}

/** The options of `confine`. */
export interface Options extends CommonOptions {
  /** The function to call. The default is `handle`, else the default export. */
  function?: string;
  /** How many sandboxes to keep waiting. */
  pool?: number;
  /** With "fork", each call is a fork of one loaded process. For Python only. */
  reuse?: "none" | "fork";
  /** Grant the files and packages that the function imports, as its source names them. */
  imports?: boolean;
  /** The errors that are thrown again outside, made from the message alone. This needs `errorDetail`. */
  raises?: Array<new (message: string) => Error>;
  /** Copy what the function prints to stderr. It may hold the function's data. */
  showStderr?: boolean;
}

/** The options of one call. */
export interface CallOptions {
  /** Aborting it ends the sandbox. */
  signal?: AbortSignal | undefined;
  /** The same, under the name that Vercel's AI SDK gives it. */
  abortSignal?: AbortSignal | undefined;
  /** This takes the place of the policy's timeout. */
  timeoutMs?: number | undefined;
}

/** The options of `map`. */
export interface MapOptions {
  /** How many calls run at once. The default is one for each core. */
  workers?: number | undefined;
  /** Yield an item's error in place of its result. Otherwise it is thrown when its turn comes, which ends the rest. */
  returnExceptions?: boolean | undefined;
  /** Aborting it ends every call. */
  signal?: AbortSignal | undefined;
  /** This takes the place of the policy's timeout, for each item. */
  timeoutMs?: number | undefined;
}

/** A function that runs in a fresh sandbox on every call. It rejects with a `ToubaError`. */
export interface Confined<Input, Result> {
  (input?: Input, options?: CallOptions): Promise<Result>;
  /** Calls the function for each item, several at once, and yields the results in order. */
  map(items: Iterable<Input> | AsyncIterable<Input>, options?: MapOptions & { returnExceptions?: false | undefined }): AsyncGenerator<Result, void>;
  map(items: Iterable<Input> | AsyncIterable<Input>, options: MapOptions): AsyncGenerator<Result | Error, void>;
  /** Ends the sandboxes that wait. A later call starts new ones. */
  close(): Promise<void>;
}

/** A call that was refused, or that ran and failed. Unless you ask, it holds nothing that the function said. */
export class ToubaError extends Error {
  readonly code: string;
  readonly class?: string;
  readonly position?: { file: string; line: number; column?: number };
  /** What to do next, after a refusal or the end of a lasting sandbox. */
  readonly hint?: string;
  /** What the function said, which `errorDetail` asks for. It can hold data, and need not be true. */
  readonly detail?: { name: string; message: string; traceback?: string };
  /** With `explain`, a line for each thing that the sandbox denied. */
  readonly denied?: string[];
  readonly networkProblems?: NetworkProblem[];
}

/** What a run's entry is given. */
export interface Run<Input = unknown> {
  /** Under the hardened profile, a reference. */
  readonly input: Input;
  /** Calls a binding. It rejects with a `ToubaError`. */
  call<Result = unknown>(ref: string, input?: unknown): Promise<Result>;
}

/** Confines a function in a JavaScript, TypeScript or Python file. Nothing starts until the first call. */
export function confine<Input = unknown, Result = unknown>(file: string | URL, options?: Options): Confined<Input, Result>;
/** Confines a function. Unless another module exports it, it sees its file's imports but none of its other variables. */
export function confine<Input, Result>(target: (input: Input) => Result, options?: Options): Confined<Input, Awaited<Result>>;
