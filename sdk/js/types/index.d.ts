import type { PolicyOptions } from "./options.js";

/** The options of `confine`. */
export interface Options extends PolicyOptions {
  /** The function to call. The default is `handle`, else the default export. */
  function?: string;
  /** A policy as in a file, for the rest to add to. */
  policy?: { grants?: string[]; sandbox?: Record<string, unknown>; [key: string]: unknown };
  /** How many sandboxes to keep waiting. */
  pool?: number;
  /** With "fork", each call is a fork of one loaded process. For Python only. */
  reuse?: "none" | "fork";
}

/** A function that runs in a fresh sandbox on every call. It rejects with a `ToubaError`. */
export interface Confined<Input, Result> {
  /** Aborting the signal ends the sandbox. */
  (input?: Input, options?: { signal?: AbortSignal }): Promise<Result>;
  /** Ends the sandboxes that wait. A later call starts new ones. */
  close(): Promise<void>;
}

/** A call that was refused, or that ran and failed. It holds nothing that the function said. */
export class ToubaError extends Error {
  readonly code: string;
  readonly class?: string;
  readonly position?: { file: string; line: number; column?: number };
  /** Only a refusal has one. */
  readonly hint?: string;
}

/** What a run's entry is given. */
export interface Run<Input = unknown> {
  /** Under the hardened profile, a reference. */
  readonly input: Input;
  /** Calls a binding. It rejects with a `ToubaError`. */
  call<Result = unknown>(ref: string, input?: unknown): Promise<Result>;
}

/** Confines a function in a JavaScript or Python file. Nothing starts until the first call. */
export function confine<Input = unknown, Result = unknown>(file: string | URL, options?: Options): Confined<Input, Result>;
