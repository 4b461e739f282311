"""Katib's algorithms, each with the habits of the library behind it. None of them learns."""

import itertools
import math
import random

import numpy as np

SETTINGS = {
    "random": {"random_state"},
    "grid": {"random_state"},
    "tpe": {"random_state", "gamma", "prior_weight", "n_EI_candidates"},
    "multivariate-tpe": {"random_state", "n_startup_trials", "n_ei_candidates"},
    "bayesianoptimization": {"random_state", "base_estimator", "n_initial_points", "acq_func"},
    "cmaes": {"random_state", "sigma", "restart_strategy"},
    "sobol": {"random_state"},
}


def fault(spec):
    """What the algorithm's service would say at its start, after admission."""
    algorithm, parameters = spec["algorithm"], spec["parameters"]
    name, settings = algorithm["algorithmName"], algorithm.get("algorithmSettings", [])
    if unknown := {each["name"] for each in settings} - SETTINGS[name]:
        return f"unknown setting {unknown.pop()} for algorithm {name}"
    if name == "cmaes" and sum(p["parameterType"] in ("int", "double") for p in parameters) < 2:
        return "CMA-ES only supports two or more dimensional continuous search space."
    if name == "grid" and spec["maxTrialCount"] > math.prod(len(_grid(p)) for p in parameters):
        return "Max Trial Count > all possible search combinations"
    return None


class Algorithm:
    """The pod of one Experiment's algorithm. After a restart it begins again."""

    def __init__(self, spec):
        self._name, self._parameters = spec["algorithm"]["algorithmName"], spec["parameters"]
        self._rng, self._answers = random.Random(0), {}
        if self._name == "grid":
            self._grid = itertools.cycle(itertools.product(*map(_grid, self._parameters)))

    def ask(self, count, results=0):
        """The assignments of `count` Trials, when `results` others have succeeded."""
        if self._name == "tpe":
            return [self._next()] * count
        points = [self._next() for _ in range(count)]
        if self._name == "bayesianoptimization":  # skopt keeps an answer until it is told a result
            return self._answers.setdefault((count, results), points)
        return points

    def _next(self):
        values = next(self._grid) if self._name == "grid" else map(self._draw, self._parameters)
        pairs = zip(self._parameters, values, strict=True)
        return [{"name": parameter["name"], "value": str(value)} for parameter, value in pairs]

    def _draw(self, parameter):
        space, whole = parameter["feasibleSpace"], parameter["parameterType"] == "int"
        name, rng = self._name, self._rng
        if "list" in space:
            return rng.choice(space["list"])
        least, most = (int(space[key]) if whole else float(space[key]) for key in ("min", "max"))
        step, log = float(space.get("step", whole)), space.get("distribution") == "logUniform"
        if name == "bayesianoptimization":
            step, log = whole, not whole
        if log and name not in ("cmaes", "sobol"):
            least = max(least, 1e-10) if name == "multivariate-tpe" else least
            value = math.exp(rng.uniform(math.log(least), math.log(most)))
        elif not step:
            value = rng.uniform(least, most)
        elif name in ("random", "tpe"):  # hyperopt rounds to multiples of the step
            value = round(rng.uniform(least, most) / step) * step
        else:
            value = least + step * rng.randint(0, round((most - least) / step))
        return round(value) if whole else value


def _grid(parameter):
    space = parameter["feasibleSpace"]
    if "list" in space:
        return space["list"]
    if parameter["parameterType"] == "int":
        return range(int(space["min"]), int(space["max"]) + 1, int(space.get("step", 1)))
    least, most, step = (float(space[key]) for key in ("min", "max", "step"))
    return [value for value in np.arange(least, most + step, step) if value <= most]
