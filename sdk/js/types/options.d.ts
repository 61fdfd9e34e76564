// Written by `make contracts` from policies/src/options/table.rs. Do not edit.
import type { Secret } from "./index.js";

/** Like the flags that they are named for, these imply their grants. */
export interface PolicyOptions {
  /** Like `--dev`. */
  dev?: boolean;
  /** Like `--read`. */
  read?: string[];
  /** Like `--write`. */
  write?: string[];
  /** Like `--rw`. */
  rw?: string[];
  /** Like `--undoable`. */
  undoable?: boolean;
  /** Like `--deny`. */
  deny?: string[];
  /** Like `--protect`. */
  protect?: string[];
  /** Like `--code`. */
  code?: string[];
  /** Like `--package`. */
  packages?: string[];
  /** Like `--interpreter`. */
  interpreter?: string;
  /** Like `--preset`. */
  presets?: string[];
  /** Like `--allow-command`. */
  allowCommands?: string[];
  /** Like `--state`. */
  state?: string;
  /** Like `--allow-process`. */
  allowProcess?: boolean;
  /** Like `--socket`. */
  sockets?: string[];
  /** Like `--allow-host`. */
  allowHosts?: string[];
  /** Like `--allow-network`. */
  allowNetwork?: boolean;
  /** Like `--publish`. */
  publish?: (number | string)[];
  /** Like `--env`. */
  env?: Record<string, string>;
  /** Each is NAME, or NAME@HOST for one that the function never holds. Or each name with its `Secret`. */
  secrets?: string[] | Record<string, Secret>;
  /** Like `--error-detail`. */
  errorDetail?: "none" | "message" | "traceback";
  /** Like `--timeout`. */
  timeoutMs?: number;
  /** Like `--max-payload`. In bytes, or with a unit, as in "256M". */
  maxPayload?: number | string;
  /** Like `--max-output`. In bytes, or with a unit, as in "256M". */
  maxOutput?: number | string;
  /** Like `--max-memory`. In bytes, or with a unit, as in "256M". */
  maxMemory?: number | string;
  /** Like `--max-tasks`. */
  maxTasks?: number;
  /** Like `--max-cpu`. */
  maxCpuMs?: number;
  /** Like `--max-file`. In bytes, or with a unit, as in "256M". */
  maxFile?: number | string;
  /** Like `--max-temp`. In bytes, or with a unit, as in "256M". */
  maxTemp?: number | string;
}
