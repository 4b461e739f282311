"""Katib's algorithms, each with the habits of the library behind it."""

import itertools
import math
import random

import numpy as np

SETTINGS = {
    "random": {"random_state"},
    "grid": {"random_state"},
    "multivariate-tpe": {"random_state", "n_startup_trials", "n_ei_candidates"},
    "cmaes": {"random_state", "sigma", "restart_strategy"},
    "sobol": {"random_state"},
}


def fault(spec):
    """What the algorithm's service would say at its start, after admission."""
    algorithm, parameters = spec["algorithm"], spec["parameters"]
    name = algorithm["algorithmName"]
    if unknown := {each["name"] for each in algorithm["algorithmSettings"]} - SETTINGS[name]:
        return f"unknown setting {unknown}"
    if name == "cmaes" and sum(p["parameterType"] in ("int", "double") for p in parameters) < 2:
        return "CMA-ES only supports two or more dimensional continuous search space."
    if name == "grid" and spec["maxTrialCount"] > math.prod(len(_grid(p)) for p in parameters):
        return "Max Trial Count > all possible search combinations"
    return None


def proposals(spec):
    """Endless assignments. They are random: no algorithm here learns."""
    name, parameters, chance = (
        spec["algorithm"]["algorithmName"],
        spec["parameters"],
        random.Random(0),
    )
    if name == "grid":
        points = itertools.cycle(itertools.product(*map(_grid, parameters)))
    else:
        points = ([_draw(p, name, chance) for p in parameters] for _ in itertools.count())
    for point in points:
        yield [{"name": p["name"], "value": str(v)} for p, v in zip(parameters, point, strict=True)]


def _grid(parameter):
    space = parameter["feasibleSpace"]
    if "list" in space:
        return space["list"]
    if parameter["parameterType"] == "int":
        return range(int(space["min"]), int(space["max"]) + 1, int(space.get("step", 1)))
    least, most, step = (float(space[key]) for key in ("min", "max", "step"))
    return [value for value in np.arange(least, most + step, step) if value <= most]


def _draw(parameter, algorithm, chance):
    space, whole = parameter["feasibleSpace"], parameter["parameterType"] == "int"
    if "list" in space:
        return chance.choice(space["list"])
    least, most = (int(space[key]) if whole else float(space[key]) for key in ("min", "max"))
    step = float(space.get("step", whole))
    if space.get("distribution") == "logUniform" and algorithm not in ("cmaes", "sobol"):
        if algorithm == "multivariate-tpe":
            least, most = (least - 0.499, most + 0.499) if whole else (max(least, 1e-10), most)
        value = math.exp(chance.uniform(math.log(least), math.log(most)))
        return round(value) if whole else value
    if not step:
        value = chance.uniform(least, most)
    elif algorithm == "random":  # hyperopt rounds to multiples of the step
        value = round(chance.uniform(least, most) / step) * step
    else:
        value = least + step * chance.randint(0, round((most - least) / step))
    return int(value) if whole else value
