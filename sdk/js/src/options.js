// Written by `make contracts` from policies/src/options/table.rs. Do not edit.

/** The options that make up a policy. */
export const POLICY_OPTIONS = [
  "dev",
  "read",
  "write",
  "rw",
  "undoable",
  "deny",
  "protect",
  "code",
  "packages",
  "interpreter",
  "presets",
  "allowCommands",
  "state",
  "allowProcess",
  "sockets",
  "allowHosts",
  "allowNetwork",
  "publish",
  "env",
  "secrets",
  "errorDetail",
  "timeoutMs",
  "maxPayload",
  "maxOutput",
  "maxMemory",
  "maxTasks",
  "maxCpuMs",
  "maxFile",
  "maxTemp",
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
  sockets: [["local_sockets"], ["network_local"]],
  allowHosts: [["network_hosts"], ["network"]],
  publish: [["published_ports"], []],
  secrets: [[], ["secret_read"]],
};

/** Each option that is true or false: the dotted keys that it sets, and the grants that it gives. */
export const SWITCHES = {
  dev: [["sandbox.dev"], ["filesystem_read", "filesystem_write", "process"]],
  undoable: [["sandbox.undoable"], []],
  allowProcess: [[], ["process"]],
  allowNetwork: [[], ["network"]],
};

/** Each option that takes one value: its dotted key, the kind of that value, and its grants. @type {Record<string, [string, string, string[]]>} */
export const VALUES = {
  interpreter: ["sandbox.interpreter", "text", []],
  state: ["sandbox.state_dir", "text", ["filesystem_read", "filesystem_write"]],
  errorDetail: ["error_detail", "text", []],
  timeoutMs: ["timeout_ms", "time", []],
  maxPayload: ["max_payload_bytes", "size", []],
  maxOutput: ["sandbox.limits.max_output_bytes", "size", []],
  maxMemory: ["sandbox.limits.max_memory_bytes", "size", []],
  maxTasks: ["sandbox.limits.max_tasks", "count", []],
  maxCpuMs: ["sandbox.limits.max_cpu_ms", "time", []],
  maxFile: ["sandbox.limits.max_file_bytes", "size", []],
  maxTemp: ["sandbox.limits.max_temp_bytes", "size", []],
};

/** The option for each flag. @type {Record<string, string>} */
export const BY_FLAG = {
  "dev": "dev",
  "read": "read",
  "write": "write",
  "rw": "rw",
  "undoable": "undoable",
  "deny": "deny",
  "protect": "protect",
  "code": "code",
  "package": "packages",
  "interpreter": "interpreter",
  "preset": "presets",
  "allow-command": "allowCommands",
  "state": "state",
  "allow-process": "allowProcess",
  "socket": "sockets",
  "allow-host": "allowHosts",
  "allow-network": "allowNetwork",
  "publish": "publish",
  "env": "env",
  "secret": "secrets",
  "error-detail": "errorDetail",
  "timeout": "timeoutMs",
  "max-payload": "maxPayload",
  "max-output": "maxOutput",
  "max-memory": "maxMemory",
  "max-tasks": "maxTasks",
  "max-cpu": "maxCpuMs",
  "max-file": "maxFile",
  "max-temp": "maxTemp",
};
