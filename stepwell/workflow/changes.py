"""Changing a run's spec: which keys may change, and which of them outdate its baseline."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from stepwell.errors import InputError
from stepwell.reporting.messages import command_line
from stepwell.spec import Override, Spec, load_spec
from stepwell.spec.flag_text import as_flags
from stepwell.spec.loading import DataCheck
from stepwell.storage.run import Run
from stepwell.text import counted

# Any other key would make the trials to come incomparable with those that have run.
_AT_ANY_TIME = (
    *("tune.trials", "tune.parallel", "tune.max_failed", "tune.budget", "tune.ignore"),
    *("tune.queue_timeout", "tune.early_stopping", "tune.require", "tune.target", "tune.confirm"),
    *("train.resources", "train.timeout", "train.restarts", "train.checkpoint_every"),
    *("evaluate", "register", "kubeflow", "slurm", "train.code", "train.image"),
    *("data.access", "data.readers"),
)
_OF_THE_SEARCH = (
    *("name", "tune.space", "tune.algorithm", "tune.settings", "tune.ramp", "tune.tradeoff"),
)
_OF_NO_EFFECT = ("store", "train.commit")


def may_change(run: Run, key: str) -> bool:
    return key != "store" and (_is_in(key, _AT_ANY_TIME) or not run.trials.search())


def changed_spec(
    run: Run,
    overrides: Sequence[Override],
    trials: int | None = None,
    ignore: Iterable[str] = (),
    given: Collection[str] = (),
    check_data: DataCheck | None = None,
) -> Spec:
    """The keys that the user has `given` keep their values, even if those are the defaults."""
    changes = [*defaults_to_renew(run.spec, given), *overrides]
    searches_on = trials is not None or any(each.key == "tune.trials" for each in overrides)
    if searches_on or run.current_step() is None:  # else it goes on with the chosen trial
        changes.insert(0, Override("register.trial", None))
    changes.append(Override("store", run.store.uri()))  # it may have been moved
    if trials is not None:
        changes.append(Override("tune.trials", trials))
    has_new_data = any(_is_in(each.key, ["data"]) and may_change(run, "data") for each in overrides)
    spec = load_spec(run.record.spec, changes, check_data if has_new_data else None, is_stored=True)
    if fixed := [each.key for each in overrides if not may_change(run, each.key)]:
        reason = "" if fixed[0] == "store" else " once a trial has run"
        copy = command_line(run, "rerun", run.id, *as_flags(overrides))
        raise InputError(f"{fixed[0]} cannot change{reason}. Make a changed copy:\n{copy}")
    if spec.trials < (begun := len(run.trials.search())):
        raise InputError(
            f"{run.id} already has {counted(begun, 'trial')}, and --trials counts them all."
        )
    if codes := {*ignore}:
        overruled = Override("tune.ignore", sorted({*spec.tune.ignore, *codes}))
        return load_spec(spec.as_given(), [overruled], is_stored=True)
    return spec


def defaults_to_renew(spec: Spec, given: Collection[str] = ()) -> list[Override]:
    """A stored spec has its defaults filled in. These follow from keys that may now change."""
    data = spec.data
    is_default = {
        "data.format": data.format == "raw" and not (data.target or data.image_size or data.inputs),
        "train.model": spec.model in ("tabular", "cnn"),
        "tune.space": spec.space == spec.workload.default_space and not spec.conditions,
        "tune.trials": spec.tune.trials == spec.default_trials,
        "tune.early_stopping": spec.early_stopping == spec.default_early_stopping,
    }
    return [Override(key, None) for key in is_default if is_default[key] and key not in given]


def changed_keys(old: Spec, new: Spec) -> list[str]:
    """As JSON, in which 1 is neither 1.0 nor true."""
    before, after = (dict(flattened(spec.with_defaults())) for spec in (old, new))
    differing = (key for key in after if json.dumps(before[key]) != json.dumps(after[key]))
    return [key for key in differing if key not in _OF_NO_EFFECT]


def is_other_spec(run: Run, overrides: Sequence[Override]) -> bool:
    """Whether the run's spec would be another with these."""
    try:
        return bool(changed_keys(run.spec, load_spec(run.record.spec, overrides, is_stored=True)))
    except InputError:  # they may need other changes beside them
        return True


def changes_search(run: Run, spec: Spec) -> bool:
    keys = [] if run.trials.search() else changed_keys(run.spec, spec)
    return any(key in _OF_THE_SEARCH for key in keys)


def outdates_training(run: Run, spec: Spec) -> bool:
    """Whether a baseline would now be another than under the run's spec."""
    if run.trials.search():
        return False
    keys, old = changed_keys(run.spec, spec), run.spec
    if not all(_is_in(key, (*_AT_ANY_TIME, *_OF_THE_SEARCH)) for key in keys):
        return True
    if spec.recurring and changes_search(run, spec):  # it starts from a champion's parameters
        return True
    if spec.train.command:
        before, after = (json.dumps(each.workload.params({}, None)) for each in (old, spec))
        if before != after:
            return True
    # One without a result runs again anyway, and from evaluate on, new code is the test script's.
    baseline, has_moved = run.trials.baseline(), {"train.code", "train.image"} & {*keys}
    return bool(has_moved and baseline and baseline.has_result and not run.step("evaluate"))


def flattened(keys: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Down to the keys of each section, such as train.params."""
    for name, value in keys.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", each) for key, each in value.items())
        elif value is not None:
            yield name, value


def _is_in(key: str, sections: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
