"""Which of a script's options are sound to search, and over what. Their names tell."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from stepwell.spec.scripts import Option, Script
from stepwell.spec.scripts.values import Value, is_known

Dimension = dict[str, Any] | list[Any]


class Kind(NamedTuple):
    names: str  # a pattern, for names in snake case
    usual: Value  # for an option without a default. Its type is the one that an option must have.
    around: Callable[[Any], Dimension | None]


class Proposal(NamedTuple):
    option: Option
    baseline: Value
    dimension: Dimension


def _round(number: float) -> float:
    return float(f"{number:.2g}")


def _log_range(value: float, down: float = 10, up: float = 10) -> Dimension | None:
    ends = {"min": _round(value / down), "max": _round(value * up)}
    return ends | {"log": True} if value > 0 else None


def _learning_rate(value: float) -> Dimension | None:
    return _log_range(value, up=3 if value >= 0.1 else 10)


def _penalty(value: float) -> Dimension | None:
    return _log_range(value) if value else [0.0, 1e-5, 1e-4, 1e-3, 1e-2]


def _share(low: float, high: float) -> Callable[[float], Dimension | None]:
    def around(value: float) -> Dimension | None:
        return {"min": min(low, value), "max": max(high, value)} if 0 <= value <= 1 else None

    return around


def _dropout(value: float) -> Dimension | None:
    return _share(0.0, min(max(0.5, _round(value + 0.2)), 0.9))(value)


def _doubling(value: int) -> Dimension | None:
    return [value // 2, value, value * 2] if value > 1 else None


def _layers(value: int) -> Dimension | None:
    """A depth of 18 or 50 names an architecture."""
    return {"min": max(value - 1, 1), "max": max(value + 1, 3)} if 0 < value <= 12 else None


def _widths(value: list[int]) -> Dimension | None:
    if not value or not all(type(each) is int and each > 1 for each in value):
        return None
    return [[each // 2 for each in value], value, [each * 2 for each in value]]


_COUNT = r"(n_?|num_)?"
_WIDTH = rf"{_COUNT}(hid|hidden|units|neurons)(_?(size|dim|units|channels|features)s?)?(_?\d)?"
_RATE = "(lr|learning_rate)"
# Those that matter most come first.
_KINDS = [
    Kind(rf"((base|init|initial|start|max|peak)_)?{_RATE}(_init)?|blr", 1e-3, _learning_rate),
    Kind(rf"[gd]_?{_RATE}|{_RATE}_?[gd]", 1e-3, _learning_rate),
    Kind(r"weight_decay|wd|l2(_(reg|penalty|lambda))?|reg_(lambda|alpha)", 1e-4, _penalty),
    Kind(r"(hidden_)?(dropout|drop_out)(_(rate|prob|p|ratio))?|drop_(rate|prob)", 0.1, _dropout),
    Kind(r"(dropout_)?keep_prob", 0.9, _share(0.5, 1.0)),
    Kind(r"(per_device_)?(train_)?batch(_?size)?|bs|mini_?batch_size", 64, _doubling),
    Kind(r"optim(i[sz]er)?(_(name|type))?|opt|solver|kernel", "", lambda value: None),
    Kind(rf"{_WIDTH}|width|d_model|dim_feedforward", 128, _doubling),
    Kind(rf"{_WIDTH}|(hidden_)?layer(s|_sizes)|widths", [128], _widths),
    Kind(rf"{_COUNT}(hidden_)?layers|depth", 2, _layers),
    Kind(r"max_depth", 6, _doubling),
    Kind(rf"{_COUNT}(estimators|trees|leaves|neighbors)|min_samples_leaf", 100, _doubling),
    Kind(r"subsample|colsample_bytree|(feature|bagging)_fraction", 0.8, _share(0.5, 1.0)),
    Kind(r"momentum", 0.9, _share(0.5, 0.95)),
    Kind(r"activation(_(fn|function))?|(lr_)?schedul(e|er)|pooling", "", lambda value: None),
    Kind(
        r"(use_|no_?)?(batch_?norm|layer_?norm|residual|bidirectional|aug(ment(ation)?)?)",
        False,
        lambda value: [False, True],
    ),
]
# Elsewhere, these names mean anything.
_OF_SKLEARN = [
    Kind(r"c|alpha", 1.0, _log_range),
    Kind(r"l1_ratio", 0.5, _share(0.1, 0.9)),
]
_NULL_MEANS_NO_LIMIT = {"max_depth": [None, 4, 8, 16]}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).lower()


def is_named(option: Option, pattern: str) -> bool:
    """By its long flag or its variable. A single letter, as in -c, says nothing."""
    names = [option.dest, *(flag.lstrip("-") for flag in option.flags if len(flag) > 2)]
    return any(re.fullmatch(pattern, snake_case(name)) for name in names)


def candidates(script: Script) -> list[tuple[Option, Kind]]:
    """Each variable once, with the most promising first."""
    has_sklearn = any(call.origin.startswith("sklearn.") for call in script.calls)
    has_height = any(is_named(option, ".*height") for option in script.options)
    found: dict[str, tuple[Option, Kind]] = {}
    for kind in [*_KINDS, *(_OF_SKLEARN if has_sklearn else [])]:
        for option in script.options:
            is_of_image = has_height and is_named(option, "width|depth")
            if is_named(option, kind.names) and _fits(option, kind, script) and not is_of_image:
                found.setdefault(option.dest, (option, kind))
    return list(found.values())


def _fits(option: Option, kind: Kind, script: Script) -> bool:
    if option.repeats or not re.fullmatch(r"-{0,2}\w[\w.-]*", option.flag, re.ASCII):
        return False
    if isinstance(kind.usual, bool):
        return isinstance(option.default, bool) and _can_switch(option, script)
    if option.is_restricted or option.takes == "nothing":
        return False
    if (option.takes == "several") != isinstance(kind.usual, list):
        return False
    if isinstance(kind.usual, str):
        return len(option.choices or []) > 1
    usual = kind.usual[0] if isinstance(kind.usual, list) else kind.usual
    is_untyped = option.read is str and type(option.default) in (int, float)
    return is_untyped or type(option.read(str(usual))) is type(usual)


def _can_switch(option: Option, script: Script) -> bool:
    if option.takes != "nothing":
        return option.booleans is not None and not option.is_restricted
    if option.const is True and script.negation(option):
        return option.flag.startswith("--")
    # `--shuffle` with store_false would read as its own opposite.
    is_plain = option.const is True or snake_case(option.name).startswith("no")
    changes = option.const is (not option.default)
    return is_plain and changes and option.flag.startswith("--") and not script.negation(option)


def obstacle(option: Option, script: Script) -> str | None:
    """Why it cannot be searched as it is, and the start of the advice."""
    if not is_known(option.default):
        return "its default is computed when the script runs. To search it,"
    if option.default is None and script.tests(option) and not option.required:
        return "the script gives its default, None, a meaning of its own. To search it,"
    casts = (c for c in script.calls if c.origin in ("int", "float") and c.args == [option.unknown])
    if option.read is str and type(option.default) in (int, float) and not any(casts):
        return "it has no `type`, so the script would get a text. Give it one, and"
    return None


def propose(option: Option, kind: Kind, script: Script) -> Proposal | None:
    default = option.default
    if isinstance(kind.usual, bool):
        return _switch(option, script)
    if default is None and not option.required and option.dest in _NULL_MEANS_NO_LIMIT:
        return Proposal(option, None, _NULL_MEANS_NO_LIMIT[option.dest])
    if choices := list(dict.fromkeys(option.choices or [])):
        baseline = choices[0] if default is None else default
        is_sound = baseline in choices and 1 < len(choices) <= 12 and option.takes != "several"
        return Proposal(option, baseline, choices) if is_sound else None
    if default is None:
        default = _within(kind.usual, option)
    if type(default) is int and isinstance(kind.usual, float):
        default = float(default)
    if type(default) is not type(kind.usual) or (type(default) is float and not _is_sane(default)):
        return None
    keeps = kind.around is _dropout and "keep" in option.help.lower()  # as in TensorFlow 1
    dimension = _allowed(
        (_share(0.5, 1.0) if keeps else kind.around)(default), default, option, script
    )
    return Proposal(option, default, dimension) if dimension else None


def _is_sane(number: float) -> bool:
    return math.isfinite(number) and (number == 0 or 1e-30 < abs(number) < 1e30)


def _switch(option: Option, script: Script) -> Proposal:
    if option.takes != "nothing" and option.booleans:
        return Proposal(option, option.booleans[option.default], list(option.booleans))
    return Proposal(option, option.default if script.negation(option) else False, [False, True])


def _within(value: Value, option: Option) -> Value:
    if isinstance(value, list):
        return value
    low = value if option.low is None else max(value, option.low)
    kept = low if option.high is None else min(low, option.high)
    return float(kept) if type(value) is float else round(kept)


def _allowed(
    dimension: Dimension | None, default: Value, option: Option, script: Script
) -> Dimension | None:
    if isinstance(dimension, dict):
        low, high = _within(dimension["min"], option), _within(dimension["max"], option)
        if type(low) is int and high - low == 1:
            return [low, high]
        return dimension | {"min": low, "max": high} if low <= default <= high > low else None
    kept = [each for each in dimension or [] if _within(each, option) == each]
    if is_named(option, rf"{_WIDTH}|width|d_model") and type(default) is int:
        heads = (each.default for each in script.options if is_named(each, r".*heads?"))
        divisor = next((each for each in heads if type(each) is int and each > 0), 1)
        kept = [each for each in kept if each == default or each % divisor == 0]
    return kept if len(kept) > 1 and default in kept else None
