"""Comparing two runs or versions. docs/compare.md describes the keys, which are public."""

from stepwell.reporting.comparing import changes
from stepwell.reporting.comparing.code import code_changes
from stepwell.reporting.comparing.scores import paired_scores
from stepwell.reporting.comparing.sides import Side
from stepwell.reporting.summary import Json

__all__ = ["compare"]


def compare(a: Side, b: Side) -> Json:
    parts = {
        "spec": changes.in_spec(a, b),
        "params": changes.in_params(a, b),
        "code": code_changes(a, b),
        "data": changes.in_data(a, b),
        "environment": changes.in_environment(a, b),
    }
    return {
        "a": a.summary(),
        "b": b.summary(),
        "paired": paired_scores(a, b),
        **{name: part.changes for name, part in parts.items()},
        "unknown": {name: part.unknown for name, part in parts.items() if part.unknown},
    }
