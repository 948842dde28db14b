"""Turns a function's annotations into a JSON Schema and the check that goes with it."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

_SCALARS: dict[Any, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    Path: "string",
}
_JSON_NAMES = {**_SCALARS, list: "array", dict: "object"}


class Shape(NamedTuple):
    """`build(value, where)` makes the annotated type from parsed JSON, or raises `ValueError`."""

    schema: dict[str, Any]
    build: Callable[[Any, str], Any]


def parameters(signature: inspect.Signature) -> Shape:
    """The shape of a function's keyword arguments, from a signature whose annotations are resolved."""
    hints: dict[str, Any] = {}
    required, others = [], None
    for name, parameter in signature.parameters.items():
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"parameter {name!r} cannot be passed by name")
        if parameter.kind is parameter.VAR_KEYWORD:
            others = hint
            continue
        hints[name] = hint
        if parameter.default is parameter.empty:
            required.append(name)
    shapes = _Shapes()
    shape = shapes.record(hints, required, others)
    if shapes.definitions:
        shape.schema["$defs"] = shapes.definitions
    return shape


class _Shapes:
    def __init__(self) -> None:
        self.definitions: dict[str, Any] = {}
        self.open: list[type] = []

    def of(self, hint: Any) -> Shape:
        origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object:
            return Shape({}, lambda value, where: value)
        if origin is Annotated:
            return _described(self.of(inner[0]), inner[1:])
        if getattr(origin, "_name", None) in ("Required", "NotRequired"):
            return self.of(inner[0])
        if origin is typing.Union or origin is types.UnionType:
            return _either([self.of(option) for option in inner])
        if origin is Literal:
            return _choice(inner)
        if origin in (list, Sequence):
            return _array(self.of(inner[0] if inner else Any))
        if origin in (dict, Mapping) and inner[:1] in ((), (str,)):
            return self.record({}, (), inner[1] if inner else Any)
        if hint is None or origin in _SCALARS:
            return _scalar(origin or type(None))
        if isinstance(hint, enum.EnumMeta):
            return _choice(list(hint))
        if hasattr(hint, "model_json_schema"):
            return self.model(hint)
        if hint not in self.open and (dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__")):
            return self.structure(hint)
        raise TypeError(f"{hint!r} cannot be checked as JSON; use a pydantic model for it, or a JSON type")

    def record(self, hints: Mapping[str, Any], required: Collection[str], others: Any = None) -> Shape:
        fields = {name: self.of(hint) for name, hint in hints.items()}
        rest = None if others is None else self.of(others)

        def build(value: Any, where: str) -> dict[str, Any]:
            _expect(type(value) is dict, "object", value, where)
            prefix = f"{where}." if where else ""
            if missing := [prefix + name for name in required if name not in value]:
                raise ValueError(f"missing {', '.join(missing)}")
            built = {}
            for name, item in value.items():
                if (shape := fields.get(name, rest)) is None:
                    raise ValueError(f"unknown name {(prefix + name)[:80]!r}; known: {', '.join(fields)}")
                built[name] = shape.build(item, prefix + (name if name in fields else repr(name[:80])))
            return built

        schema = {
            "type": "object",
            "properties": {name: shape.schema for name, shape in fields.items()},
            "required": list(required),
            "additionalProperties": rest is not None and (rest.schema or True),
        }
        return Shape(schema, build)

    def structure(self, kind: Any) -> Shape:
        """A dataclass or a TypedDict."""
        hints = typing.get_type_hints(kind, include_extras=True)
        if dataclasses.is_dataclass(kind):
            given = inspect.signature(typing.cast(type, kind)).parameters
            hints = {name: hints[name] for name in given}
            required = [name for name, field in given.items() if field.default is field.empty]
        else:
            # With postponed annotations the class cannot see these marks, so they are read here.
            marks = {name: getattr(typing.get_origin(hint), "_name", None) for name, hint in hints.items()}
            keys = kind.__required_keys__
            required = [
                n for n, mark in marks.items() if mark == "Required" or (mark != "NotRequired" and n in keys)
            ]
        self.open.append(kind)
        fields = self.record(hints, required)
        make = self.open.pop()
        return Shape(fields.schema, lambda value, where: make(**fields.build(value, where)))

    def model(self, kind: Any) -> Shape:
        schema = kind.model_json_schema()
        for name, definition in schema.pop("$defs", {}).items():
            if self.definitions.setdefault(name, definition) != definition:
                raise TypeError(f"two different models are named {name}; rename one")
        return Shape(schema, lambda value, where: kind.model_validate(value))


def _expect(holds: bool, wanted: str, value: Any, where: str) -> None:
    if not holds:
        raise ValueError(f"{where}: expected {wanted}, got {_JSON_NAMES[type(value)]}")


def _scalar(kind: Any) -> Shape:
    name = _SCALARS[kind]

    def build(value: Any, where: str) -> Any:
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        _expect(
            _JSON_NAMES[type(value)] == name or (kind is float and type(value) is int), name, value, where
        )
        return Path(value) if kind is Path else value

    return Shape({"type": name}, build)


def _array(item: Shape) -> Shape:
    def build(value: Any, where: str) -> list[Any]:
        _expect(type(value) is list, "array", value, where)
        return [item.build(member, f"{where}[{index}]") for index, member in enumerate(value)]

    return Shape({"type": "array", "items": item.schema}, build)


def _choice(options: Sequence[Any]) -> Shape:
    values = [option.value if isinstance(option, enum.Enum) else option for option in options]
    kinds = {_SCALARS.get(type(value)) for value in values}
    if None in kinds:
        raise TypeError(f"the choices {values!r} are not all JSON")

    def build(value: Any, where: str) -> Any:
        for option, allowed in zip(options, values, strict=True):
            if allowed == value and isinstance(allowed, bool) == isinstance(value, bool):
                return option
        raise ValueError(f"{where}: expected one of {values!r}")

    return Shape({"enum": values, **({"type": kinds.pop()} if len(kinds) == 1 else {})}, build)


def _either(options: Sequence[Shape]) -> Shape:
    def build(value: Any, where: str) -> Any:
        problems = []
        for option in options:
            try:
                return option.build(value, where)
            except ValueError as problem:
                problems.append(str(problem))
        raise ValueError("; or ".join(problems))

    return Shape({"anyOf": [option.schema for option in options]}, build)


def _described(shape: Shape, notes: Sequence[Any]) -> Shape:
    """Adds the description from `Annotated`. It rejects constraints, which we would not enforce."""
    for note in notes:
        text = note if isinstance(note, str) else getattr(note, "description", None)
        if not isinstance(text, str) or getattr(note, "metadata", None):
            raise TypeError(f"{note!r} would not be enforced; put it in a pydantic model")
        shape.schema["description"] = text
    return shape
