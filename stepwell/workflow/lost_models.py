"""Refusing, before any work, a resume that could come to ship a trial which has no model."""

from collections.abc import Collection

from stepwell.errors import InputError
from stepwell.reporting.messages import command_line
from stepwell.spec import Override, Spec
from stepwell.spec.flag_text import as_flags
from stepwell.storage.ranking import finalists
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.text import suggest
from stepwell.workflow.changes import changed_keys, flattened

_SET_BY_RERUN = ("train.code", "register.trial")


def require_models(run: Run, spec: Spec, redo: Collection[str]) -> None:
    if (chosen := spec.registration.trial) is not None:
        _require_model(run, training_named(run, chosen))
    elif run.trials.baseline() and _may_change_winner(run, spec, redo):
        for trial in filter(_is_cleaned, finalists(run.trials.trainings(), spec, run.objective)):
            raise _could_win(run, spec, trial)


def _may_change_winner(run: Run, spec: Spec, redo: Collection[str]) -> bool:
    is_confirmed_anew = "confirm" in redo or spec.tune.confirm != run.spec.tune.confirm
    return is_confirmed_anew or spec.constraints != run.spec.constraints


def training_named(run: Run, label: int | str) -> Trial:
    """A trial of the search, or the baseline."""
    trainings = {trial.label: trial for trial in run.trials.trainings()}
    if str(label) not in trainings:
        raise InputError(f"{run.id} has no trial {str(label)!r}. {suggest(str(label), trainings)}")
    return trainings[str(label)]


def _is_cleaned(trial: Trial) -> bool:
    had_model = trial.state == "succeeded" and trial.attempt and trial.attempt.has_model
    return bool(had_model) and not trial.has_stored_model()


def _could_win(run: Run, spec: Spec, trial: Trial) -> InputError:
    values, keys = dict(flattened(spec.with_defaults())), changed_keys(run.spec, spec)
    changes = [Override(key, values[key]) for key in keys if key not in _SET_BY_RERUN]
    return InputError(
        f"{trial.name.capitalize()} of {run.id} could win now, but has lost its model to stepwell "
        f"clean. A new run builds on what this one has found:\n"
        f"{command_line(run, 'rerun', run.id, *as_flags(changes))}"
    )


def _require_model(run: Run, trial: Trial) -> None:
    who = f"{trial.name.capitalize()} of {run.id}"
    if trial.state == "succeeded" and trial.attempt and not trial.attempt.has_model:
        raise InputError(
            f"{who} saved no model. Have the script save it under $RESULT_DIR/model, or name its "
            "files in train.outputs, and start a new run."
        )
    if trial.state == "succeeded" and not _is_cleaned(trial):
        return
    lack = {
        "succeeded": "has lost its model to stepwell clean",
        "pruned": "was stopped early, so it has no model",
        "failed": f"has failed ({trial.cause}), so it has no model",
    }.get(trial.state, "did not finish, so it has no model")
    own = [Override(f"train.params.{name}", value) for name, value in trial.record.params.items()]
    again = command_line(run, "rerun", run.id, "--trials", "0", *as_flags(own))
    raise InputError(f"{who} {lack}. To train its parameters again, and register that:\n{again}")
