"""An Experiment's algorithm, parameters and counts."""

import json
import re
from typing import Any

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.ranges import Dimension, distinct, ends, log_steps, positive, span
from stepwell.spec.kubeflow import KATIB_PREFIX
from stepwell.spec.plugins import SAMPLERS
from stepwell.spec.schema import DEFAULT_TRIALS
from stepwell.text import nearest

_GAUSSIAN_PROCESS = "bayesianoptimization"  # as Stepwell's default is
_ALGORITHMS = {name: name for name in SAMPLERS} | {
    "multivariate-tpe": "tpe",
    "hyperband": "random",
}
_REFUSED = {
    "pbt": "goes on from other trials' checkpoints, and Stepwell's trials each start afresh",
    **dict.fromkeys(("enas", "darts"), "searches architectures, and Stepwell searches parameters"),
}
_DISTRIBUTIONS = ("uniform", "logUniform", "normal", "logNormal", "unknown")


def convert_search(spec: Field, draft: Draft) -> None:
    algorithm = spec["algorithm"]
    settings = {each["name"].text(): each for each in algorithm["algorithmSettings"].elements()}
    _convert_algorithm(algorithm["algorithmName"], settings, draft)
    fixed = _convert_hyperband(algorithm, settings, draft)
    for setting in settings.values():
        if not setting["value"].is_touched():
            draft.leave(setting, "Stepwell's own algorithms have no settings.")
    for parameter in spec["parameters"].required().elements():
        name = parameter["name"].text()
        dimension = _dimension(parameter, draft)
        draft.set_parameter(parameter_name(name), fixed.get(name, dimension), parameter)
    _convert_counts(spec, draft)
    if stopping := spec["earlyStopping"]:
        stopping["algorithmName"].choice(["medianstop"])
        draft.set("tune.early_stopping", "median", stopping)
        for setting in stopping["algorithmSettings"].elements():
            draft.leave(setting, "median begins after three trainings, and a quarter of the way.")
    draft.leave(spec["resumePolicy"], "stepwell resume goes on with any run.")


def parameter_name(name: str) -> str:
    """Older Experiments name a parameter as its flag, and {--lr} means another thing to us."""
    return name.lstrip("-") or name


def _convert_algorithm(field: Field, settings: dict[str, Field], draft: Draft) -> None:
    name, known = field.text(_GAUSSIAN_PROCESS), [*_ALGORITHMS, _GAUSSIAN_PROCESS]
    if name in _REFUSED:
        raise field.mistake(f"{name} {_REFUSED[name]}.")
    if name != _GAUSSIAN_PROCESS:
        draft.set("tune.algorithm", _ALGORITHMS.get(name, KATIB_PREFIX + name), field)
    if name not in known:
        meant = f" Did you mean {near}?" if (near := nearest(name, known)) else ""
        draft.note(field, f"{name} runs only on Kubeflow, if its Katib has it.{meant}")
        for key, each in settings.items():
            draft.set(("tune", "settings", key), each["value"].text(), each)
        return
    if seed := settings.get("random_state") or settings.get("seed"):
        draft.set("seed", seed["value"].whole(least=0), seed)


def _convert_hyperband(
    algorithm: Field, settings: dict[str, Field], draft: Draft
) -> dict[str, Dimension]:
    """It draws at random, and itself sets the parameter that says how long a trial trains."""
    if algorithm["algorithmName"].raw != "hyperband":
        return {}
    if not settings.keys() >= {"resource_name", "r_l"}:
        raise algorithm["algorithmSettings"].mistake("hyperband needs resource_name and r_l.")
    name, most = settings["resource_name"]["value"].text(), settings["r_l"]["value"].whole(least=1)
    draft.set("tune.early_stopping", "asha", algorithm)
    draft.note(
        algorithm["algorithmName"],
        f"hyperband became a random search with {name} at {most}, whose poor trials asha ends.",
    )
    return {name: [most]}


def _dimension(parameter: Field, draft: Draft) -> Dimension:
    kind = parameter["parameterType"].choice(("int", "double", "discrete", "categorical"))
    space = parameter["feasibleSpace"].required()
    space.allow_only("min", "max", "step", "list", "distribution")
    distribution = space["distribution"].choice(_DISTRIBUTIONS, "uniform")
    if kind in ("discrete", "categorical"):
        texts = [each.text() for each in space["list"].required().elements()]
        return distinct(_as_numbers(texts), space["list"], draft)
    number, step = int if kind == "int" else float, None
    low, high = map(number, ends(space, whole=kind == "int"))
    if space["step"].take() not in (None, ""):
        step = space["step"].whole(least=1) if kind == "int" else float(positive(space["step"]))
    if draft.get("tune.algorithm") == "grid":  # which takes each value once, on any scale
        if kind == "double" and low < high and not step:
            raise space["step"].mistake("is required, since the algorithm is grid.")
        return span(low, high, step)
    if distribution.lower().endswith("normal"):
        draft.note(space["distribution"], f"{distribution} became uniform, over the same range.")
    if not distribution.startswith("log"):
        return span(low, high, step)
    positive(space["min"])
    return log_steps(low, high, step, space, draft) if step else span(low, high, log=True)


def _as_numbers(texts: list[str]) -> list[Any]:
    """Only if the script then gets the same text, which 0.10 and 007 would not be."""
    if not all(re.fullmatch(r"-?(0|[1-9]\d{0,15})(\.\d+)?(e-\d+)?", each) for each in texts):
        return texts
    numbers = list(map(json.loads, texts))
    return numbers if list(map(json.dumps, numbers)) == texts else texts


def _convert_counts(spec: Field, draft: Draft) -> None:
    if not draft.get("tune.space"):
        draft.note(spec["parameters"], "each has one value, so there is only the baseline.")
        return
    count, parallel = spec["maxTrialCount"], spec["parallelTrialCount"]
    if count:
        draft.set("tune.trials", count.whole(least=1), count)
    elif draft.get("tune.algorithm") != "grid":
        draft.note(
            count, f"is not set. Stepwell runs up to {DEFAULT_TRIALS} trials, or --trials N."
        )
    if parallel:
        draft.set("tune.parallel", parallel.whole(least=1), parallel)
    if failed := spec["maxFailedTrialCount"]:
        share = failed.whole(least=0) / (draft.get("tune.trials") or DEFAULT_TRIALS)
        draft.set("tune.max_failed", min(float(f"{share:.3g}"), 1.0), failed)
        draft.note(failed, "became a share. A gate stops the run once clearly more trials fail.")
