"""From the compiled spec and the run form to the spec of a run."""

import json
import re
from operator import attrgetter
from typing import Any

from stepwell.errors import InputError
from stepwell.spec import Data, Override, Spec, load_spec, parse_overrides, read_yaml
from stepwell.storage import open_store
from stepwell.storage.runs import find_run
from stepwell.workflow.changes import changed_spec

_BUILT_IN = (
    *("data.secret", "kubeflow.namespace", "kubeflow.secret", "kubeflow.endpoint"),
    *(
        "kubeflow.volumes",
        "kubeflow.task_timeout",
        "kubeflow.keep",
        "kubeflow.tasks",
        "data.readers",
    ),
)
_COMPILE_AGAIN = "Compile it again to change that."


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
    gpus: int,
    resume: str,
    recurring: bool,
) -> Spec:
    """The compiled spec with the form's values. A blank field keeps what was compiled.

    A run that is resumed keeps its own spec, except for `overrides` and a changed `trials`.
    """
    keys = json.loads(compiled)
    before = Spec.model_validate(keys)
    if resume.strip():
        run = find_run(open_store(store_in_form(compiled, store, overrides)), resume.strip())
        given = [change for change in _overrides(overrides) if change.key != "store"]
        spec = changed_spec(run, given, None if trials == before.trials else trials)
        return _fitting(spec, before)
    fields = _data_fields(before, data_source, target) | {
        "tune.trials": trials,
        "tune.parallel": parallel_trials or None,
        "train.epochs": epochs or None,
        "tune.space": read_yaml(search_space, "search_space"),
        "name": model_name.strip() or None,
        "store": store.strip() or None,
        "recurring": recurring if recurring != before.recurring else None,
    }
    if gpus != before.train.resources.whole_gpus:
        fields["train.resources.gpu"] = gpus
        if before.workload.is_network:  # the built-in loop runs a process on each
            fields["train.resources.processes"] = max(gpus, 1)
    changes = [Override(key, value) for key, value in fields.items() if value is not None]
    return _fitting(load_spec(keys, [*changes, *_overrides(overrides)]), before)


def _fitting(spec: Spec, before: Spec) -> Spec:
    """Refuse what the pipeline that was compiled for `before` cannot do."""
    if spec.tune.stages != (stages := before.tune.stages):
        raise InputError(
            f"This pipeline has {stages} tune tasks, so tune.ramp must have {stages - 1} entries. "
            f"{_COMPILE_AGAIN}"
        )
    if spec.registration.trial is not None and before.registration.trial is None:
        raise InputError("To ship another trial than the winner: stepwell register RUN --trial N")
    for key in _BUILT_IN:
        if attrgetter(key)(spec) != attrgetter(key)(before):
            raise InputError(f"{key} is built into this pipeline's tasks. {_COMPILE_AGAIN}")
    return spec


def target_in_form(spec: Spec) -> str:
    target = spec.data.target
    return json.dumps(target, ensure_ascii=False) if isinstance(target, list) else target or ""


def _targets(text: str) -> Any:
    """One column may be named [kg], so only brackets around a comma are a list."""
    text = text.strip()
    return read_yaml(text, "target") if re.fullmatch(r"\[.*,.*\]", text) else text or None


def data_in_form(compiled: str, data_source: str, target: str, overrides: str) -> Data:
    """From the fields that bear on it."""
    keys = json.loads(compiled)
    fields = _data_fields(Spec.model_validate(keys), data_source, target)
    changes = [Override(key, value) for key, value in fields.items() if value is not None]
    given = (each for each in _overrides(overrides) if each.key.partition(".")[0] == "data")
    return load_spec(keys, [*changes, *given]).data


def _data_fields(before: Spec, data_source: str, target: str) -> dict[str, Any]:
    return {
        "data.source": data_source.strip() or None,
        "data.target": _targets(target) if target != target_in_form(before) else None,
    }


def store_in_form(compiled: str, store: str, overrides: str) -> str:
    """Where the run is, even if the rest of the form is wrong."""
    named = (override.value for override in _overrides(overrides) if override.key == "store")
    return str(next(named, None) or store.strip() or json.loads(compiled)["store"])


def _overrides(text: str) -> list[Override]:
    given = read_yaml(text, "overrides")
    if given is not None and not isinstance(given, dict):
        raise InputError(
            "overrides should be a mapping, such as {tune.algorithm: random, seed: 1}."
        )
    return parse_overrides({str(key): value for key, value in (given or {}).items()})
