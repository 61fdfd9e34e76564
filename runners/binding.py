"""Calls a binding's function with named arguments and its configuration, if it asks for those.

Where Touba's SDK is not visible, this also stands in for it, so that a function under `@touba.confine` can be loaded.
This is as untrusted as the function itself.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import inspect
import json
import os
import typing
from typing import Any

CONFIGURATION = os.path.join(os.path.dirname(__file__), "configuration.json")
#: The attribute in which a confined function has itself. `functools.wraps` copies it to a wrapper.
MARK = "__touba_confined__"
#: A parameter of such a type cannot be meant for a whole object.
NO_OBJECTS = {"str", "int", "float", "bool", "bytes", "list", "List", "tuple", "set"}
#: The modules whose classes are spelt as text.
ISO, TEXTUAL = {"datetime"}, {"decimal", "uuid", "pathlib", "ipaddress"}


def confine(target: Any = None, **_: Any) -> Any:
    """The manifest's policy confines the function already."""
    if target is None:
        return confine
    if inspect.isfunction(target):
        setattr(target, MARK, target)
    return target


class Secret:
    def __init__(self, *_: Any, **__: Any) -> None:
        pass


def call(function: Any, given: Any) -> Any:
    beneath_decorators = inspect.unwrap(function, stop=is_from_the_sdk)
    # Trusted host code has no sandbox around it, so there the function keeps its own.
    if is_from_the_sdk(beneath_decorators) and "TOUBA_IN_BINDING" in os.environ:
        beneath_decorators._is_a_binding = True
        # An older SDK ignores that attribute.
        if function is beneath_decorators and function._function:
            function = beneath_decorators = confine(function._function)
    try:
        is_confined = takes_the_arguments_of_a_confined_function(function, beneath_decorators)
        signature = inspect.signature(function, follow_wrapped=is_confined)
    except ValueError:
        return function(given)
    reserved = {"configuration"} if asks_for_configuration(function, signature) else set()
    others = [parameter for name, parameter in signature.parameters.items() if name not in reserved]
    named = bind(inspect.Signature(others), given, is_confined)
    # A first parameter of that name may get the whole input, but no part of it.
    has_a_part = len(others) > 1 and named.arguments.get("configuration", given) is not given
    if has_a_part or reserved & named.kwargs.keys():
        raise TypeError("the input cannot set `configuration`")
    fixed = read_configuration() if reserved else {}

    hints = hints_of(function) if is_confined else {}
    arguments = signature.bind_partial()
    arguments.arguments.update({name: from_json(value, hints.get(name)) for name, value in named.arguments.items()})
    if "configuration" in signature.parameters:
        arguments.arguments.update(fixed)
        fixed = {}
    result = function(*arguments.args, **arguments.kwargs, **fixed)
    if not is_confined:
        return result

    async def once_awaited() -> Any:
        return to_json(await result)

    return once_awaited() if inspect.isawaitable(result) else to_json(result)


def is_from_the_sdk(function: Any) -> bool:
    return type(function).__name__ == "Confined"


def takes_the_arguments_of_a_confined_function(function: Any, beneath_decorators: Any) -> bool:
    """A decorator above `confine` may pass on whatever it gets, or else have parameters of its own."""
    confined = beneath_decorators if is_from_the_sdk(beneath_decorators) else getattr(function, MARK, None)
    if confined is None or confined is function:
        return confined is function
    own_parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return all(parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) for parameter in own_parameters)


def asks_for_configuration(function: Any, signature: inspect.Signature) -> bool:
    """Says whether it has such a parameter beside its input."""
    parameters = inspect.signature(function).parameters if takes_any_name(signature) else signature.parameters
    parameter = parameters.get("configuration")
    if parameter is None:
        return False
    if next(iter(parameters)) != "configuration" or parameter.kind == parameter.KEYWORD_ONLY:
        return True
    # The first parameter may be the input itself, under this name.
    return len(parameters) > 1 and os.path.exists(CONFIGURATION)


def read_configuration() -> dict[str, Any]:
    """Gives it as a named argument, if the binding has one."""
    if not os.path.exists(CONFIGURATION):
        return {}
    with open(CONFIGURATION, encoding="utf-8") as file:
        return {"configuration": json.load(file)}


def takes_any_name(signature: inspect.Signature) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in signature.parameters.values())


def bind(signature: inspect.Signature, given: Any, is_confined: bool) -> inspect.BoundArguments:
    """An object's keys name the arguments, and a list gives them in order, unless the function means it as one."""
    try:
        whole = signature.bind(given)
    except TypeError:
        return signature.bind(*given) if type(given) is list else signature.bind(**given)
    first = next(iter(signature.parameters.values()))
    annotation = first.annotation if isinstance(first.annotation, str) else inspect.formatannotation(first.annotation)
    is_no_object = annotation.replace("Optional[", "").split("[")[0].split("|")[0].strip("] ") in NO_OBJECTS
    # One such key decides. If a further key could turn it back, a constraint would check another value than is used.
    names_an_argument = type(given) is dict and (takes_any_name(signature) or given.keys() & signature.parameters)
    takes_none = given == {} and first.default is not first.empty
    return signature.bind(**given) if (is_confined or is_no_object) and (names_an_argument or takes_none) else whole


def hints_of(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner)
    except Exception:
        # It may name what is imported only for a type checker.
        return {}


def from_json(value: Any, hint: Any) -> Any:
    """Makes the class that an annotation names. Any other value stays as it is."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Union or getattr(kind, "__name__", None) == "UnionType":
        members = [part for part in parts if part is not type(None)]
        return from_json(value, members[0]) if len(members) == 1 else value
    if value is None or not isinstance(kind, type):
        return value
    module = kind.__module__.partition(".")[0]
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    if dataclasses.is_dataclass(kind):
        hints = hints_of(kind)
        return kind(**{name: from_json(item, hints.get(name)) for name, item in value.items()})
    if module in ISO and hasattr(kind, "fromisoformat"):
        return kind.fromisoformat(value)
    if module in TEXTUAL:
        return kind(str(value))
    if kind is bytes:
        return base64.b64decode(value)
    if kind is dict and parts:
        return {key: from_json(item, parts[1]) for key, item in value.items()}
    if kind in (list, set, frozenset, tuple) and type(value) is list:
        has_a_hint_each = kind is tuple and len(parts) == len(value) and ... not in parts
        item_hints = parts if has_a_hint_each else [parts[0] if parts else None] * len(value)
        return kind(map(from_json, value, item_hints))
    return kind(value) if issubclass(kind, enum.Enum) else value


def to_json(value: Any) -> Any:
    module = type(value).__module__.partition(".")[0]
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, dict):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, (list, set, frozenset, tuple)):
        return list(map(to_json, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if module in ISO and hasattr(value, "isoformat"):
        return value.isoformat()
    return str(value) if module in TEXTUAL else value
