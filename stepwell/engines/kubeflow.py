"""The Kubeflow engine's side inside a task.

Compiled pipelines call these functions by name, so their signatures can only grow.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stepwell import patience
from stepwell.engines.form import apply_form, store_in_form
from stepwell.engines.signals import signals_as_interrupt
from stepwell.errors import InputError, StepwellError, exit_on_error
from stepwell.katib.cleanup import wind_up
from stepwell.katib.cluster import RBAC_CURE, Cluster
from stepwell.katib.searcher import POD_VARIABLE, KatibSearcher
from stepwell.paths import is_url
from stepwell.progress import Watcher
from stepwell.records.run import Run
from stepwell.records.trial import stage_step
from stepwell.reporting.watchers import PlainWatcher
from stepwell.spec import Spec
from stepwell.steps import run_step
from stepwell.storage import open_store
from stepwell.trials.launcher import Launcher
from stepwell.tuning.local import LocalSearcher
from stepwell.tuning.searcher import Searcher


def start(job: str, compiled: str, until: str = "", **form: Any) -> str:
    """Create the job's run, or find it on a retry, and preprocess. Returns the run's URI."""
    with _task():
        spec = apply_form(compiled, **form)
        if cluster := _cluster(spec):
            require_shared_store(spec)
        run = Run.create(spec, "kubeflow", until=until or None, job=job)
        try:
            _refuse_early(spec, cluster)
        except StepwellError as error:
            run.end("failed", str(error))  # for `status` and the exit task
            raise
    return advance(run.uri, "preprocess")


def tune(uri: str, stage: int) -> str:
    return advance(uri, stage_step(stage))


def advance(uri: str, step: str) -> str:
    """Run one step. A signal leaves a cluster's trials running, for the retry or the exit task."""
    with _task():
        run, watcher = Run.at(uri), PlainWatcher()
        with signals_as_interrupt(), _searcher(run, watcher) as searcher:
            run_step(run, step, searcher, watcher)
    return uri


def finish(job: str, compiled: str, store: str, overrides: str) -> Run | str:
    """End whatever the run has left. Returns the run, or why there is none to show."""
    with _task():
        try:
            if cluster := _cluster(spec := Spec.model_validate_json(compiled)):
                wind_up(cluster, job, spec.kubeflow)
        finally:
            found = _close_record(job, compiled, store, overrides)
    return found


def _close_record(job: str, compiled: str, store: str, overrides: str) -> Run | str:
    try:
        run = Run.of_job(open_store(store_in_form(compiled, store, overrides)), job)
        if run is None:
            return "The run did not begin. The log of its preprocess task says why."
        run.end("failed", "A task ended without a verdict: it was terminated, or see its log.")
    except StepwellError as error:
        return f"The run's record is out of reach. {error}"
    return run


def require_shared_store(spec: Spec) -> None:
    if not is_url(spec.store) and not spec.kubeflow.mount_of(spec.store):
        raise InputError(
            f"The store {spec.store} is a folder that other pods cannot see. Name an s3:// or "
            "gs:// store, or a folder on a volume in kubeflow.volumes."
        )


def _refuse_early(spec: Spec, cluster: Cluster | None) -> None:
    from stepwell.data.checks import require_data

    # Above all, never start what cannot be deleted.
    if cluster and (missing := cluster.missing_rights()):
        raise InputError(
            f"This task may not {', '.join(missing)} in {cluster.namespace}. {RBAC_CURE}"
        )
    require_data(spec.data)


@contextmanager
def _task() -> Iterator[None]:
    if POD_VARIABLE in os.environ:
        os.environ.setdefault(patience.VARIABLE, str(patience.IN_A_POD))
    with exit_on_error():
        yield


def _cluster(spec: Spec) -> Cluster | None:
    """A pod's own namespace. Under kfp.local there is a cluster only if the spec names one."""
    if POD_VARIABLE in os.environ:
        return Cluster.connect(None)
    return Cluster.connect(spec.kubeflow.namespace) if spec.kubeflow.namespace else None


@contextmanager
def _searcher(run: Run, watcher: Watcher) -> Iterator[Searcher]:
    if cluster := _cluster(run.spec):
        yield KatibSearcher(run, cluster, watcher)
    else:
        with Launcher(run) as launcher:
            yield LocalSearcher(run, launcher, watcher)
