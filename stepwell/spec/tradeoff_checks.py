"""What cannot stand beside a second objective."""

from collections.abc import Iterator

from stepwell.spec.mistakes import Mistake
from stepwell.spec.objective import GOALS
from stepwell.spec.schema import Spec


def tradeoff_conflicts(spec: Spec) -> Iterator[Mistake]:
    if not (second := spec.second_objective):
        return
    tune = spec.tune
    if tune.algorithm == "cmaes" or tune.katib_algorithm:
        keys = "tune.algorithm and tune.settings" if tune.settings else "tune.algorithm"
        yield Mistake(
            ("tune", "algorithm"),
            f"{tune.algorithm} follows one metric, and tune.tradeoff adds another. Remove {keys}.",
        )
    if spec.early_stopping != "none":
        yield Mistake(
            ("tune", "early_stopping"),
            f"would end trials that trail in one metric, though they may lead in {second.metric} "
            "of tune.tradeoff. Set it to none.",
        )
    if tune.metric:
        yield from repeated_metric(spec, tune.metric)
    if not spec.train.command and (goal := GOALS.get(second.metric, second.goal)) != second.goal:
        yield Mistake(
            ("tune", "tradeoff", second.metric),
            f"would prefer the worst models: {second.metric} is to {goal}.",
        )


def repeated_metric(spec: Spec, tuned: str) -> Iterator[Mistake]:
    if tuned in spec.tune.tradeoff:
        yield Mistake(
            ("tune", "tradeoff", tuned),
            "is the tuned metric itself. Name another one, or remove tune.tradeoff.",
        )
