"""A space as Optuna's distributions, and its points as Optuna's parameters."""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from stepwell.spec import Params, Range, Spec, grid_values
from stepwell.spec.space import Dimension, active, holds, identity, middle, reachable, takes


class OptunaSpace:
    def __init__(self, spec: Spec) -> None:
        self.conditions = spec.conditions
        # These move through numbers only, and through the same ones in every trial.
        self._is_box = spec.tune.algorithm in ("cmaes", "sobol")
        self.dimensions = {
            name: grid_values(each) if spec.tune.algorithm == "grid" else each
            for name, each in sorted(reachable(spec.space, self.conditions).items())
        }
        self._distributions = {name: self._distribution(d) for name, d in self.dimensions.items()}

    def draw(self, asked: optuna.Trial) -> Params:
        """Parents first, so that a sampler is asked only for what is active."""
        point: Params = {}
        while wanted := [
            n for n in self.dimensions if n not in point and self._is_wanted(n, point)
        ]:
            for name in wanted:
                point[name] = self._decode(name, _suggest(asked, name, self._distributions[name]))
        return active(point, self.conditions)

    def _is_wanted(self, name: str, point: Params) -> bool:
        when = {} if self._is_box else self.conditions.get(name, {})
        return all(parent in point and holds(when[parent], point[parent]) for parent in when)

    def within(self, params: Params) -> Params:
        """The active ones of these parameters, as far as the space has them and their values."""
        own = {n: v for n, v in params.items() if n in self.dimensions}
        return active(
            {n: v for n, v in own.items() if takes(self.dimensions[n], v)}, self.conditions
        )

    def is_whole(self, point: Params) -> bool:
        filled = {name: middle(each) for name, each in self.dimensions.items()} | point
        return active(filled, self.conditions).keys() == point.keys()

    def result(self, point: Params, losses: list[float]) -> optuna.trial.FrozenTrial:
        return optuna.create_trial(
            params=self.encode(point),
            distributions={name: self._distributions[name] for name in point},
            values=losses,
        )

    def padded(self, point: Params) -> Params:
        """With a value for each inactive parameter, if the sampler needs one."""
        middles = {name: middle(each) for name, each in self.dimensions.items() if self._is_box}
        return middles | point

    def encode(self, params: Params) -> Params:
        encoded: Params = {}
        for name, value in params.items():
            match self.dimensions[name], value:
                case list() as choices, _:
                    encoded[name] = [*map(identity, choices)].index(identity(value))
                case Range(min=least, step=int() | float() as step), int() | float() as number:
                    encoded[name] = round((number - least) / step)
                case _:
                    encoded[name] = value
        return encoded

    def _decode(self, name: str, value: Any) -> Any:
        if isinstance(dimension := self.dimensions[name], list):
            return dimension[value]
        return value if dimension.step is None else dimension.point(value)

    def _distribution(self, dimension: Dimension) -> BaseDistribution:
        """Choices are searched by their index, so they may be of any type."""
        if isinstance(dimension, Range):
            if dimension.step is not None:
                return IntDistribution(0, (dimension.points or 1) - 1)
            if dimension.whole:
                return IntDistribution(int(dimension.min), int(dimension.max), log=dimension.log)
            return FloatDistribution(dimension.min, dimension.max, log=dimension.log)
        if self._is_box:
            return IntDistribution(0, len(dimension) - 1)
        return CategoricalDistribution(range(len(dimension)))


def _suggest(asked: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return asked.suggest_categorical(name, distribution.choices)
    if isinstance(distribution, IntDistribution):
        return asked.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
    assert isinstance(distribution, FloatDistribution)
    return asked.suggest_float(name, distribution.low, distribution.high, log=distribution.log)
