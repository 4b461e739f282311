"""What the pipeline's tasks do."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from stepwell.data.checks import fixable_mistakes, require_data
from stepwell.engines.base import require_own_algorithm
from stepwell.engines.kubeflow.form import apply_form, data_in_form, store_in_form
from stepwell.engines.kubeflow.katib.cleanup import clean_up
from stepwell.engines.kubeflow.katib.cluster import POD_VARIABLE, Cluster
from stepwell.engines.kubeflow.katib.lease import (
    Lease,
    LeaseHolder,
    try_briefly,
    write_lease,
)
from stepwell.engines.kubeflow.retries import resumed_if_retried
from stepwell.engines.kubeflow.services import require_store_service
from stepwell.engines.kubeflow.staging import for_pods
from stepwell.engines.local.executor import LocalExecutor
from stepwell.engines.signals import signals_as_interrupt
from stepwell.errors import GateStopError, InputError, StepwellError, exit_on_error
from stepwell.spec import Spec, load_spec
from stepwell.spec.steps import overlapping, stage_of, stage_step
from stepwell.storage import open_store, retry
from stepwell.storage.advice import command_for
from stepwell.storage.claims import earlier_jobs
from stepwell.storage.run import Run
from stepwell.storage.runs import create_run, find_run, open_run, run_of_job
from stepwell.storage.status import is_running
from stepwell.text import printable
from stepwell.tuning.samplers import MakeSampler, make_sampler
from stepwell.workflow.callback import Callback
from stepwell.workflow.progress import PlainProgress
from stepwell.workflow.resuming import reopen
from stepwell.workflow.steps import run_steps

UNCHANGED = "unchanged"


def read(
    reader: int, readers: int, compiled: str, source: str, target: str, store: str, overrides: str
) -> None:
    """It needs no run. A mistake is left to preprocess, which meets it too, and records it."""
    from stepwell.data.parts.readers import read_share

    with _task():
        try:
            _require_store()
            data = data_in_form(compiled, source, target, overrides)
            opened = open_store(store_in_form(compiled, store, overrides))
            read_share(data, opened, reader, readers, PlainProgress().on_preprocess)
        except (StepwellError, OSError) as error:
            print(printable(f"The rest is left to preprocess. {error}"))


def start(job: str, compiled: str, until: str = "", resumed: str = "", **form: Any) -> str:
    """Create the job's run, or find it on a retry, and preprocess. Returns the run's URI.

    It takes up an earlier run instead if the form names one, or if the pipeline was compiled for
    the run `resumed`, which makes the form count for nothing.
    """
    with _task():
        _require_store()
        spec = Spec.model_validate_json(compiled) if resumed else apply_form(compiled, **form)
        if _cluster(spec):
            spec = for_pods(spec)
        else:
            require_own_algorithm(spec)
        if earlier := resumed or form.get("resume", "").strip():
            run = _resume(find_run(open_store(spec.store), earlier), spec, until or None, job)
        else:
            run = create_run(_completed_from_data(spec), "kubeflow", until=until or None, job=job)
        _require_current_job(run, job)
        try:
            _prepare(run)
        except StepwellError as error:
            run.end("failed", str(error))  # for `status` and the exit task
            raise
    return advance(run.uri, "preprocess", job)


def handed_on(uri: str) -> str:
    """What the pipeline's later tasks are given. They are skipped for UNCHANGED."""
    with _task():
        run = open_run(uri)
        return UNCHANGED if run.ends_at(run.finished_step("preprocess")) else uri


def tune(uri: str, stage: int, job: str) -> str:
    return advance(uri, stage_step(stage), job)


def advance(uri: str, step: str, job: str) -> str:
    """Run one step. A signal leaves a cluster's trials running, for as long as the lease lasts.

    A task also runs the steps that overlap with its own. Their tasks then only show the verdicts.
    """
    with _task():
        run, callback = open_run(uri), PlainProgress()
        _require_current_job(run, job)
        steps = overlapping(run.spec, run.record.steps, step, step == "train" and run.has_precedent)
        with signals_as_interrupt():
            try:
                _run_steps(run, steps, callback)
            except GateStopError:
                if not open_run(uri).has_passed(step):
                    raise
            # It has no task of its own, so that the run's form can ask for it.
            if step == stage_step(run.spec.tune.stages) and "confirm" in run.record.steps:
                _run_steps(open_run(uri), ["confirm"], callback)
    return uri


def finish(job: str, compiled: str, store: str, overrides: str) -> Run | str:
    """End whatever the run has left. Returns the run, or why there is none to show."""
    revoke = partial(_revoke_lease, job, compiled, store, overrides)
    with _task():
        try:
            if cluster := _cluster(spec := Spec.model_validate_json(compiled)):
                try_briefly(revoke)  # or a pod that replaces a deleted one would begin to train
                clean_up(cluster, job, spec.kubeflow)
        finally:
            found = _close_record(revoke)
    return found


def _run_steps(run: Run, steps: list[str], callback: Callback) -> None:
    if cluster := _cluster(run.spec):
        pending = next((step for step in steps if not run.has_passed(step)), steps[0])
        _run_on_cluster(resumed_if_retried(run, pending, cluster), steps, cluster, callback)
    else:
        with closing(LocalExecutor(run)) as executor:
            run_steps(run, steps, executor, callback)


def _run_on_cluster(run: Run, steps: list[str], cluster: Cluster, callback: Callback) -> None:
    """It cleans up where it knows that the run is over: after a Retry, no exit task does."""
    from stepwell.engines.kubeflow.katib.executor import KatibExecutor
    from stepwell.engines.kubeflow.katib.sampler import KatibSampler

    lease = LeaseHolder(run, callback.on_wait)
    sampler: MakeSampler = make_sampler
    executor, is_over = KatibExecutor(run, cluster, lease, callback), False
    if run.spec.tune.katib_algorithm and (stage := stage_of(steps[0])):
        sampler = partial(KatibSampler, executor, stage)
    try:
        with lease.holding(), executor.extending_deadlines():
            run_steps(run, steps, executor, callback, sampler)
        is_over = steps[-1] == run.record.steps[-1]
    except (GateStopError, KeyboardInterrupt) as ending:
        is_over = isinstance(ending, GateStopError) or lease.is_revoked
        raise
    finally:
        if is_over:
            executor.cancel()


def _revoke_lease(job: str, compiled: str, store: str, overrides: str) -> Run | str:
    """Returns the job's run, or why it has none."""
    _require_store()
    run = run_of_job(open_store(store_in_form(compiled, store, overrides)), job)
    if run is None:
        return "The run did not begin. The log of the task that failed says why."
    if run.record.job != job:
        return f"{run.id} has been resumed since. See {command_for(run.store, 'status', run.id)}"
    write_lease(run, Lease(state="finished"))
    return run


def _close_record(revoke: Callable[[], Run | str]) -> Run | str:
    try:
        if isinstance(run := revoke(), Run):
            run.end("failed", "A task ended without a verdict: it was terminated, or see its log.")
    except StepwellError as error:
        return f"The run's record is out of reach. {error}"
    return run


def _completed_from_data(spec: Spec) -> Spec:
    """Settle what only the data can say. The machine that compiled it may have seen none."""
    return load_spec(spec.as_given(), check_data=fixable_mistakes)


def _resume(run: Run, spec: Spec, until: str | None, job: str) -> Run:
    if job in (run.record.job, *earlier_jobs(run)):
        return run
    if is_running(run):
        raise InputError(f"{run.id} is still running. Cancel it first, or let it end.")
    return reopen(run, spec, "kubeflow", until=until, job=job)


def _require_current_job(run: Run, job: str) -> None:
    if run.record.job != job:
        raise StepwellError(f"{run.id} has been resumed since, so this task has nothing to do.")


def _prepare(run: Run) -> None:
    if cluster := _cluster(run.spec):
        from stepwell.engines.kubeflow.admission import require_admission
        from stepwell.engines.kubeflow.checks import require_rights

        require_rights(run.spec, cluster, "This task")  # never start what cannot be deleted
        require_admission(run.spec, cluster)
        for job in set(earlier_jobs(run)) - {run.record.job}:  # its exit task may never have run
            clean_up(cluster, job, run.spec.kubeflow)
    if run.spec.data.source and not run.has_passed("preprocess"):
        require_data(run.spec.data)


@contextmanager
def _task() -> Iterator[None]:
    if POD_VARIABLE in os.environ:
        os.environ.setdefault(retry.VARIABLE, str(retry.UNATTENDED))
    with exit_on_error(), retry.waiting_out_outages():
        yield


def _require_store() -> None:
    if POD_VARIABLE in os.environ:
        require_store_service()


def _cluster(spec: Spec) -> Cluster | None:
    """A pod's own namespace. Under kfp.local there is a cluster only if the spec names one."""
    if POD_VARIABLE in os.environ:
        return Cluster.connect(None)
    return Cluster.connect(spec.kubeflow.namespace) if spec.kubeflow.namespace else None
