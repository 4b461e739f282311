"""The verb that ships any trial of a run, and not only its winner."""

from stepwell.api.arguments import Location, chosen_store
from stepwell.api.running import require_waiting, wait_for
from stepwell.engines import get_engine
from stepwell.errors import InputError
from stepwell.reporting.messages import command_line
from stepwell.reporting.summary import Summary, summarize
from stepwell.spec import Override
from stepwell.storage.ranking import winner
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run
from stepwell.storage.trial import Trial
from stepwell.workflow import resuming
from stepwell.workflow.changes import changed_spec
from stepwell.workflow.lost_models import training_named


def register(
    run: str = "last",
    *,
    trial: int | str | None = None,
    store: Location | None = None,
    quiet: bool = False,
    on: str | None = None,
    wait: bool = True,
) -> Summary:
    """Evaluate and register one trial of a run, or "baseline", and return the run's summary.

    By default it is the best so far. The run must have ended, in whichever way. Nothing is trained.
    """
    found = find_run(chosen_store(store), run)
    started = start_registering(found, trial, on or found.record.engine, wait)
    if started and wait:
        wait_for(started, quiet)
    return summarize(started or found)


def start_registering(run: Run, label: int | str | None, on: str, wait: bool) -> Run | None:
    """None if the run has just done so."""
    require_waiting(on, wait)
    get_engine(run.record.engine).require_idle(run)
    trial = _best_so_far(run) if label is None else training_named(run, label)
    resuming.wait_for_orphans(run)
    chosen = "baseline" if trial.record.number is None else trial.record.number
    spec = changed_spec(run, [Override("register.trial", chosen)])
    return get_engine(on).resume(run, spec, None) if resuming.steps_to_redo(run, spec) else None


def _best_so_far(run: Run) -> Trial:
    trainings = run.trials.trainings()
    if best := trainings and winner(run, trainings):
        return best
    table = command_line(run, "trials", run.id)
    raise InputError(
        f"{run.id} has no winner. Name a trial that has succeeded with --trial:\n{table}"
    )
