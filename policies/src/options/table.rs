//! The rows, in the order in which `--help` lists their flags.

use std::path::Path;

use touba_base::paths::is_bare_name;

use super::row::InWorkspace::{Kept, KeptIf};
use super::row::OptionKind::{
    Boolean, Detail, Hosts, Names, Number, OnePath, Paths, Ports, Program, Programs, SecretHosts, Secrets, Shorthand,
    Switch, Variables,
};
use super::row::Unit::{Bytes, Count, Milliseconds};
use super::row::{Field, PolicyOption, Unit};
use crate::policy::Grant::{FilesystemRead, FilesystemWrite, Network, NetworkLocal, Process, SecretRead};
use crate::policy::{MAX_AMOUNT, MAX_BUFFER_BYTES, MAX_TASKS, MAX_TIMEOUT_MS};

/// Names a field of a policy. Its key is its path in Rust, so the two cannot differ.
macro_rules! field {
    ($first:ident $(. $inner:ident)*) => {
        Field {
            key: concat!(stringify!($first) $(, ".", stringify!($inner))*),
            read: |policy| &policy.$first$(.$inner)*,
            write: |policy| &mut policy.$first$(.$inner)*,
        }
    };
}

/// A limit gives no right, and cannot be learned.
const fn limit(field: Field<Option<u64>>, unit: Unit, max: u64) -> PolicyOption {
    PolicyOption::new(Number { field, unit, max }).in_workspace(Kept).copied_to_drafts()
}

/// Everything that a policy can ask for.
pub static OPTIONS: &[PolicyOption] = &[
    PolicyOption::new(Boolean(field!(sandbox.dev)))
        .needs(&[FilesystemRead, FilesystemWrite, Process])
        .bare_flag("dev", "Ordinary development here: this directory, toolchains, terminals and a lasting HOME")
        .sdk("dev"),
    PolicyOption::new(Paths(field!(sandbox.read_paths)))
        .needs(&[FilesystemRead])
        .flag("read", "PATH", "A file or tree to read")
        .sdk("read"),
    PolicyOption::new(Paths(field!(sandbox.write_paths)))
        .needs(&[FilesystemWrite])
        .flag("write", "PATH", "An existing file or tree to write, not read")
        .sdk("write"),
    PolicyOption::new(Shorthand(&["read", "write"])).flag("rw", "PATH", "Both --read and --write").sdk("rw"),
    PolicyOption::new(Boolean(field!(sandbox.undoable)))
        .bare_flag("undoable", "Record what changes in the write grants, for `touba undo`. If that fails, do not run")
        .sdk("undoable")
        .in_workspace(Kept)
        .copied_to_drafts(),
    PolicyOption::new(Paths(field!(sandbox.deny_paths)))
        .flag("deny", "PATH", "A path or glob to hide inside a granted tree")
        .sdk("deny")
        .in_workspace(Kept)
        .copied_to_drafts(),
    PolicyOption::new(Paths(field!(sandbox.protect_paths)))
        .flag("protect", "PATH", "A path or glob to keep read-only inside a write grant")
        .sdk("protect")
        .in_workspace(Kept)
        .copied_to_drafts(),
    PolicyOption::new(Paths(field!(sandbox.code_paths)))
        .flag("code", "PATH", "More code: a file, a directory or a glob")
        .sdk("code"),
    PolicyOption::new(Names(field!(sandbox.packages)))
        .flag("package", "NAME", "An installed Python or npm package, with its dependencies")
        .sdk("packages"),
    PolicyOption::new(Program(field!(sandbox.interpreter)))
        .flag(
            "interpreter",
            "PROGRAM",
            "The interpreter of a function [default: the active venv's, else the first on PATH]",
        )
        .sdk("interpreter")
        .copied_to_drafts(),
    PolicyOption::new(Names(field!(sandbox.presets)))
        .needs(&[Process])
        .flag(
            "preset",
            "NAME",
            "A set of programs that children may run: shell, git, make, cargo, go, npm, pnpm, yarn, corepack, bun, \
             deno, python, uv, poetry, pre-commit, java, maven, gradle, jvm, system, or your own",
        )
        .sdk("presets")
        .in_workspace(KeptIf(|name| crate::preset::RESERVED.contains(&name))),
    PolicyOption::new(Programs(field!(sandbox.allowed_commands)))
        .needs(&[Process])
        .flag("allow-command", "PROGRAM", "One more program that children may run")
        .sdk("allow_commands")
        .in_workspace(KeptIf(|program| is_bare_name(Path::new(program)))),
    PolicyOption::new(OnePath(field!(sandbox.state_dir)))
        .needs(&[FilesystemRead, FilesystemWrite])
        .flag("state", "DIR", "A lasting HOME, for caches and logins")
        .sdk("state")
        .copied_to_drafts(),
    PolicyOption::new(Switch)
        .needs(&[Process])
        .bare_flag("allow-process", "Allow child processes")
        .sdk("allow_process"),
    PolicyOption::new(Paths(field!(sandbox.local_sockets)))
        .needs(&[NetworkLocal])
        .flag("socket", "PATH", "A Unix socket to connect to. Needs Linux 7.1")
        .sdk("sockets"),
    PolicyOption::new(Hosts(field!(sandbox.network_hosts)))
        .needs(&[Network])
        .flag("allow-host", "HOST", "A host to reach: HOST, *.HOST or HOST:PORT. No port means 80 and 443")
        .sdk("allow_hosts"),
    PolicyOption::new(Switch)
        .needs(&[Network])
        .bare_flag("allow-network", "Allow the host's whole network")
        .sdk("allow_network"),
    PolicyOption::new(Ports(field!(sandbox.published_ports)))
        .flag("publish", "[HOST_PORT:]PORT", "Make a port inside reachable on 127.0.0.1. Host port 0 is any free one")
        .sdk("publish")
        .copied_to_drafts(),
    PolicyOption::new(Variables(field!(sandbox.env)))
        .flag("env", "NAME=VALUE", "Set a variable for the handler")
        .sdk("env")
        .in_workspace(Kept)
        .copied_to_drafts(),
    PolicyOption::new(Secrets(field!(secrets)))
        .needs(&[SecretRead])
        .flag(
            "secret",
            "NAME[@HOST]",
            "Give the handler one of Touba's own variables, and redact its value from results and output. With @HOST \
             the handler gets a placeholder, and the proxy sends the value to that host alone",
        )
        .sdk("secrets"),
    PolicyOption::new(SecretHosts(field!(sandbox.secret_hosts))),
    PolicyOption::new(Names(field!(error_codes))).in_workspace(Kept).copied_to_drafts(),
    PolicyOption::new(Detail(field!(error_detail)))
        .flag("error-detail", "LEVEL", "Let a failed handler say why. What it says can hold its data [default: none]")
        .sdk("error_detail")
        .copied_to_drafts(),
    limit(field!(timeout_ms), Milliseconds, MAX_TIMEOUT_MS)
        .flag("timeout", "TIME", "How long the handler may run, such as 500ms or 2m [default: 30s]")
        .sdk("timeout"),
    limit(field!(max_payload_bytes), Bytes, MAX_BUFFER_BYTES)
        .flag("max-payload", "SIZE", "The size limit on a call's input, and on its result [default: 1MiB]")
        .sdk("max_payload"),
    limit(field!(sandbox.limits.max_output_bytes), Bytes, MAX_BUFFER_BYTES)
        .flag("max-output", "SIZE", "How much of each output stream to keep [default: 64KiB when captured, else all]")
        .sdk("max_output"),
    limit(field!(sandbox.limits.max_memory_bytes), Bytes, MAX_AMOUNT)
        .flag("max-memory", "SIZE", "Memory of the whole call, with its scratch files [default: 2GiB]")
        .sdk("max_memory"),
    limit(field!(sandbox.limits.max_tasks), Count, MAX_TASKS)
        .flag("max-tasks", "COUNT", "Processes and threads at one time [default: 512]")
        .sdk("max_tasks"),
    limit(field!(sandbox.limits.max_cpu_ms), Milliseconds, MAX_AMOUNT)
        .flag("max-cpu", "TIME", "CPU time of the whole call")
        .sdk("max_cpu"),
    limit(field!(sandbox.limits.max_file_bytes), Bytes, MAX_AMOUNT)
        .flag("max-file", "SIZE", "The size of any one file that is written [default: 4GiB]")
        .sdk("max_file"),
    limit(field!(sandbox.limits.max_temp_bytes), Bytes, MAX_AMOUNT)
        .flag("max-temp", "SIZE", "Scratch space [default: 512MiB]")
        .sdk("max_temp"),
];
