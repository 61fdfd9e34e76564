// Written by `make contracts` from policies/src/options/table.rs. Do not edit.

/** The options that make up a policy. */
export const POLICY_OPTIONS = [
  "dev",
  "read",
  "write",
  "rw",
  "deny",
  "protect",
  "code",
  "packages",
  "presets",
  "allowCommands",
  "allowProcess",
  "allowHosts",
  "allowNetwork",
  "env",
  "secrets",
  "timeoutMs",
];

/** Each option that takes a list: the keys of `sandbox` that it adds to, and the grants that it implies. */
export const LISTS = {
  read: [["read_paths"], ["filesystem_read"]],
  write: [["write_paths"], ["filesystem_write"]],
  rw: [["read_paths", "write_paths"], ["filesystem_read", "filesystem_write"]],
  deny: [["deny_paths"], []],
  protect: [["protect_paths"], []],
  code: [["code_paths"], []],
  packages: [["packages"], []],
  presets: [["presets"], ["process"]],
  allowCommands: [["allowed_commands"], ["process"]],
  allowHosts: [["network_hosts"], ["network"]],
  secrets: [[], ["secret_read"]],
};

/** Each option that is true or false: the dotted keys that it sets, and the grants that it gives. */
export const SWITCHES = {
  dev: [["sandbox.dev"], ["filesystem_read", "filesystem_write", "process"]],
  allowProcess: [[], ["process"]],
  allowNetwork: [[], ["network"]],
};

/** Each option that takes a number: its dotted key. */
export const NUMBERS = {
  timeoutMs: "timeout_ms",
};
