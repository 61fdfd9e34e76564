"""`imports=True`: finds what a function imports, by reading its source and never by running it."""

from __future__ import annotations

import ast
import importlib.metadata
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import all_suffixes
from typing import Any

from ._outline import needed_by, never_holds, outline

INSTALLED = ("site-packages", "dist-packages")


def grant_imports(sandbox: dict[str, Any], file: str, module: str, function: str | None, raises: list[str]) -> None:
    """Adds to a policy's `sandbox` the packages and the files of code that a function needs, or else its whole file."""
    is_a_package = file.endswith("/__init__.py")
    root = file
    for _ in range(module.count(".") + 1 + is_a_package):
        root = os.path.dirname(root)
    search = Search([root, *map(os.path.realpath, sys.path)], {file})
    if function:
        nodes = [statement.node for statement in needed_by(function, outline(file, function))]
        # A class of the same name stands in for such an exception, which spares the import of its framework.
        nodes = [
            node
            for node in nodes
            if not (isinstance(node, ast.ImportFrom) and node.names[0].name in raises and search.is_installed(node))
        ]
    else:
        nodes = _parse(file).body
    search.follow(nodes, module if is_a_package else module.rpartition(".")[0])

    distributions = importlib.metadata.packages_distributions() if search.installed else {}
    packages = {name for top in search.installed for name in distributions.get(top, [top])}
    sandbox["packages"] = [*sandbox.get("packages", []), *sorted(packages)]
    sandbox["code_paths"] = [*sandbox.get("code_paths", []), *sorted(search.files)]
    others = [*sorted(search.roots - {root}), *filter(None, [sandbox["env"].get("PYTHONPATH")])]
    if others:
        sandbox["env"] = {**sandbox["env"], "PYTHONPATH": ":".join(others)}


class Search:
    """Follows imports from file to file, until each ends at an installed package or at the standard library."""

    def __init__(self, path: list[str], files: set[str]) -> None:
        self.path = path
        self.files = files
        #: The top-level modules that belong to installed packages.
        self.installed: set[str] = set()
        #: The directories from which the files are imported.
        self.roots: set[str] = set()

    def follow(self, nodes: Iterable[ast.AST], package: str) -> None:
        for node in nodes:
            for name in _imported(node, package):
                self._add(name)

    def is_installed(self, node: ast.ImportFrom) -> bool:
        root = None if node.level else self._root_of(str(node.module).partition(".")[0])
        return root is not None and root.endswith(INSTALLED)

    def _add(self, name: str) -> None:
        parts = name.split(".")
        root = self._root_of(parts[0])
        # What cannot be found is an optional import, or fails outside too.
        if root is None:
            return
        if root.endswith(INSTALLED):
            self.installed.add(parts[0])
            return
        self.roots.add(root)
        for depth in range(1, len(parts) + 1):
            file = _file_at(os.path.join(root, *parts[:depth]))
            if file and file not in self.files:
                self.files.add(file)
                if file.endswith(".py"):
                    package = parts[:depth] if file.endswith("/__init__.py") else parts[: depth - 1]
                    self.follow([_parse(file)], ".".join(package))

    def _root_of(self, top: str) -> str | None:
        if top in sys.stdlib_module_names or top in ("touba", ""):
            return None
        # An editable install may be found by a hook, and then only the module that the caller has imported says where.
        known: str | None = getattr(sys.modules.get(top), "__file__", None)
        hooked = [os.path.dirname(os.path.realpath(known).removesuffix("/__init__.py"))] if known else []
        for holds in (_file_at, os.path.isdir):
            for directory in [*self.path, *hooked]:
                if holds(os.path.join(directory, top)):
                    return directory
        return None


def _file_at(stem: str) -> str | None:
    candidates = [f"{stem}/__init__.py", *(stem + suffix for suffix in all_suffixes())]
    return next(filter(os.path.isfile, candidates), None)


def _parse(file: str) -> ast.Module:
    with open(file, "rb") as source:
        return ast.parse(source.read(), file)


def _imported(node: ast.AST, package: str) -> Iterator[str]:
    """The full name of each module that is imported in a node. A name after `from … import` may be one too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package.rsplit(".", node.level - 1)[0] if node.level else ""
        yield from (".".join(filter(None, [base, node.module, alias.name])) for alias in node.names)
    else:
        is_skipped = isinstance(node, ast.If) and never_holds(node.test)
        for child in node.orelse if isinstance(node, ast.If) and is_skipped else ast.iter_child_nodes(node):
            yield from _imported(child, package)
