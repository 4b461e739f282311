"""Finding where in the space trials fail, without seeing a pattern in what is chance."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from stepwell.spec import Params
from stepwell.spec.space import identity
from stepwell.text import number

Array = NDArray[Any]
_SHUFFLES = 999
_ALPHA, _CORNER_ALPHA = 0.02, 0.01
_MAX_REGIONS = 3


class Bound(NamedTuple):
    name: str
    relation: Literal["≥", "≤", "="]
    value: Any

    def holds(self, params: Params) -> bool:
        if self.name not in params:
            return False
        own: Any = params[self.name]
        if self.relation == "=" or not _is_number(own):
            return identity(own) == identity(self.value)
        return bool(own >= self.value if self.relation == "≥" else own <= self.value)

    def __str__(self) -> str:
        shown = number(self.value) if _is_number(self.value) else repr(self.value)
        return f"{self.name} {self.relation} {shown}"


@dataclass(frozen=True)
class Region:
    """One bound, or two: a corner of two parameters, or a band of one."""

    bounds: tuple[Bound, ...]

    def holds(self, params: Params) -> bool:
        return all(bound.holds(params) for bound in self.bounds)

    @property
    def other_side(self) -> str | None:
        [first, *others] = self.bounds
        return None if others else {"≥": "below", "≤": "above"}.get(first.relation)

    @property
    def cure(self) -> str:
        if len(self.bounds) > 1:
            return "Keep tune.space out of that region."
        cures = {"≥": "Lower that bound.", "≤": "Raise that bound."}
        return cures.get(self.bounds[0].relation, "Take that value out of tune.space.")

    def __str__(self) -> str:
        return " and ".join(map(str, self.bounds))


class _Outcome(NamedTuple):
    params: Params
    failed: bool


class _Split(NamedTuple):
    bound: Bound
    p_value: float  # that shuffled outcomes would show as good a bound, on any parameter


def failing_regions(points: Sequence[Params], failed: Sequence[bool]) -> list[Region]:
    outcomes = list(map(_Outcome, points, failed))
    regions: list[Region] = []
    while len(regions) < _MAX_REGIONS and (region := _region(outcomes)):
        regions.append(region)
        outcomes = [each for each in outcomes if not region.holds(each.params)]
    return regions


def _region(outcomes: list[_Outcome]) -> Region | None:
    """A corner counts only if each of its bounds tells the trials within the other apart."""
    if not (first := _best_split(outcomes)):
        return None
    second = _best_split(_within(first.bound, outcomes))
    if second and second.p_value <= _CORNER_ALPHA:
        again = _best_split(_within(second.bound, outcomes))
        if again is None:
            return Region((second.bound,))
        if again.p_value <= _CORNER_ALPHA:
            return _corner(again.bound, second.bound)
    return Region((first.bound,)) if first.p_value <= _ALPHA else None


def _corner(one: Bound, other: Bound) -> Region:
    if (one.name, one.value) == (other.name, other.value):
        return Region((Bound(one.name, "=", one.value),))
    return Region(
        tuple(sorted((one, other), key=lambda bound: (bound.name, bound.relation != "≥")))
    )


def _within(bound: Bound, outcomes: list[_Outcome]) -> list[_Outcome]:
    return [each for each in outcomes if bound.holds(each.params)]


def _best_split(outcomes: list[_Outcome]) -> _Split | None:
    """A permutation test, which allows for the many bounds that are tried."""
    failed = np.array([each.failed for each in outcomes])
    if failed.all() or not failed.any():
        return None
    shuffled = np.random.default_rng(0).permuted(np.tile(failed, (_SHUFFLES, 1)), axis=1)
    permutations = np.vstack([failed, shuffled])  # the first is the true one
    best, records = None, np.zeros(len(permutations))
    # A parent comes before its conditional parameters, and so wins a tie with them.
    for name, _ in Counter(name for each in outcomes for name in each.params).most_common():
        having = [place for place, each in enumerate(outcomes) if name in each.params]
        values = [outcomes[place].params[name] for place in having]
        for bounds, sizes, hits in _candidates(name, values, permutations[:, having]):
            scores = _log_likelihood_gain(sizes, hits, len(failed), int(failed.sum()))
            if scores[0].max() > records[0]:
                best = bounds[scores[0].argmax()]
            records = np.maximum(records, scores.max(axis=1))
    return _Split(best, float(np.mean(records >= records[0] - 1e-9))) if best else None


def _candidates(
    name: str, values: list[Any], permutations: Array
) -> Iterator[tuple[list[Bound], Array, Array]]:
    """Bounds on one parameter, the trials within each, and their failures by permutation."""
    if not all(map(_is_number, values)):
        choices = list({repr(value): value for value in values}.values())
        members = np.array(
            [[repr(value) == repr(each) for each in choices] for value in values], float
        )
        yield (
            [Bound(name, "=", each) for each in choices],
            members.sum(axis=0),
            permutations @ members,
        )
        return
    rising = np.argsort(np.array(values, float))
    sides: dict[Literal["≥", "≤"], Array] = {"≤": rising, "≥": rising[::-1]}
    for relation, order in sides.items():
        ends = np.flatnonzero(np.diff(np.array(values, float)[order]))
        if len(ends):
            bounds = [Bound(name, relation, values[order[end]]) for end in ends]
            yield bounds, ends + 1, permutations[:, order].cumsum(axis=1)[:, ends]


def _log_likelihood_gain(sizes: Array, hits: Array, trials: int, failures: int) -> Array:
    """The log-likelihood that a bound gains, or 0 if fewer fail within it than elsewhere."""
    counts = np.arange(trials + 1)
    table = xlogy(counts, counts)

    def fit(some: Any, of: Any) -> Any:
        return table[some] + table[of - some] - table[of]

    sizes, hits = sizes.astype(int), hits.astype(int)
    gain = fit(hits, sizes) + fit(failures - hits, trials - sizes) - fit(failures, trials)
    return np.where(hits * trials > sizes * failures, gain, 0)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
