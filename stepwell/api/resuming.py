"""The verbs that build on an earlier run."""

import warnings
from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

from stepwell.api.arguments import Location, Settings, SpecArguments, chosen_store
from stepwell.api.origins import Edits, current_data, submit, with_current_code
from stepwell.api.running import require_waiting, spec_to_run, wait_for
from stepwell.data.checks import check_data, check_data_if_here
from stepwell.engines import get_engine
from stepwell.errors import InputError
from stepwell.reporting.messages import command_line
from stepwell.reporting.summary import Summary, summarize
from stepwell.runner.checkpoints import Checkpoints
from stepwell.spec import Override, parse_overrides
from stepwell.storage.ranking import winner
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run
from stepwell.storage.trial import Trial
from stepwell.workflow import resuming
from stepwell.workflow.changes import changed_spec, defaults_to_renew, is_other_spec, may_change

_WARM_START = "tune.warm_start"


def resume(
    run: str = "last",
    *,
    trials: int | None = None,
    ignore: Iterable[str] = (),
    set: Settings | None = None,
    store: Location | None = None,
    until: str | None = None,
    quiet: bool = False,
    on: str | None = None,
    wait: bool = True,
) -> Summary:
    """Go on with a run that was killed, stopped or finished, and return its summary.

    `trials` is the new N, with those that have run. `ignore` names findings to overrule. `set`,
    or an edit of the spec's file, may change any key until a trial has run. From then on it may
    change limits and resources, but nothing that would change a trial's result.
    """
    found = find_run(chosen_store(store), run)
    codes = [ignore] if isinstance(ignore, str) else ignore
    on = on or found.record.engine
    resumed = start_resume(found, flags_of(set, trials), codes, until, on, wait, quiet)
    if resumed and wait:
        wait_for(resumed, quiet)
    return summarize(resumed or found)


def rerun(
    run: str = "last",
    *,
    trials: int | None = None,
    set: Settings | None = None,
    from_checkpoint: bool = False,
    trial: int | str | None = None,
    store: Location | None = None,
    until: str | None = None,
    quiet: bool = False,
    on: str | None = None,
    wait: bool = True,
) -> Summary:
    """Start a new run with an earlier one's spec, as its file and `set` now change it.

    With `from_checkpoint`, its trainings start from the earlier run's best, or from `trial`.
    """
    found = find_run(chosen_store(store), run)
    flags = [*starting_point(found, from_checkpoint, trial), *flags_of(set, trials)]
    started = start_rerun(found, flags, until, on or found.record.engine, wait, quiet)
    if wait:
        wait_for(started, quiet)
    return summarize(started)


def flags_of(set: Settings | None, trials: int | None) -> list[Override]:
    return parse_overrides(set) + [Override("tune.trials", trials)] * (trials is not None)


def start_resume(
    run: Run,
    flags: Sequence[Override],
    ignore: Iterable[str],
    until: str | None,
    on: str,
    wait: bool,
    quiet: bool = False,
) -> Run | None:
    """None if it has nothing left to do."""
    require_waiting(on, wait)
    edits = Edits(run, flags)
    taken = [key for key in edits.keys if may_change(run, key)]
    check = check_data if get_engine(on).SHARES_DATA else check_data_if_here
    spec = changed_spec(run, edits.take(taken, quiet), None, ignore, edits.given, check)
    get_engine(on).require_algorithm(spec)
    get_engine(run.record.engine).require_idle(run)
    resuming.wait_for_orphans(run)
    edits.warn_of_flags(lambda key: "resume" if may_change(run, key) else "rerun")
    fixed = (key for key in edits.keys if key not in taken)
    if left := [key for key in fixed if is_other_spec(run, edits.of([key]))]:
        warnings.warn(
            f"{edits.file} differs from the run's spec in {', '.join(left)}, which can no longer "
            f"change. To take the edit in a new run:\n{command_line(run, 'rerun', run.id)}",
            stacklevel=2,
        )
    if not (redo := resuming.steps_to_redo(run, spec, until)):
        return None
    origin = edits.origin_after(taken, spec)
    if redo[0] == "preprocess" or (redo[0] == "evaluate" and run.step("evaluate")):
        spec = with_current_code(spec, origin)
    resumed = get_engine(on).resume(run, spec, until)
    if origin:
        resumed.save_origin(origin)
    return resumed


def start_rerun(
    run: Run, flags: Sequence[Override], until: str | None, on: str, wait: bool, quiet: bool = False
) -> Run:
    edits = Edits(run, flags)
    kept = [*defaults_to_renew(run.spec, edits.given), Override("store", run.store.uri())]
    kept += current_data(run.origin())
    keys = _changed(run.record.spec, [*kept, Override("register.trial", None)])
    changes = edits.take(edits.keys, quiet)
    # A fresh start that a flag has asked for was meant for that run alone.
    if run.spec.tune.warm_start is not False or (
        (known := run.origin()) and _WARM_START in known.flags
    ):
        is_elsewhere = any(change.key == "store" for change in changes)
        changes.insert(0, Override(_WARM_START, None if is_elsewhere else run.id))
    searched = {"train.params", *(f"train.params.{name}" for name in run.spec.space)}
    if run.spec.recurring and any(flag.key in searched for flag in flags):
        changes.insert(0, Override("recurring", False))  # or the champion's would replace them
    keys = _changed(keys, changes)
    spec = spec_to_run(SpecArguments(keys), on, wait)
    edits.warn_of_flags(lambda _: "rerun")
    origin = edits.origin_after(edits.keys, spec)
    return submit(with_current_code(spec, origin), origin, on, until)


def starting_point(run: Run, from_checkpoint: bool, trial: int | str | None) -> list[Override]:
    if not from_checkpoint:
        if trial is not None:
            raise InputError("--trial says whose checkpoint to start from. Add --from-checkpoint.")
        return []
    start = _checkpointed(run, trial)
    fixed = run.spec.train.params.keys() - run.spec.space.keys()  # an edit may change these
    own = {name: value for name, value in start.record.params.items() if name not in fixed}
    return [
        Override("train.start_from", f"{run.id}/{start.label}"),
        *(Override(f"train.params.{name}", value) for name, value in own.items()),
    ]


def _changed(keys: dict[str, Any], changes: Iterable[Override]) -> dict[str, Any]:
    keys = deepcopy(keys)
    for change in changes:
        deepcopy(change).apply(keys)
    return keys


def _checkpointed(run: Run, label: int | str | None) -> Trial:
    is_network, trainings = run.spec.workload.is_network, run.trials.trainings()
    if label is not None:
        candidates = [run.trials.named(label)]
    else:
        candidates = [best] if (best := trainings and winner(run, trainings)) else trainings[::-1]
    for trial in candidates:
        if (is_network and trial.state == "succeeded") or Checkpoints(trial).numbers():
            return trial
    who = candidates[0].name.capitalize() if len(candidates) == 1 else "Every training"
    cure = "" if is_network else " A command has to save one in $CHECKPOINT_DIR."
    raise InputError(f"{who} of {run.id} has left no checkpoint, or clean has removed it.{cure}")
