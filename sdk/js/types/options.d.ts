// Written by `make contracts` from policies/src/options/table.rs. Do not edit.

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
  /** Like `--deny`. */
  deny?: string[];
  /** Like `--protect`. */
  protect?: string[];
  /** Like `--code`. */
  code?: string[];
  /** Like `--package`. */
  packages?: string[];
  /** Like `--preset`. */
  presets?: string[];
  /** Like `--allow-command`. */
  allowCommands?: string[];
  /** Like `--allow-process`. */
  allowProcess?: boolean;
  /** Like `--allow-host`. */
  allowHosts?: string[];
  /** Like `--allow-network`. */
  allowNetwork?: boolean;
  /** Like `--env`. */
  env?: Record<string, string>;
  /** Each is NAME, or NAME@HOST for one that the function never holds. */
  secrets?: string[];
  /** Like `--timeout`. */
  timeoutMs?: number;
}
