"""The operators and functions that are worked out on constants. None has a side effect."""

import ast
import json
import math
import operator
import os
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from string import Formatter

from stepwell.spec.scripts.values import (
    HOLE,
    UNKNOWN,
    Call,
    Library,
    Unknown,
    Value,
    as_text,
    is_known,
)

MAX_LENGTH = 2000  # of a text or a list, and of a number in bits
_OPERATORS: dict[type[ast.AST], Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: lambda one, other: repr(one) == repr(other),
    ast.IsNot: lambda one, other: repr(one) != repr(other),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda part, whole: part in whole,
    ast.NotIn: lambda part, whole: part not in whole,
}
_OF_CONSTANTS: dict[str, Callable[..., Value]] = {
    **{each.__name__: each for each in (int, float, bool, min, max, abs, len, range)},
    "math.sqrt": math.sqrt,
    "json.loads": json.loads,
    "eval": ast.literal_eval,
    "ast.literal_eval": ast.literal_eval,
}
_TEXT_METHODS = "lower upper strip lstrip rstrip replace split startswith endswith capitalize title"
_PERCENT = re.compile(r"%(\(\w+\))?[-+ #0]*\d*(\.\d+)?[a-zA-Z%]")


def apply(sign: ast.AST, *operands: Value) -> Value:
    left, right = operands[0], operands[-1]
    has_text = isinstance(left, str) or isinstance(right, str)
    if has_text and isinstance(sign, ast.Add):
        return bounded(as_text(left) + as_text(right))
    if has_text and isinstance(sign, ast.Div):
        return _joined(left, right)
    if isinstance(left, str) and isinstance(sign, ast.Mod):
        return with_percent(left, right if isinstance(right, list) else [right])
    if type(sign) not in _OPERATORS or not all(map(is_known, operands)):
        return UNKNOWN
    grows = isinstance(sign, ast.Pow | ast.LShift) or (
        isinstance(sign, ast.Mult) and {type(left), type(right)} & {str, list}
    )
    if grows and any(isinstance(each, int) and abs(each) > MAX_LENGTH for each in operands):
        return UNKNOWN
    return attempt(_OPERATORS[type(sign)], *operands)


def attempt(function: Callable[..., Value], *args: Value) -> Value:
    with suppress(ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        return bounded(function(*args))
    return UNKNOWN


def bounded(value: Value) -> Value:
    if isinstance(value, int):
        return value if value.bit_length() <= MAX_LENGTH else UNKNOWN
    is_long = isinstance(value, str | list | range) and bool(value[MAX_LENGTH:])
    return UNKNOWN if is_long else value


def with_percent(template: str, values: list[Value]) -> Value:
    rest = iter(values)

    def field(found: re.Match[str]) -> str:
        if found[0] == "%%":
            return "%"
        value = next(rest, UNKNOWN)
        return as_text(value) if found[0] in ("%s", "%d") else HOLE

    return bounded(_PERCENT.sub(field, template))


def _formatted(template: str, call: Call) -> str:
    places, text = count(), ""
    for literal, name, form, _ in Formatter().parse(template):
        text += literal
        if name is not None:
            place = int(name) if name.isdecimal() else None if name else next(places)
            text += HOLE if form else as_text(call.get(name, place, UNKNOWN))
    return text


def _joined(*parts: Value) -> Value:
    return bounded(os.path.join(*map(as_text, parts or ["."])))  # noqa: PTH118


def _folder_of(path: Value) -> Value:
    return os.path.normpath(f"{path}/..") if isinstance(path, str) else UNKNOWN


def items_of(value: Value) -> list[Value] | None:
    """What a loop over it gives. A range counts epochs or steps, and one round stands for all."""
    return list(value) if isinstance(value, list | dict) else None


def member(owner: Value, name: str) -> Value | None:
    """An attribute of a text, a list or a dict. A path and an open file are texts too."""
    if isinstance(owner, str):
        return _of_text(owner, name)
    methods: dict[str, Callable[[Call], Value]] = {}
    if isinstance(owner, dict):
        methods = {
            "keys": lambda call: list(owner),
            "values": lambda call: list(owner.values()),
            "items": lambda call: [list(pair) for pair in owner.items()],
            "copy": lambda call: dict(owner),
            "get": lambda call: attempt(owner.__getitem__, call.get("key", 0)),
        }
    return methods.get(name)


def _of_text(text: str, name: str) -> Value | None:
    if name in _TEXT_METHODS.split() and is_known(text):
        return lambda call: attempt(getattr(text, name), *call.args)
    members: dict[str, Callable[[Call], Value] | Value] = {
        "format": lambda call: attempt(_formatted, text, call),
        "join": lambda call: bounded(text.join(map(as_text, items_of(call.get("", 0)) or [HOLE]))),
        "joinpath": lambda call: _joined(text, *call.args),
        "parent": _folder_of(text),
        "value": text,  # of an Enum's member
        **dict.fromkeys(("resolve", "absolute", "expanduser", "as_posix"), lambda call: text),
    }
    return members.get(name)


def _of_constants(function: Callable[..., Value]) -> Callable[[Call], Value]:
    def work_out(call: Call) -> Value:
        known = all(map(is_known, call.args)) and not call.keywords
        return attempt(function, *call.args) if known else UNKNOWN

    return work_out


def _first(call: Call) -> Value:
    return call.values[0] if call.values else UNKNOWN


def _listed(call: Call) -> Value:
    source = _first(call)
    return list(source) if isinstance(source, list | dict | range) else UNKNOWN


def _is_instance(call: Call) -> Value:
    value, kind = call.get("", 0), getattr(call.get("", 1), "origin", "")
    if type(value) is str and kind in ("str", "bool", "int", "float", "list"):
        return kind == "str"
    return UNKNOWN


def _type(call: Call) -> Value:
    value = _first(call)
    return Unknown(type(value).__name__) if isinstance(value, int | float | str) else UNKNOWN


def _dictionary(call: Call) -> Value:
    start = call.get("", 0, {})
    return start | call.keywords if isinstance(start, dict) else UNKNOWN


PURE: Library = {
    **{name: _of_constants(function) for name, function in _OF_CONSTANTS.items()},
    **dict.fromkeys(("list", "tuple", "sorted", "set"), _listed),
    **dict.fromkeys(("str", "json.dumps"), lambda call: as_text(_first(call))),
    **dict.fromkeys(("pathlib.Path", "os.path.join"), lambda call: _joined(*call.args)),
    **dict.fromkeys(("os.getcwd", "pathlib.Path.cwd"), lambda call: "."),
    **{f"os.path.{name}": _first for name in ("abspath", "realpath", "normpath", "expanduser")},
    "os.path.dirname": lambda call: _folder_of(_first(call)),
    "pathlib.Path.home": lambda call: "~",
    "open": _first,
    "dict": _dictionary,
    "type": _type,
    "isinstance": _is_instance,
}
