"""Dimensions of a space, in the forms that a spec takes."""

import json
import math
from decimal import Decimal
from typing import Any

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field

Dimension = list[Any] | dict[str, float]
_LOG_CHOICES = 32


def span(low: float, high: float, step: float | None = None, log: bool = False) -> Dimension:
    """Whole numbers give whole numbers. One or two of them are written as a list."""
    whole = all(isinstance(each, int) for each in (low, high, step or 1))
    if low == high or (step and exact(low) + exact(step) > exact(high)):
        return [low]
    if whole and high - low == (step or 1):
        return [low, high]
    ends: dict[str, float] = {"min": low, "max": high}
    if step and not (whole and step == 1):
        return ends | {"step": step}
    return ends | {"log": True} if log else ends


def log_steps(low: float, high: float, step: float, origin: Field, draft: Draft) -> Dimension:
    """A range takes a log scale or a step. The script may rely on the step, so that stays."""
    if step == 1 and isinstance(step, int) and low > 0:
        return span(low, high, log=True)
    count = int((exact(high) - exact(low)) / exact(step))
    if count <= 2 * _LOG_CHOICES:
        draft.note(origin, "has the same values, but each is now as likely as any other.")
        return span(low, high, step)
    first = low or step
    points = (first * (high / first) ** (each / (_LOG_CHOICES - 1)) for each in range(_LOG_CHOICES))
    places = sorted({min(round((point - low) / step), count) for point in points})
    draft.note(origin, f"became a list of {len(places)} of its values, spread on a log scale.")
    return [type(step)(exact(low) + place * exact(step)) for place in places]


def ends(field: Field, whole: bool = False) -> tuple[float, float]:
    low, high = (field[key].whole() if whole else field[key].number() for key in ("min", "max"))
    if low > high:
        raise field.mistake(f"min ({low:g}) must be below max ({high:g}). Swap them.")
    return low, high


def positive(field: Field, default: float | None = None) -> float:
    if (number := field.number(default)) <= 0:
        raise field.mistake(f"should be above 0, not {number:g}.")
    return number


def distinct(choices: list[Any], origin: Field, draft: Draft) -> list[Any]:
    kept = list({json.dumps(choice): choice for choice in choices}.values())
    if len(kept) < len(choices):
        draft.note(origin, "repeats a value, which now counts once.")
    return kept


def exact(number: float) -> Decimal:
    return Decimal(str(number))


def exp(power: float, origin: Field) -> float:
    """Without the digits that only rounding made."""
    if abs(power) > 700:
        raise origin.mistake(f"reaches e to the power of {power:g}, which no number can hold.")
    return float(f"{math.exp(power):.12g}")
