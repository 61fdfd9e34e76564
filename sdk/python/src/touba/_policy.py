"""From keyword arguments to a policy. Like the flags that they are named for, they imply their grants."""

from __future__ import annotations

import copy
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ._options import LISTS, SWITCHES, VALUES, PolicyOptions
from ._questions import AskHosts
from ._secrets import entries_of


class CommonOptions(PolicyOptions, total=False):
    #: A policy as in a file, for the rest to add to.
    policy: Mapping[str, Any]
    #: Say on stderr what the sandbox denies, and what would allow it. This is slower.
    explain: bool
    #: Is called with each host and port that is not listed, and returns "once", "run" or "no".
    ask_hosts: AskHosts


class Options(CommonOptions, total=False):
    """The keyword arguments of `confine`."""

    #: How many sandboxes to keep waiting.
    pool: int
    #: With "fork", each call is a fork of one loaded Python process.
    reuse: Literal["none", "fork"]
    #: Grant the modules and packages that the function needs, as its source names them.
    imports: bool
    #: The exceptions that are raised again outside, made from the message alone. This needs `error_detail`.
    raises: Sequence[type[Exception]]
    #: Copy what the function prints to stderr. It may hold the function's data.
    show_stderr: bool


class SandboxOptions(CommonOptions, total=False):
    """The keyword arguments of a `Sandbox`, whose `timeout` is its lifetime."""

    #: A directory of the host's to read, write and work in, in place of a private one.
    workspace: str | os.PathLike[str]
    #: The id of a snapshot, whose files the sandbox starts with.
    snapshot: str


def policy_of(options: Mapping[str, Any], known: type, taker: str) -> dict[str, Any]:
    """The policy, as in a file, that the options come to. Raises TypeError for one that is unknown or misused."""
    given: dict[str, Any] = dict(options)
    # A restriction that is misspelt must not be dropped.
    for name in given:
        if name not in known.__annotations__:
            raise TypeError(f"{taker}() has no option {name!r}; it has {', '.join(known.__annotations__)}")

    if isinstance(given.get("policy"), (str, bytes, os.PathLike)):
        raise TypeError("policy takes a dictionary, not a file's name: read the file with json.load")
    policy = copy.deepcopy(dict(given.get("policy", {})))
    policy["grants"] = list(policy.get("grants", []))
    sandbox = policy.setdefault("sandbox", {})
    if isinstance(given.get("secrets"), Mapping):
        given["secrets"] = entries_of(given["secrets"])
    _add_lists(policy, given)
    for secret in given.get("secrets", []):
        _add_secret(policy, secret)
    if given.get("allow_network") is True and "network_hosts" in sandbox:
        raise TypeError("allow_network cannot be given together with hosts")
    for name, (keys, grants) in SWITCHES.items():
        if given.get(name) is True:
            policy["grants"] += grants
            for key in keys:
                _set(policy, key, True)
    for name, (key, kind, grants) in VALUES.items():
        if given.get(name) is not None:
            _set(policy, key, _READERS[kind](name, given[name]))
            policy["grants"] += grants
    sandbox["env"] = {**sandbox.get("env", {}), **given.get("env", {})}
    policy["grants"] = sorted(set(policy["grants"]))
    return policy


def milliseconds(name: str, seconds: float) -> int:
    if isinstance(seconds, str):
        raise TypeError(f"{name} takes a number of seconds")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{name} takes a finite number of seconds, and no negative one")
    return round(seconds * 1000)


def _size(name: str, size: int | str) -> int:
    """Reads a size as the flags do: K, M, G and T are binary, as in KiB, and kB, MB, GB and TB are decimal."""
    if not isinstance(size, str):
        return size
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?b?)|b)?", size.strip().lower(), re.ASCII)
    if not parts:
        raise ValueError(f'{name} takes a number of bytes, or one with a unit, such as "256M"')
    number, prefix, ending = parts.groups()
    scale: int = (1000 if ending == "b" else 1024) ** " kmgt".index(prefix or " ")
    return round(float(number) * scale)


_READERS: dict[str, Callable[[str, Any], object]] = {
    "time": milliseconds,
    "size": _size,
    "count": lambda _, count: count,
    "text": lambda _, text: os.fspath(text),
}


def _add_lists(policy: dict[str, Any], given: dict[str, Any]) -> None:
    sandbox = policy["sandbox"]
    for name, (keys, grants) in LISTS.items():
        value = given.get(name, [])
        # Taken letter by letter, "/data" would grant "/".
        if isinstance(value, (str, bytes, os.PathLike)):
            raise TypeError(f"{name} takes a list: write {name}=[...]")
        # Only its keys would be read.
        if isinstance(value, Mapping):
            raise TypeError(f"{name} takes a list of names, not a mapping: write {name}=[...]")
        items = [item if isinstance(item, int) else os.fspath(item) for item in value]
        if not items:
            continue
        for key in keys:
            sandbox[key] = [*sandbox.get(key, []), *items]
        policy["grants"] += grants
    # An empty list of hosts allows none, even with the grant.
    if "allow_hosts" in given:
        sandbox.setdefault("network_hosts", [])


def _add_secret(policy: dict[str, Any], secret: str) -> None:
    """Adds NAME, or NAME@HOST, which also allows that host."""
    name, at, host = secret.partition("@")
    policy["secrets"] = list(dict.fromkeys([*policy.get("secrets", []), name]))
    if at:
        sandbox = policy["sandbox"]
        sandbox.setdefault("secret_hosts", {}).setdefault(name, []).append(host)
        sandbox.setdefault("network_hosts", []).append(host)
        policy["grants"].append("network")


def _set(policy: dict[str, Any], dotted_key: str, value: object) -> None:
    *outer, last = dotted_key.split(".")
    inner = policy
    for key in outer:
        inner = inner.setdefault(key, {})
    inner[last] = value
