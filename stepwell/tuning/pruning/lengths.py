"""Searched parameters that set how long a training is, as the number of epochs does."""

import re
from collections.abc import Iterable, Mapping

from stepwell.spec import Objective, Params, Spec
from stepwell.storage.trial import Trial
from stepwell.tuning.pruning.progress import Progress

_LENGTH = re.compile(
    r"(.*\.)?((n|nb|num|number|of|max|total|train|training|boost)[_-]?)*"
    r"(epochs?|(time)?steps|iters?|iterations|rounds?|estimators|trees)",
    re.IGNORECASE,
)


def longest_settings(spec: Spec, objective: Objective, trials: Iterable[Trial]) -> dict[str, float]:
    """For each such parameter, the most with which a training has run to its end."""
    whole = [trial for trial in trials if trial.state == "succeeded"]
    reports = [Progress.of(trial, objective).reports for trial in whole]
    found = {}
    for name in spec.space:
        given = zip((_number(trial.record.params, name) for trial in whole), reports, strict=True)
        pairs = {(value, count) for value, count in given if value > 0}
        if pairs and _sets_length(name, pairs):
            found[name] = max(value for value, _ in pairs)
    return found


def is_longer(params: Params, longest: Mapping[str, float]) -> bool:
    """Then no training has shown what so much time can bring."""
    return any(_number(params, name) > most for name, most in longest.items())


def _sets_length(name: str, pairs: set[tuple[float, int]]) -> bool:
    """By its values and the reports that each gave. Where those cannot tell, its name does."""
    values, counts = map(set, zip(*pairs, strict=True))
    if len(values) == 1:
        return values == counts or bool(_LENGTH.fullmatch(name))
    ratios, gaps = {count / value for value, count in pairs}, {c - v for v, c in pairs}
    return len(counts) > 1 and (1 in (len(ratios), len(gaps)) or bool(_LENGTH.fullmatch(name)))


def _number(params: Params, name: str) -> float:
    value = params.get(name)
    return value if isinstance(value, int | float) else 0
