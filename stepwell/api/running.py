"""The verbs for runs, on any engine."""

from contextlib import closing
from typing import Any

from stepwell.api.arguments import Location, Settings, SpecArguments, Target, chosen_store
from stepwell.api.origins import origin_of, submit
from stepwell.data.checks import check_data, check_data_if_here
from stepwell.engines import DEFAULT_ENGINE, get_engine
from stepwell.engines.signals import cancel_trial
from stepwell.errors import InputError
from stepwell.reporting.listings import list_runs
from stepwell.reporting.logs import run_log, trial_log
from stepwell.reporting.summary import Summary, summarize
from stepwell.spec import Spec, SpecSource
from stepwell.spec.loading import SPEC_FILE
from stepwell.storage.jobs import may_be_at_work
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run
from stepwell.storage.status import RunState
from stepwell.workflow.callback import Callback


def run(
    spec: SpecSource = SPEC_FILE,
    *,
    target: Target | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
    until: str | None = None,
    quiet: bool = False,
    on: str = DEFAULT_ENGINE,
    wait: bool = True,
) -> Summary:
    """Take a spec through its steps, on the engine `on`, and return the run's summary.

    `spec` is a spec file, its folder, a data source of any kind, or a mapping of spec keys.
    The file or mapping may also be a Katib Experiment or a W&B sweep.
    `set` changes keys, as {"train.epochs": 5} or ["train.epochs=5"]. A gate's stop is a result,
    with the status "stopped". A mistake in the spec or the data raises InputError.
    """
    given = SpecArguments(spec, target, trials, set, store)
    checked = spec_to_run(given, on, wait)
    started = submit(checked, origin_of(given, checked), on, until)
    if wait:
        wait_for(started, quiet)
    return summarize(started)


def status(run: str = "last", *, store: Location | None = None) -> Summary:
    """The summary of a run, by its id, the end of its id, its id in Kubeflow, or "last"."""
    return summarize(find(run, store))


def runs(*, store: Location | None = None) -> list[dict[str, Any]]:
    """The runs in the store, oldest first."""
    return list_runs(chosen_store(store), _refresh)


def logs(
    run: str = "last", *, trial: int | str | None = None, store: Location | None = None
) -> str:
    """The end of each training's output, or all of that of one trial or of "baseline"."""
    found = find(run, store, quick=True)
    return run_log(found) if trial is None else trial_log(found, str(trial))


def cancel(run: str, *, trial: int | str | None = None, store: Location | None = None) -> Summary:
    """End a run and its trials, or one trial alone. What has ended stays as it is."""
    found = find_run(chosen_store(store), run)
    if trial is not None:
        cancel_trial(found, found.trials.named(trial))
    else:
        get_engine(found.record.engine).cancel(found)
    return summarize(found)


def find(name: str, store: Location | None, quick: bool = False) -> Run:
    """The run, as its cluster knows it."""
    found = find_run(chosen_store(store), name)
    if may_be_at_work(found, RunState.of(found)):
        _refresh(found, quick)
    return found


def _refresh(run: Run, quick: bool = True) -> None:
    get_engine(run.record.engine).refresh(run, quick)


def spec_to_run(given: SpecArguments, on: str, wait: bool) -> Spec:
    require_waiting(on, wait)
    check = check_data if get_engine(on).SHARES_DATA else check_data_if_here
    checked = given.load(check)
    get_engine(on).require_algorithm(checked)
    return checked


def require_waiting(on: str, wait: bool) -> None:
    if not (get_engine(on).DETACHES or wait):
        raise InputError(f"A {on} run lives in this process, so it has to be waited for.")


def wait_for(run: Run, quiet: bool = False) -> None:
    from stepwell.workflow.progress import progress_on_stderr

    with closing(Callback() if quiet else progress_on_stderr()) as callback:
        callback.on_run_start(run)
        get_engine(run.record.engine).wait(run, callback)
