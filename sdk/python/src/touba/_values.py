"""Carries values that JSON cannot, such as dataclasses and dates, by way of the function's annotations.

The annotation decides which class is made, and never the data. So nothing that comes from a sandbox is unpickled,
imported or evaluated. A scalar or a dict travels as it is. Anything else travels as a pair: the index of the member of
the annotation that fits it, or None if it is plain JSON, and then its content.
"""

from __future__ import annotations

import binascii
import collections.abc
import enum
import inspect
import json
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

#: `_inside.py` sets this in the sandbox.
is_inside = False
#: A result that is not plain JSON is an object with this one key.
MARK = "$touba"
SCALARS = (str, int, float, bool, type(None))
#: The class to make for each annotation of a container, but for tuples.
SEQUENCES: dict[Any, type] = {
    **dict.fromkeys([list, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection], list),
    **dict.fromkeys([set, collections.abc.Set], set),
    frozenset: frozenset,
    collections.deque: collections.deque,
}
MAPPINGS = (dict, collections.abc.Mapping, collections.abc.MutableMapping)


def _base64(data: bytes | bytearray) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


_BYTES = (_base64, lambda kind, text: kind(binascii.a2b_base64(text)))
_ISO = (lambda value: value.isoformat(), lambda kind, text: kind.fromisoformat(text))
_TEXT = (str, lambda kind, text: kind(text))
#: How to spell and to read the classes that have no parts, by their names, so that none need be imported for it.
SIMPLE: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    **dict.fromkeys(["builtins.bytes", "builtins.bytearray"], _BYTES),
    **dict.fromkeys(["datetime.date", "datetime.datetime", "datetime.time"], _ISO),
    **dict.fromkeys(
        ["decimal.Decimal", "uuid.UUID", "pathlib.Path", "pathlib.PurePath", "pathlib.PurePosixPath"], _TEXT
    ),
    **dict.fromkeys([f"ipaddress.IPv{version}{kind}" for version in "46" for kind in ("Address", "Network")], _TEXT),
    "pydantic.SecretBytes": (lambda secret: _base64(secret.get_secret_value()), _BYTES[1]),
    "pydantic.SecretStr": (lambda secret: secret.get_secret_value(), lambda kind, text: kind(text)),
    "datetime.timedelta": (lambda span: [span.days, span.seconds, span.microseconds], lambda kind, parts: kind(*parts)),
}


class Unfit(TypeError):
    """A value that JSON cannot hold, and whose type its annotation does not name."""


class Annotations:
    """The annotations of one function. Each is evaluated only when a value needs it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.signature = inspect.signature(function)
        self._variables = getattr(inspect.unwrap(function), "__globals__", {})

    def pack_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Gives a call's input. An argument that JSON can hold goes as JSON, whatever its annotation."""
        self.signature.bind(*args, **kwargs)
        call: dict[str, Any] = {"args": list(args), "kwargs": dict(kwargs)}
        if _is_json(call):
            return call
        call["packed"] = [key for key, value in [*enumerate(args), *kwargs.items()] if not _is_json(value)]
        for key in call["packed"]:
            parameter, values = self._parameter(key), call["args" if isinstance(key, int) else "kwargs"]
            try:
                values[key] = _pack(values[key], self._evaluated(parameter.annotation))
            except Unfit as error:
                raise TypeError(f"the argument {parameter.name} holds {error}") from None
        return call

    def unpack_arguments(self, call: dict[str, Any]) -> None:
        for key in call.get("packed", []):
            values = call["args" if isinstance(key, int) else "kwargs"]
            values[key] = _unpack(values[key], self._evaluated(self._parameter(key).annotation))

    def result_packer(self) -> Callable[[Any], Any]:
        """Gives what prepares a result for the runner, which refuses it if it is still not JSON."""
        hint = self._evaluated(self.signature.return_annotation)
        may_be_rich = _may_be_rich(hint)

        def pack(value: Any) -> Any:
            if _is_marked(value) and _is_json(value):
                return {MARK: [None, value]}
            try:
                return {MARK: _pack(value, hint)} if may_be_rich and not _is_json(value) else value
            except Unfit:
                return value

        return pack

    def unpack_result(self, value: Any) -> Any:
        return _unpack(value[MARK], self._evaluated(self.signature.return_annotation)) if _is_marked(value) else value

    def _parameter(self, key: int | str) -> inspect.Parameter:
        parameters = list(self.signature.parameters.values())
        if isinstance(key, int):
            positional = [it for it in parameters if it.kind <= it.VAR_POSITIONAL]
            return positional[min(key, len(positional) - 1)]
        named = (it for it in parameters if it.name == key and it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY))
        return next(named, parameters[-1])

    def _evaluated(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        try:
            return typing.get_type_hints(types.SimpleNamespace(__annotations__={"it": annotation}), self._variables)[
                "it"
            ]
        except Exception:
            # It may name what is imported only for a type checker.
            return Any


def _is_marked(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and MARK in value


def _is_json(value: Any) -> bool:
    """Whether JSON takes a value, although it may change it, as it makes a list of a tuple."""
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _is_plain(value: Any) -> bool:
    """Whether JSON gives back just this value."""
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    return all(map(_is_plain, value)) if type(value) is list else type(value) in SCALARS


def _may_be_rich(hint: Any) -> bool:
    if hint is Any or hint in SCALARS:
        return False
    is_container = (typing.get_origin(hint) or hint) in (list, dict, typing.Union, types.UnionType)
    return not is_container or any(map(_may_be_rich, typing.get_args(hint)))


def _members(hint: Any) -> Iterator[Any]:
    """The types of which a value must have one."""
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType):
        for member in typing.get_args(hint):
            yield from _members(member)
    elif origin is typing.Literal:
        yield from map(type, typing.get_args(hint))
    elif origin is typing.Annotated:
        yield from _members(typing.get_args(hint)[0])
    elif hasattr(hint, "__supertype__") or hasattr(hint, "__value__"):
        # It is a NewType, or an alias of the `type` statement.
        yield from _members(getattr(hint, "__supertype__", None) or hint.__value__)
    elif getattr(hint, "__module__", None) == "pydantic.types" and hint.__name__.endswith(("Date", "Datetime")):
        # A class such as AwareDatetime only names a check, and its values are plain.
        yield from (sys.modules["datetime"].date, sys.modules["datetime"].datetime)
    elif getattr(hint, "__name__", None) == "IPvAnyAddress" and "ipaddress" in sys.modules:
        yield from (sys.modules["ipaddress"].IPv4Address, sys.modules["ipaddress"].IPv6Address)
    else:
        yield hint


def _pack(value: Any, hint: Any) -> Any:
    if _is_plain(value):
        return [None, value] if type(value) is list else value
    unfit = Unfit(f"a {type(value).__name__}, which is not JSON, and which its annotation does not name")
    for index, member in enumerate(_members(hint)):
        if _is_kind(value, typing.get_origin(member) or member):
            try:
                return [index, _take_apart(value, member)]
            except Unfit as error:
                unfit = error
    if _is_json(value):
        return [None, value]
    raise unfit


def _unpack(packed: Any, hint: Any) -> Any:
    if type(packed) is not list:
        return packed
    index, content = packed
    return content if index is None else _put_together(content, list(_members(hint))[index])


def _simple(kind: type) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]] | None:
    if kind.__module__ == "pydantic.networks" and kind.__name__.endswith(("Url", "Dsn")):
        return _TEXT
    return SIMPLE.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}")


def _is_model(kind: type) -> bool:
    return "pydantic" in sys.modules and issubclass(kind, sys.modules["pydantic"].BaseModel)


def _has_fields(kind: type) -> bool:
    """Whether it is a dataclass, a named tuple or a typed dictionary."""
    return any(hasattr(kind, name) for name in ("__dataclass_fields__", "_fields", "__total__"))


def _is_kind(value: Any, kind: Any) -> bool:
    """Whether a value can travel as this class. A subclass cannot, since it would lose what it adds."""
    if not isinstance(kind, type):
        return False
    if kind in MAPPINGS or hasattr(kind, "__total__"):
        return isinstance(value, dict)
    if kind in SEQUENCES or kind is tuple:
        return isinstance(value, (list, tuple, set, frozenset, collections.deque)) and isinstance(value, kind)
    if kind.__module__.startswith("pathlib"):
        return isinstance(value, kind) and bool(_simple(kind))
    return type(value) is kind and bool(
        _simple(kind) or issubclass(kind, enum.Enum) or _is_model(kind) or _has_fields(kind)
    )


def _item_hints(hint: Any, count: int) -> list[Any]:
    given = typing.get_args(hint)
    if typing.get_origin(hint) is tuple and given and given[-1] is not ...:
        return [*given, *[Any] * count][:count]
    return [given[0] if given else Any] * count


def _field_hints(hint: Any) -> Callable[[str], Any]:
    kind = typing.get_origin(hint) or hint
    variables = dict(zip(getattr(kind, "__parameters__", ()), typing.get_args(hint)))  # noqa: B905
    hints = typing.get_type_hints(kind)

    def of(name: str) -> Any:
        field = hints.get(name, Any)
        if typing.get_origin(field) and getattr(field, "__parameters__", None):
            return field[tuple(variables.get(variable, Any) for variable in field.__parameters__)]
        return variables.get(field, field) if isinstance(field, typing.TypeVar) else field

    return of


def _take_apart(value: Any, hint: Any) -> Any:
    kind = typing.get_origin(hint) or hint
    if simple := _simple(kind):
        return simple[0](value)
    if issubclass(kind, enum.Enum):
        return value.value if issubclass(kind, enum.Flag) else value.name
    if _is_model(kind):
        return _from_model(value)
    if _has_fields(kind):
        hint_of = _field_hints(hint)
        return {name: _pack(item, hint_of(name)) for name, item in _fields(value).items()}
    if kind in MAPPINGS:
        key_hint, item_hint = typing.get_args(hint) or (Any, Any)
        return [[_pack(key, key_hint), _pack(item, item_hint)] for key, item in value.items()]
    return list(map(_pack, value, _item_hints(hint, len(value))))


def _put_together(content: Any, hint: Any) -> Any:
    kind = typing.get_origin(hint) or hint
    if simple := _simple(kind):
        return simple[1](kind, content)
    if issubclass(kind, enum.Enum):
        return kind(content) if issubclass(kind, enum.Flag) else kind[content]
    if _is_model(kind):
        return _to_model(kind, content)
    if _has_fields(kind):
        hint_of = _field_hints(hint)
        fields = {name: _unpack(item, hint_of(name)) for name, item in content.items()}
        return _to_dataclass(kind, fields) if hasattr(kind, "__dataclass_fields__") else kind(**fields)
    if kind in MAPPINGS:
        key_hint, item_hint = typing.get_args(hint) or (Any, Any)
        return {_unpack(key, key_hint): _unpack(item, item_hint) for key, item in content}
    container = tuple if kind is tuple else SEQUENCES[kind]
    return container(map(_unpack, content, _item_hints(hint, len(content))))


def _fields(value: Any) -> dict[str, Any]:
    if hasattr(value, "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    fields: dict[str, Any] = value if isinstance(value, dict) else value._asdict()
    return fields


def _to_dataclass(kind: Any, values: dict[str, Any]) -> Any:
    """Sets the fields as they were. `__post_init__` has had its effect on them already."""
    import dataclasses

    made = object.__new__(kind)
    for field in dataclasses.fields(kind):
        object.__setattr__(made, field.name, values[field.name])
    return made


def _from_model(value: Any) -> Any:
    """Takes a pydantic model apart: its fields, which of them were set, its extras and its plain private attributes."""
    fields = {name: _pack(getattr(value, name), hint) for name, hint in _model_hints(type(value)).items()}
    private = {name: item for name, item in (value.__pydantic_private__ or {}).items() if _is_plain(item)}
    return [fields, sorted(value.model_fields_set), _pack(value.model_extra or {}, Any), private]


def _to_model(kind: Any, content: Any) -> Any:
    """Runs no validator or hook, which could change a value again, or act outside on what the sandbox has chosen."""
    packed, given, extras, private = content
    fields = {name: _unpack(packed[name], hint) for name, hint in _model_hints(kind).items()}
    # A caller keeps the state that it trusts in private attributes, so those of a result have their defaults.
    private = {**_private_defaults(kind), **(private if is_inside else {})}
    state = {
        "__dict__": fields,
        "__pydantic_fields_set__": set(given),
        "__pydantic_extra__": dict(_unpack(extras, Any)) if kind.model_config.get("extra") == "allow" else None,
        "__pydantic_private__": private if kind.__private_attributes__ else None,
    }
    made = object.__new__(kind)
    made.__setstate__(state)
    return made


def _private_defaults(kind: Any) -> dict[str, Any]:
    import copy

    defaults = {}
    for name, attribute in kind.__private_attributes__.items():
        if attribute.default_factory:
            defaults[name] = attribute.default_factory()
        elif attribute.default is not sys.modules["pydantic_core"].PydanticUndefined:
            defaults[name] = copy.deepcopy(attribute.default)
    return defaults


def _model_hints(kind: Any) -> dict[str, Any]:
    # A model that names a later class is incomplete until its first use.
    kind.model_rebuild()
    return {name: field.annotation for name, field in kind.model_fields.items()}
