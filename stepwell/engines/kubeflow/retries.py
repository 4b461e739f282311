"""Telling a Retry in the UI from KFP's own retries of a task. KFP starts both in the same way."""

from datetime import timedelta

from stepwell.engines.kubeflow.katib.assignments import read_assignments
from stepwell.engines.kubeflow.katib.cleanup import clean_up
from stepwell.engines.kubeflow.katib.cluster import EXPERIMENTS, Cluster
from stepwell.engines.kubeflow.katib.lease import Lease, read_lease
from stepwell.engines.kubeflow.katib.objects import name_of
from stepwell.errors import StepwellError
from stepwell.storage.claims import earlier_jobs
from stepwell.storage.records.base import now
from stepwell.storage.records.step import StepRecord
from stepwell.storage.run import Run
from stepwell.workflow.resuming import retry_step

_AUTOMATIC_WITHIN = timedelta(minutes=10)


def resumed_if_retried(run: Run, step: str, cluster: Cluster) -> Run:
    """If the run has ended, then this task is a Retry, which goes on as `resume` does."""
    lease, record, job = read_lease(run), run.step(step), run.record.job
    if not (lease and job) or (record and record.state == "succeeded"):
        return run
    if lease.state == "cancelled" and lease.age < lease.seconds:  # KFP has yet to end this task
        raise StepwellError(f"{run.id} has just been cancelled. To go on, retry in a minute.")
    if not (lease.is_revoked or _has_ended_without_exit_task(run, step, record, lease, cluster)):
        return run
    clean_up(cluster, job, run.spec.kubeflow)
    return retry_step(run, step)


def _has_ended_without_exit_task(
    run: Run, step: str, record: StepRecord | None, lease: Lease, cluster: Cluster
) -> bool:
    """KFP may skip that after Terminate, and always does after a Retry."""
    if record and record.ended:
        # One of KFP's own that has waited long for a node must not overturn a gate.
        may_go_on = record.state != "stopped" or run.record.job in earlier_jobs(run)
        return may_go_on and now() - record.ended > _AUTOMATIC_WITHIN
    was_left = record or now() - lease.written > _AUTOMATIC_WITHIN
    return bool(was_left) and step.startswith("tune") and _has_lost_experiment(run, cluster)


def _has_lost_experiment(run: Run, cluster: Cluster) -> bool:
    """It goes with the run's Workflow, which KFP deletes a day after its end."""
    found = cluster.of_run(EXPERIMENTS, run.record.job or "")
    names = tuple(name_of(each) for each in found if "deletionTimestamp" not in each["metadata"])
    return not all(trial.startswith(names) for trial in read_assignments(run))
