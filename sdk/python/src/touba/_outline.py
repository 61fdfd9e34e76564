"""Reads which of a file's top-level statements a function depends on. Nothing here runs the file."""

from __future__ import annotations

import ast
import dis
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

READS = {"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"}
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Statement(NamedTuple):
    """One statement at the top level. An import of several names is one for each."""

    node: ast.stmt
    #: The file's variables that it uses, also in the functions that it defines.
    reads: set[str]
    #: Those that it sets or defines.
    binds: set[str]
    #: Those whose content it may change, as `TABLE[key] = …`, `TABLE.update(…)` and `@register` do.
    changes: set[str]


def outline(file: str, function: str) -> list[Statement]:
    """The statements that run when the file is imported, without the decorators that the sandbox does not apply."""
    with open(file, "rb") as source:
        nodes = ast.parse(source.read(), file).body
    statements = []
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            _drop_confine(node, node.name == function)
        for part in _parts(node):
            code = compile(ast.Module([part], []), file, "exec", dont_inherit=True)
            reads = _names(code, READS) | set(_quoted_names(part))
            binds = _names(code, {"STORE_GLOBAL"}) | {
                it.argval for it in dis.get_instructions(code) if it.opname == "STORE_NAME"
            }
            statements.append(Statement(part, reads, binds, set(_changed_names(part))))
    return [
        it._replace(changes=it.changes | _changed_by_calls(it.node, statements, function))
        for it in _bound_only(statements, function)
    ]


def _bound_only(statements: list[Statement], function: str) -> list[Statement]:
    """To call a built-in, or the function itself, changes nothing that the function is made of."""
    bound = set().union(*(it.binds for it in statements)) - {function}
    return [it._replace(changes=it.changes & bound) for it in statements]


def _changed_by_calls(node: ast.stmt, statements: list[Statement], function: str) -> set[str]:
    """The variables that a statement gives to a call, and those that the file's functions use when it calls them."""
    reads_of = {name: it.reads for it in statements if isinstance(it.node, DEFINITIONS) for name in it.binds}
    given: set[str] = set()
    called: set[str] = set()
    for call in _calls(node):
        given.update(_names_in(call))
        called.update(_names_in(call.func if isinstance(call, ast.Call) else call))
    called.discard(function)
    while more := set().union(*(reads_of.get(name, ()) for name in called)) - called:
        called |= more
    return (given | called) & set().union(*(it.binds for it in statements if _may_bind_what_changes(it.node)))


def _names_in(node: ast.expr) -> set[str]:
    return {it.id for it in ast.walk(node) if isinstance(it, ast.Name)}


def _calls(node: ast.AST) -> Iterator[ast.expr]:
    """The calls and decorators of a statement, but not those inside the functions that it defines."""
    if isinstance(node, ast.Call):
        yield node
    if isinstance(node, DEFINITIONS):
        yield from node.decorator_list
    if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _calls(child)


def _may_bind_what_changes(node: ast.stmt) -> bool:
    is_constant = isinstance(getattr(node, "value", None), (ast.Constant, ast.JoinedStr))
    return not is_constant and not isinstance(node, (*DEFINITIONS, ast.Import, ast.ImportFrom))


def needed_by(function: str, statements: list[Statement]) -> list[Statement]:
    """The statements without which the function would not be the same, in their order."""
    names, count = {function}, 0
    while len(names) != count:
        count = len(names)
        needed = [it for it in statements if (it.binds | it.changes) & names or _is_star_import(it.node)]
        names = names.union(*(it.reads for it in needed))
    return needed


def _is_star_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*"


def _drop_confine(node: ast.FunctionDef | ast.AsyncFunctionDef, is_the_target: bool) -> None:
    """Inside, `confine` changes nothing. The decorators above it wrap the confined function, and so belong outside."""
    for index, decorator in enumerate(node.decorator_list):
        called = decorator.func if isinstance(decorator, ast.Call) else decorator
        if ast.unparse(called).rpartition(".")[2] == "confine":
            del node.decorator_list[0 if is_the_target else index : index + 1]
            return


def _parts(node: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(node, ast.Import):
        yield from (ast.copy_location(ast.Import([name]), node) for name in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (ast.copy_location(ast.ImportFrom(node.module, [name], node.level), node) for name in node.names)
    elif isinstance(node, ast.If) and never_holds(node.test):
        for other in node.orelse:
            yield from _parts(other)
    else:
        yield node


def never_holds(test: ast.expr) -> bool:
    """Whether a condition is false in a file that is being imported."""
    return ast.unparse(test) in ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def _names(code: CodeType, operations: set[str]) -> set[str]:
    names = {it.argval for it in dis.get_instructions(code) if it.opname in operations}
    return names.union(*(_names(inner, operations) for inner in code.co_consts if isinstance(inner, CodeType)))


def _quoted_names(node: ast.stmt) -> Iterator[str]:
    """The names in annotations that are written as strings."""
    for inner in ast.walk(node):
        annotation = getattr(inner, "annotation", None) or getattr(inner, "returns", None)
        for part in ast.walk(annotation) if annotation else ():
            if isinstance(part, ast.Constant) and isinstance(part.value, str):
                yield from "".join(letter if f"_{letter}".isidentifier() else " " for letter in part.value).split()


def _changed_names(node: ast.AST) -> Iterator[str]:
    changed: list[ast.expr] = []
    if isinstance(node, DEFINITIONS):
        changed = node.decorator_list
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        changed = [node.value.func]
    elif isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        changed = [node]
    else:
        for child in ast.iter_child_nodes(node):
            yield from _changed_names(child)
    for root in changed:
        while isinstance(root, (ast.Attribute, ast.Subscript, ast.Call)):
            root = root.func if isinstance(root, ast.Call) else root.value
        if isinstance(root, ast.Name):
            yield root.id
