"""The Kubeflow engine's side inside a task: turning the run form into a run, and running a step."""

import json
from typing import Any

from stepwell.data.checks import check_data
from stepwell.engines.signals import signals_as_interrupt
from stepwell.errors import InputError, exit_on_error
from stepwell.records.run import Run, stage_step
from stepwell.reporting.watchers import PlainWatcher
from stepwell.spec import Override, Spec, load_spec, parse_overrides, read_yaml
from stepwell.steps import run_step
from stepwell.trials.launcher import Launcher


def apply_form(
    compiled: str,
    *,
    data_source: str,
    target: str,
    trials: int,
    parallel_trials: int,
    epochs: int,
    search_space: str,
    model_name: str,
    store: str,
    overrides: str,
) -> Spec:
    """The compiled spec with the form's values. A blank field keeps what was compiled."""
    keys = json.loads(compiled)
    fields = {
        "data.source": data_source.strip() or None,
        "data.target": target.strip() or None,
        "tune.trials": trials,
        "tune.parallel": parallel_trials or None,
        "train.epochs": epochs,
        "tune.space": read_yaml(search_space, "search_space"),
        "name": model_name.strip() or None,
        "store": store.strip() or None,
    }
    changes = [Override(key, value) for key, value in fields.items() if value is not None]
    changes += _form_overrides(overrides)
    spec = load_spec(keys, changes, check_data)
    stages = Spec.model_validate(keys).tune.stages
    if spec.tune.stages != stages:
        raise InputError(
            f"This pipeline has {stages} tune tasks, so tune.ramp must have {stages - 1} entries. "
            "Compile it again to change that."
        )
    return spec


def _form_overrides(text: str) -> list[Override]:
    given = read_yaml(text, "overrides")
    if given is not None and not isinstance(given, dict):
        raise InputError(
            "overrides should be a mapping, such as {tune.algorithm: random, seed: 1}."
        )
    return parse_overrides({str(key): value for key, value in (given or {}).items()})


def start(job: str, compiled: str, **form: Any) -> str:
    """Create the job's run, or find it on a retry, and preprocess. Returns the run's URI."""
    with exit_on_error():
        run = Run.create(apply_form(compiled, **form), "kubeflow", job=job)
    return advance(run.uri, "preprocess")


def tune(uri: str, stage: int) -> str:
    return advance(uri, stage_step(stage))


def advance(uri: str, step: str) -> str:
    """Run one step, and hand the run's URI on to the next task."""
    with exit_on_error():
        run = Run.at(uri)
        with signals_as_interrupt(), Launcher(run) as launcher:
            run_step(run, step, launcher, PlainWatcher())
    return uri
