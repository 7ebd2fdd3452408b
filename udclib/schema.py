"""Strict conversion of untrusted JSON or TOML data into dataclasses."""

import dataclasses
import math
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from udclib.errors import UDCError

T = TypeVar("T")
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Range:
    """In ``Annotated``: inclusive bounds on a number, or on the length of a tuple."""

    low: float
    high: float


def parse(kind: type[T], value: object, where: str) -> T:
    """Build ``kind`` from plain data. Errors name the key at fault, after ``where``.

    Fields may be bool, int, float, str, dict, Literal, tuples, ``X | None`` and other dataclasses.
    """
    return _convert(kind, value, f"{where}: ", "")


def _convert(kind: Any, value: Any, where: str, key: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)

    def refuse(expected: str) -> UDCError:
        return UDCError(f"{where}{key or 'the content'} must be {expected}, not {value!r:.80}")

    if kind is Any:
        return value
    if origin is Annotated:
        result = _convert(arguments[0], value, where, key)
        bounds, is_list = arguments[1], isinstance(result, tuple)
        if result is None or bounds.low <= (len(result) if is_list else result) <= bounds.high:
            return result
        raise refuse(f"{'of a length ' * is_list}from {bounds.low} to {bounds.high}")
    if origin in (typing.Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        errors = []
        for option in arguments:
            try:
                return _convert(option, value, where, key)
            except UDCError as error:
                errors.append(error)
        raise errors[0]
    if origin is Literal:
        if not any(type(value) is type(option) and value == option for option in arguments):
            raise refuse("one of " + ", ".join(map(repr, arguments)))
        return value
    if origin is tuple:
        if not isinstance(value, list | tuple):
            raise refuse("a list")
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(kinds) != len(value):
            raise refuse(f"a list of {len(kinds)}")
        return tuple(_convert(kinds[i], item, where, f"{key}[{i}]") for i, item in enumerate(value))
    if origin is dict or dataclasses.is_dataclass(kind):
        if type(value) is kind:
            value = vars(value)
        if not isinstance(value, Mapping):
            raise refuse("a table")
        prefix = f"{key}." if key else ""
        if origin is dict:
            return {k: _convert(arguments[1], v, where, f"{prefix}{k}") for k, v in value.items()}
        return _build(kind, value, where, prefix)
    if kind is float and type(value) is int and abs(value) < 2**63:
        return float(value)
    if type(value) is not kind or (kind is float and not math.isfinite(value)):
        raise refuse(_KIND_NAMES.get(kind, str(kind)))
    return value


def _build(kind: Any, table: Mapping[str, Any], where: str, prefix: str) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in table:
        if name not in fields:
            raise UDCError(f"{where}unknown key '{prefix}{name}'. Known: {', '.join(fields)}")
    for name, field in fields.items():
        if name not in table and field.default is field.default_factory is dataclasses.MISSING:
            raise UDCError(f"{where}the key '{prefix}{name}' is missing")
    hints = typing.get_type_hints(kind, include_extras=True)
    return kind(**{k: _convert(hints[k], v, where, prefix + k) for k, v in table.items()})
