"""The values of secrets: those that are given, and those that come from this process's variables."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any


class Secret:
    """A secret by its value. With `hosts`, the sandbox gets a placeholder, and the value goes to those hosts alone."""

    def __init__(self, value: str | bytes, *, hosts: Sequence[str] | None = None) -> None:
        if isinstance(hosts, str):
            raise TypeError("hosts takes a list: write hosts=[...]")
        self.hosts = None if hosts is None else tuple(hosts)
        # To hand the value over would be the opposite of what was meant.
        if self.hosts == ():
            raise ValueError("hosts is empty: name one, or leave it out for a secret that the sandbox holds")
        self._value = value

    def __repr__(self) -> str:
        return f"Secret(..., hosts={self.hosts and list(self.hosts)})"


def entries_of(secrets: Mapping[str, Any]) -> list[str]:
    """Gives secrets as a list of NAME and NAME@HOST."""
    entries = []
    for name, secret in secrets.items():
        if not isinstance(secret, Secret) or "@" in name:
            raise TypeError(
                "secrets takes a list of names, or a mapping of each name to touba.Secret(value, hosts=[...])"
            )
        entries += [f"{name}@{host}" for host in secret.hosts] if secret.hosts else [name]
    return entries


def given_in(options: Mapping[str, Any]) -> dict[str, Secret]:
    secrets = options.get("secrets")
    return dict(secrets) if isinstance(secrets, Mapping) else {}


def current_secrets(policy: dict[str, Any], given: Mapping[str, Secret]) -> dict[str, Any]:
    """The params that give a policy's secrets as they are now. The server's variables are those of its start."""
    if not policy.get("secrets"):
        return {}
    names = map(str, policy["secrets"])
    values = {name: given[name]._value if name in given else os.environ.get(name) for name in names}
    return {"secrets": {name: _as_json(value or "") for name, value in values.items()}}


def _as_json(value: str | bytes) -> str | list[int]:
    """A value as a string, or as a list of bytes if it is not UTF-8."""
    raw = os.fsencode(value)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return list(raw)
