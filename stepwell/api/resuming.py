"""The verbs that build on an earlier run."""

from collections.abc import Iterable

from stepwell.api.arguments import Location, Settings, SpecArguments, chosen_store
from stepwell.api.running import require_waiting, spec_to_run, wait_for
from stepwell.engines import get_engine
from stepwell.errors import InputError
from stepwell.reporting.summary import Summary, summarize
from stepwell.runner.checkpoints import Checkpoints
from stepwell.spec import Override, Spec, parse_overrides
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run
from stepwell.storage.trial import Trial, ranked
from stepwell.workflow import resuming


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

    `trials` is the new N, with those that have run. `ignore` names findings to overrule. `set`
    may change limits and resources, but nothing that would change a trial's result.
    """
    found = find_run(chosen_store(store), run)
    codes = [ignore] if isinstance(ignore, str) else ignore
    spec = resuming.changed_spec(found, parse_overrides(set), trials, codes)
    resumed = start_resume(found, spec, until, on or found.record.engine, wait)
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
    """Start a new run with an earlier one's spec, as `set` changes it, and return its summary.

    With `from_checkpoint`, its trainings start from the earlier run's best, or from `trial`.
    """
    found = find_run(chosen_store(store), run)
    given = rerun_arguments(found, trials, set, from_checkpoint, trial)
    on = on or found.record.engine
    started = get_engine(on).submit(spec_to_run(given, on, wait), until)
    if wait:
        wait_for(started, quiet)
    return summarize(started)


def start_resume(run: Run, spec: Spec, until: str | None, on: str, wait: bool) -> Run | None:
    """None if it has nothing left to do."""
    require_waiting(on, wait)
    get_engine(on).require_algorithm(spec)
    get_engine(run.record.engine).require_idle(run)
    resuming.wait_for_orphans(run)
    has_work = resuming.steps_to_redo(run, spec, until)
    return get_engine(on).resume(run, spec, until) if has_work else None


def rerun_arguments(
    run: Run,
    trials: int | None,
    set: Settings | None,
    from_checkpoint: bool,
    trial: int | str | None,
) -> SpecArguments:
    spec, kept = run.spec, [Override("store", run.store.uri())]
    if spec.tune.algorithm == "grid" and spec.trials == spec.points:
        kept.append(Override("tune.trials", None))  # a changed grid is searched whole too
    if from_checkpoint:
        origin = _origin(run, trial)
        kept.append(Override("train.start_from", f"{run.id}/{origin.label}"))
        kept.append(Override("train.params", spec.train.params | origin.record.params))
    elif trial is not None:
        raise InputError("--trial says whose checkpoint to start from. Add --from-checkpoint.")
    return SpecArguments(run.record.spec, trials=trials, set=dict([*kept, *parse_overrides(set)]))


def _origin(run: Run, label: int | str | None) -> Trial:
    is_network, trainings = run.spec.workload.is_network, run.trials.trainings()
    if label is not None:
        candidates = [run.trials.named(label)]
    else:
        candidates = (trainings and ranked(trainings, run.objective)[:1]) or trainings[::-1]
    for trial in candidates:
        if (is_network and trial.state == "succeeded") or Checkpoints(trial).numbers():
            return trial
    who = candidates[0].name.capitalize() if len(candidates) == 1 else "Every training"
    cure = "" if is_network else " A command has to save one in $CHECKPOINT_DIR."
    raise InputError(f"{who} of {run.id} has left no checkpoint.{cure}")
