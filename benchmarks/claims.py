"""How often an interval holds the truth, and how often luck is taken for a gain.

Made-up models are scored on made-up test rows by the code that scores and promotes real ones.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from figures import Bench, Figure
from scipy.signal import lfilter
from scipy.stats import norm

from stepwell.registry.evaluation.clusters import Clusters
from stepwell.registry.evaluation.intervals import (
    Scored,
    compare,
    lead_over_seeds,
    score_intervals,
)
from stepwell.spec import Objective
from stepwell.spec.objective import GOALS
from stepwell.training.metrics import Array

REPEATS = 2000
ROWS, GROUPS, PERSISTENCE = 600, 15, 0.9
SHARED = 0.5  # of the variance of an error, between two models and within a group
BETTER = 0.85  # the size of a better model's errors


class Rows(NamedTuple):
    errors: Array  # three independent series, each standard normal in every row
    clusters: Clusters


def independent(rng: np.random.Generator) -> Rows:
    return Rows(rng.normal(size=(3, ROWS // 4)), Clusters.of_equal(np.arange(ROWS // 4), "row"))


def grouped(rng: np.random.Generator) -> Rows:
    groups = rng.choice(GROUPS, ROWS, p=rng.dirichlet([3] * GROUPS))
    between, within = rng.normal(size=(3, GROUPS))[:, groups], rng.normal(size=(3, ROWS))
    return Rows(_mixed(between, within), Clusters.of_equal(groups))


def in_time_order(rng: np.random.Generator) -> Rows:
    shocks = rng.normal(size=(3, 2 * ROWS))
    errors = lfilter([(1 - PERSISTENCE**2) ** 0.5], [1, -PERSISTENCE], shocks)[:, ROWS:]
    return Rows(errors, Clusters.of_times(np.arange(ROWS)))


def _mixed(shared: Array, own: Array) -> Array:
    return SHARED**0.5 * shared + (1 - SHARED) ** 0.5 * own


def predictions(name: str, errors: Array) -> tuple[Array, Array]:
    """The truth and the outputs. A classifier is wrong where its error exceeds 1."""
    if name == "rmse":
        return np.zeros((len(errors), 1)), errors[:, None]
    return np.zeros(len(errors), int), np.column_stack([errors <= 1, errors > 1]) * 1.0


def true_score(name: str, size: float) -> float:
    return size if name == "rmse" else float(norm.cdf(1 / size))


def simulate(
    draw: Callable[[np.random.Generator], Rows], name: str, repeats: int, seed: int
) -> dict[str, float]:
    """Percentages of the repeats."""
    rng, objective, outcomes = np.random.default_rng(seed), Objective(name, GOALS[name]), []
    true_lead = objective.loss(true_score(name, 1) - true_score(name, BETTER))
    for _ in range(repeats):
        (shared, own, other), clusters = draw(rng)
        ours, theirs = _mixed(shared, own), _mixed(shared, other)
        low, high = score_intervals(*predictions(name, ours), [name], None, clusters)[name]
        equal, better, champion = (
            Scored.of(name, *predictions(name, each)) for each in (ours, BETTER * ours, theirs)
        )
        lead = compare(better, champion, objective, None, clusters)
        outcomes.append(
            (
                low <= true_score(name, 1) <= high,
                bool(lead.interval and lead.interval[0] <= true_lead <= lead.interval[1]),
                compare(equal, champion, objective, None, clusters).is_clear,
                lead.is_clear,
            )
        )
    shares = 100 * np.mean(outcomes, axis=0)
    return dict(zip(("score", "lead", "equal", "better"), shares.tolist(), strict=True))


def confirmed(repeats: int, seed: int) -> tuple[float, float]:
    """Of three trials and a baseline that are all alike, with three seeds each."""
    rng, objective, outcomes = np.random.default_rng(seed), Objective("loss", "minimize"), []
    for baseline, *trials in rng.normal(size=(repeats, 4, 3)).tolist():
        interval = lead_over_seeds(min(trials, key=sum), baseline, objective, len(trials))
        assert interval is not None
        outcomes.append((interval[0] <= 0 <= interval[1], interval[0] > 0))
    covered, claimed = 100 * np.mean(outcomes, axis=0)
    return float(covered), float(claimed)


def measure(bench: Bench) -> Iterator[Figure]:
    for draw in (independent, grouped, in_time_order):
        for name in ("rmse", "accuracy"):
            found = simulate(draw, name, REPEATS, bench.seed)
            case = f"{draw.__name__.replace('_', ' ')}, {name}:"
            yield Figure(f"{case} % of scores covered", found["score"], at_least=92, at_most=98)
            yield Figure(f"{case} % of leads covered", found["lead"], at_least=92, at_most=98)
            skill = f"and {found['better']:.0f}% of better ones"
            yield Figure(f"{case} % of equal models promoted", found["equal"], skill, at_most=6)
    covered, claimed = confirmed(REPEATS, bench.seed)
    yield Figure("confirmation: % of the winner's leads covered", covered, at_least=92, at_most=98)
    yield Figure("confirmation: % of equal winners said to gain", claimed, at_most=6)
