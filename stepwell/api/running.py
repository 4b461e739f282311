"""The verbs for runs, on any engine."""

import json
from contextlib import suppress
from typing import Any

from stepwell.api.arguments import Location, Settings, Target, chosen_store, given_spec, is_cluster
from stepwell.errors import GateStopError, InputError
from stepwell.progress import Watcher
from stepwell.records.run import Run
from stepwell.reporting.listings import list_runs
from stepwell.reporting.logs import run_log, trial_log
from stepwell.reporting.summary import Progress, Summary, summarize
from stepwell.spec import Spec, SpecSource
from stepwell.spec.loading import SPEC_FILE


def run(
    spec: SpecSource = SPEC_FILE,
    *,
    target: Target | None = None,
    trials: int | None = None,
    set: Settings | None = None,
    store: Location | None = None,
    until: str | None = None,
    quiet: bool = False,
    on: str = "local",
    wait: bool = True,
) -> Summary:
    """Take a spec through its steps, here or on Kubeflow, and return the run's summary.

    `spec` is a spec file, its folder, a data source of any kind, or a mapping of spec keys.
    `set` changes keys, as {"train.epochs": 5} or ["train.epochs=5"]. A gate's stop is a result,
    with the status "stopped". A mistake in the spec or the data raises InputError.
    """
    started = start(spec_to_run(spec, target, trials, set, store, on, wait), until, on)
    if wait:
        see_through(started, quiet)
    return summarize(started)


def status(run: str = "last", *, store: Location | None = None) -> Summary:
    """The summary of a run, by its id, the end of its id, its id in Kubeflow, or "last"."""
    return summarize(find(run, store))


def runs(*, store: Location | None = None) -> list[dict[str, Any]]:
    """The runs in the store, oldest first."""
    return list_runs(chosen_store(store))


def logs(
    run: str = "last", *, trial: int | str | None = None, store: Location | None = None
) -> str:
    """The end of each training's output, or all of that of one trial or of "baseline"."""
    found = Run.find(chosen_store(store), run)
    return run_log(found) if trial is None else trial_log(found, str(trial))


def cancel(run: str, *, trial: int | None = None, store: Location | None = None) -> Summary:
    """End a run and its trials, or one trial alone. What has ended stays as it is."""
    found = Run.find(chosen_store(store), run)
    state = Progress.of(found).status
    if trial is not None:
        from stepwell.engines.signals import cancel_trial

        cancel_trial(found, found.named_trial(trial))
    elif found.record.engine == "kubeflow" and state not in ("succeeded", "stopped"):
        from stepwell.kubeflow import runs as kubeflow

        kubeflow.cancel(found)  # a task that failed may be about to be retried
    elif state == "running":
        from stepwell.engines.signals import interrupt

        interrupt(found)
    return summarize(found)


def find(name: str, store: Location | None) -> Run:
    found = Run.find(chosen_store(store), name)
    if found.record.engine == "kubeflow" and Progress.of(found).status == "running":
        from stepwell.kubeflow.runs import refresh

        refresh(found)
    return found


def spec_to_run(
    spec: SpecSource,
    target: Target | None,
    trials: int | None,
    settings: Settings | None,
    store: Location | None,
    on: str,
    wait: bool,
) -> Spec:
    from stepwell.data.checks import check_data, check_data_if_here

    require_waiting(on, wait)
    check = check_data_if_here if is_cluster(on) else check_data
    return given_spec(spec, target, trials, settings, store, check)


def require_waiting(on: str, wait: bool) -> None:
    if not is_cluster(on) and not wait:
        raise InputError("A local run lives in this process, so it has to be waited for.")


def start(spec: Spec, until: str | None, on: str) -> Run:
    if is_cluster(on):
        from stepwell.kubeflow.runs import submit

        return submit(spec, until)
    from stepwell.engines import local

    return local.start(spec, until)


def see_through(run: Run, quiet: bool = False) -> None:
    from stepwell.reporting.watchers import watcher_for_stderr

    watcher = Watcher() if quiet else watcher_for_stderr()
    if is_cluster(run.record.engine):
        from stepwell.kubeflow.runs import follow

        follow(run, watcher)
    else:
        from stepwell.engines import local

        with suppress(GateStopError):
            local.execute(run, watcher)


def preview(spec: Spec, until: str | None, on: str) -> str:
    """What would be submitted: the pipeline or, for a local run, the spec with its defaults."""
    if not is_cluster(on):
        return json.dumps(spec.settled(), indent=2) + "\n"
    from stepwell.kubeflow.staging import for_cluster
    from stepwell.pipelines.ramp import pipeline_yaml

    return pipeline_yaml(for_cluster(spec, dry_run=True), until)
