"""The verbs that build on an earlier run."""

from collections.abc import Iterable

from stepwell.api.arguments import Location, Settings, SpecArguments, chosen_store
from stepwell.api.running import require_waiting, spec_to_run, wait_for
from stepwell.engines import get_engine
from stepwell.errors import InputError
from stepwell.reporting.summary import Summary, summarize
from stepwell.spec import Override, parse_overrides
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
    resumed, has_work = start_resume(run, trials, ignore, set, store, until, on, wait)
    if has_work and wait:
        wait_for(resumed, quiet)
    return summarize(resumed)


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
    started = start_rerun(run, trials, set, from_checkpoint, trial, store, until, on, wait)
    if wait:
        wait_for(started, quiet)
    return summarize(started)


def start_resume(
    name: str,
    trials: int | None,
    ignore: Iterable[str],
    settings: Settings | None,
    store: Location | None,
    until: str | None,
    on: str | None,
    wait: bool,
) -> tuple[Run, bool]:
    """The run, and whether it had anything left to do."""
    run = find_run(chosen_store(store), name)
    require_waiting(on := on or run.record.engine, wait)
    codes = [ignore] if isinstance(ignore, str) else ignore
    spec = resuming.changed_spec(run, parse_overrides(settings), trials, codes)
    get_engine(on).require_algorithm(spec)
    get_engine(run.record.engine).require_idle(run)
    resuming.wait_for_orphans(run)
    if not resuming.steps_to_redo(run, spec, until):
        return run, False
    return get_engine(on).resume(run, spec, until), True


def start_rerun(
    name: str,
    trials: int | None,
    settings: Settings | None,
    from_checkpoint: bool,
    trial: int | str | None,
    store: Location | None,
    until: str | None,
    on: str | None,
    wait: bool,
) -> Run:
    run, changes = find_run(chosen_store(store), name), parse_overrides(settings)
    spec, on = run.spec, on or run.record.engine
    kept = [Override("store", run.store.uri())]
    if spec.tune.algorithm == "grid" and spec.trials == spec.points:
        kept.append(Override("tune.trials", None))  # a changed grid is searched whole too
    if from_checkpoint:
        origin = _origin(run, trial)
        kept.append(Override("train.start_from", f"{run.id}/{origin.label}"))
        kept.append(Override("train.params", spec.train.params | origin.record.params))
    elif trial is not None:
        raise InputError("--trial says whose checkpoint to start from. Add --from-checkpoint.")
    given = SpecArguments(run.record.spec, trials=trials, set=dict([*kept, *changes]))
    return get_engine(on).submit(spec_to_run(given, on, wait), until)


def _origin(run: Run, which: int | str | None) -> Trial:
    from stepwell.runner.checkpoints import Checkpoints

    if which is not None:
        candidates = [run.trials.named(which)]
    else:
        trainings = run.trials.trainings()
        candidates = (trainings and ranked(trainings, run.objective)[:1]) or trainings[::-1]
    for trial in candidates:
        if (run.spec.workload.is_network and trial.state == "succeeded") or Checkpoints(
            trial
        ).numbers():
            return trial
    who = candidates[0].name.capitalize() if len(candidates) == 1 else "Every training"
    cure = "" if run.spec.workload.is_network else " A command has to save one in $CHECKPOINT_DIR."
    raise InputError(f"{who} of {run.id} has left no checkpoint.{cure}")
