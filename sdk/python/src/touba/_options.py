"""Written by `make contracts` from policies/src/options/table.rs. Do not edit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from ._secrets import Secret

Paths = Sequence[str | os.PathLike[str]]


class PolicyOptions(TypedDict, total=False):
    #: Like `--dev`.
    dev: bool
    #: Like `--read`.
    read: Paths
    #: Like `--write`.
    write: Paths
    #: Like `--rw`.
    rw: Paths
    #: Like `--undoable`.
    undoable: bool
    #: Like `--deny`.
    deny: Paths
    #: Like `--protect`.
    protect: Paths
    #: Like `--code`.
    code: Paths
    #: Like `--package`.
    packages: Sequence[str]
    #: Like `--interpreter`.
    interpreter: str | os.PathLike[str]
    #: Like `--preset`.
    presets: Sequence[str]
    #: Like `--allow-command`.
    allow_commands: Paths
    #: Like `--state`.
    state: str | os.PathLike[str]
    #: Like `--allow-process`.
    allow_process: bool
    #: Like `--socket`.
    sockets: Paths
    #: Like `--allow-host`.
    allow_hosts: Sequence[str]
    #: Like `--allow-network`.
    allow_network: bool
    #: Like `--publish`.
    publish: Sequence[int | str]
    #: Like `--env`.
    env: Mapping[str, str]
    #: Each is NAME, or NAME@HOST for one that the function never holds. Or each name with its `Secret`.
    secrets: Sequence[str] | Mapping[str, Secret]
    #: Like `--error-detail`.
    error_detail: Literal["none", "message", "traceback"]
    #: Like `--timeout`. In seconds.
    timeout: float
    #: Like `--max-payload`. In bytes, or with a unit, as in "256M".
    max_payload: int | str
    #: Like `--max-output`. In bytes, or with a unit, as in "256M".
    max_output: int | str
    #: Like `--max-memory`. In bytes, or with a unit, as in "256M".
    max_memory: int | str
    #: Like `--max-tasks`.
    max_tasks: int
    #: Like `--max-cpu`. In seconds.
    max_cpu: float
    #: Like `--max-file`. In bytes, or with a unit, as in "256M".
    max_file: int | str
    #: Like `--max-temp`. In bytes, or with a unit, as in "256M".
    max_temp: int | str


#: Each option that takes a list: the keys of `sandbox` that it adds to, and the grants that it implies.
LISTS: dict[str, tuple[list[str], list[str]]] = {
    "read": (["read_paths"], ["filesystem_read"]),
    "write": (["write_paths"], ["filesystem_write"]),
    "rw": (["read_paths", "write_paths"], ["filesystem_read", "filesystem_write"]),
    "deny": (["deny_paths"], []),
    "protect": (["protect_paths"], []),
    "code": (["code_paths"], []),
    "packages": (["packages"], []),
    "presets": (["presets"], ["process"]),
    "allow_commands": (["allowed_commands"], ["process"]),
    "sockets": (["local_sockets"], ["network_local"]),
    "allow_hosts": (["network_hosts"], ["network"]),
    "publish": (["published_ports"], []),
    "secrets": ([], ["secret_read"]),
}

#: Each option that is true or false: the dotted keys that it sets, and the grants that it gives.
SWITCHES: dict[str, tuple[list[str], list[str]]] = {
    "dev": (["sandbox.dev"], ["filesystem_read", "filesystem_write", "process"]),
    "undoable": (["sandbox.undoable"], []),
    "allow_process": ([], ["process"]),
    "allow_network": ([], ["network"]),
}

#: Each option that takes one value: its dotted key, the kind of that value, and its grants.
VALUES: dict[str, tuple[str, str, list[str]]] = {
    "interpreter": ("sandbox.interpreter", "text", []),
    "state": ("sandbox.state_dir", "text", ["filesystem_read", "filesystem_write"]),
    "error_detail": ("error_detail", "text", []),
    "timeout": ("timeout_ms", "time", []),
    "max_payload": ("max_payload_bytes", "size", []),
    "max_output": ("sandbox.limits.max_output_bytes", "size", []),
    "max_memory": ("sandbox.limits.max_memory_bytes", "size", []),
    "max_tasks": ("sandbox.limits.max_tasks", "count", []),
    "max_cpu": ("sandbox.limits.max_cpu_ms", "time", []),
    "max_file": ("sandbox.limits.max_file_bytes", "size", []),
    "max_temp": ("sandbox.limits.max_temp_bytes", "size", []),
}

#: The option for each flag.
BY_FLAG = {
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
    "allow-command": "allow_commands",
    "state": "state",
    "allow-process": "allow_process",
    "socket": "sockets",
    "allow-host": "allow_hosts",
    "allow-network": "allow_network",
    "publish": "publish",
    "env": "env",
    "secret": "secrets",
    "error-detail": "error_detail",
    "timeout": "timeout",
    "max-payload": "max_payload",
    "max-output": "max_output",
    "max-memory": "max_memory",
    "max-tasks": "max_tasks",
    "max-cpu": "max_cpu",
    "max-file": "max_file",
    "max-temp": "max_temp",
}
