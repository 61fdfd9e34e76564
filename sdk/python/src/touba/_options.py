"""Written by `make contracts` from policies/src/options/table.rs. Do not edit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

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
    #: Like `--deny`.
    deny: Paths
    #: Like `--protect`.
    protect: Paths
    #: Like `--code`.
    code: Paths
    #: Like `--package`.
    packages: Sequence[str]
    #: Like `--preset`.
    presets: Sequence[str]
    #: Like `--allow-command`.
    allow_commands: Paths
    #: Like `--allow-process`.
    allow_process: bool
    #: Like `--allow-host`.
    allow_hosts: Sequence[str]
    #: Like `--allow-network`.
    allow_network: bool
    #: Like `--env`.
    env: Mapping[str, str]
    #: Each is NAME, or NAME@HOST for one that the function never holds.
    secrets: Sequence[str]
    #: Like `--timeout`. In seconds.
    timeout: float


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
    "allow_hosts": (["network_hosts"], ["network"]),
    "secrets": ([], ["secret_read"]),
}

#: Each option that is true or false: the dotted keys that it sets, and the grants that it gives.
SWITCHES: dict[str, tuple[list[str], list[str]]] = {
    "dev": (["sandbox.dev"], ["filesystem_read", "filesystem_write", "process"]),
    "allow_process": ([], ["process"]),
    "allow_network": ([], ["network"]),
}

#: Each option that takes a number: its dotted key, and how many of that key's units make one of its own.
NUMBERS: dict[str, tuple[str, int]] = {
    "timeout": ("timeout_ms", 1000),
}
