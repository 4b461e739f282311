"""A space as Katib's parameters, and the spaces that Katib's own algorithms cannot take."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from pydantic import JsonValue

from stepwell.errors import InputError
from stepwell.spec import Range, Spec, grid_values
from stepwell.spec.space import Dimension

_MAX_LISTED = 1000
_LIST_THEM = "Give a list of values"


def as_text(value: JsonValue) -> str:
    """A name or value for Katib's table, which splits its rows at commas."""
    text = value if isinstance(value, str) else json.dumps(value, separators=(" ", ":"))
    return text.replace(",", ";").replace("\n", " ")


def feasible_space(dimension: Dimension, algorithm: str | None) -> tuple[str, dict[str, object]]:
    """Katib's type for the parameter, and its range or its list."""
    if isinstance(dimension, list) or _is_listed(dimension, algorithm):
        return "categorical", {"list": list(map(as_text, grid_values(dimension)))}
    last = dimension.point(dimension.points - 1) if dimension.points else dimension.max
    numbers = {"min": dimension.min, "max": last, "step": dimension.step}
    fields: dict[str, object] = {key: repr(n) for key, n in numbers.items() if n is not None}
    fields["distribution"] = "logUniform" if dimension.log else None
    return "int" if dimension.whole else "double", fields


def from_text(dimension: Dimension, text: str) -> JsonValue:
    if isinstance(dimension, list):
        return {as_text(choice): choice for choice in dimension}[text]
    return int(float(text)) if dimension.whole else float(text)


def require_fit(spec: Spec) -> None:
    """Refuse a space that Katib's algorithm would fail on, or would search as another space."""
    if algorithm := spec.tune.katib_algorithm:
        own = "auto without tune.settings" if spec.tune.settings else "auto"
        for key, problem in _problems(spec, algorithm):
            raise InputError(f"{key}: katib/{algorithm} {problem}, or use Stepwell's own {own}.")


def _problems(spec: Spec, algorithm: str) -> Iterator[tuple[str, str]]:
    if algorithm in ("hyperband", "pbt"):
        yield "tune.algorithm", "plans its own rounds, so it cannot run in stages. Choose another"
    for name, dimension in spec.space.items():
        key = f"tune.space.{name}"
        if not _is_plain(name):
            yield key, "cannot carry this name. Rename the parameter"
        if isinstance(dimension, Range):
            yield from ((key, problem) for problem in _range_problems(dimension, algorithm))
            continue
        texts = Counter(map(as_text, dimension))
        for choice in dimension:
            if not _is_plain(text := as_text(choice)) or texts[text] > 1:
                yield key, f'cannot carry {choice!r}. Use distinct choices without ", \\ and $'
    if algorithm == "cmaes" and sum(isinstance(each, Range) for each in spec.space.values()) < 2:
        yield "tune.space", "needs two parameters that are ranges. Add what is missing"
    if algorithm == "grid" and spec.points and spec.trials > spec.points:
        yield "tune.trials", f"fails beyond its last point. Set it to at most {spec.points}"


def _range_problems(span: Range, algorithm: str) -> Iterator[str]:
    """Each is a habit of the library behind the algorithm, as of Katib 0.19."""
    if algorithm == "bayesianoptimization":
        if span.step not in (None, 1) or (span.step and not span.whole):
            yield f"ignores a step. {_LIST_THEM}"
        if span.whole and span.log:
            yield "ignores a log scale on whole numbers. Remove log: true"
        if not (span.whole or span.log):
            cure = "Add log: true" if span.min > 0 else _LIST_THEM
            yield f"searches every range of decimals on a log scale. {cure}"
    if algorithm in ("cmaes", "sobol") and span.log:
        yield "ignores a log scale. Remove log: true"
    if algorithm == "multivariate-tpe" and span.log and span.min < 1e-10:
        yield "ends a log scale at 1e-10. Raise min to that"
    if algorithm == "tpe" and span.step and round(span.min / span.step, 9) % 1:
        yield "counts steps from 0. Make min a multiple of step"
    if algorithm == "grid" and not span.points:
        yield f"cannot search a range without a step. {_LIST_THEM}"
    if _is_listed(span, algorithm) and (span.points or 0) > _MAX_LISTED:
        yield f"takes at most {_MAX_LISTED:,} steps. Use a larger step"


def _is_listed(span: Range, algorithm: str | None) -> bool:
    """As ranges, `random` would count the steps from 0, and `grid` could lose the last one."""
    return span.step is not None and algorithm in ("random", "grid")


def _is_plain(text: str) -> bool:
    """Katib pastes it unescaped into the JSON of a trial's Job."""
    return bool(re.fullmatch(r'[^"\\$]+', text)) and text.isprintable()
