"""What has become of a run's jobs.

The queue is asked first, and then the accounts. If neither knows a job, the store and the job's log
tell: to have left the queue is no proof of success.
"""

import re
from pathlib import Path

from stepwell.engines.slurm import commands
from stepwell.engines.slurm.commands import JobInfo, SlurmError
from stepwell.engines.slurm.messages import job_attempts
from stepwell.engines.slurm.scripts import START_MARK, job_name
from stepwell.engines.slurm.submitting import this_user
from stepwell.spec.slurm import parse_slurm_time
from stepwell.storage.files import read_tail
from stepwell.storage.records.jobs import BatchJob, Chain, JobState
from stepwell.storage.run import Run

_ENDED: dict[str, JobState] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "REVOKED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out-of-memory",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "PREEMPTED": "preempted",
}
_WAITING = ("PENDING", "REQUEUE", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_STATES_IN_LOG: dict[str, JobState] = {
    "DUE TO TIME LIMIT": "timeout",
    "DUE TO NODE FAILURE|Node failure on": "node-failure",
    "DUE TO PREEMPTION": "preempted",
    "oom[-_]kill event|: Out Of Memory|[Ee]xceeded (job )?memory limit": "out-of-memory",
    r"\*\*\* JOB \d+ ON \S+ CANCELLED AT": "cancelled",
}
_REASONS = {
    "Priority": "other jobs come first",
    "Resources": "it is next, once enough is free",
    "BeginTime": "its earliest start has not come, as just after a requeue",
    "JobHeld": "it is held until scontrol release",
    "PartitionTimeLimit": "its time is more than the partition allows, so it never starts",
    "PartitionConfig|PartitionNodeLimit": "the partition cannot hold it, so it never starts",
    "PartitionDown|PartitionInactive": "the partition starts no jobs now",
    "ReqNodeNotAvail|Nodes.required": "nodes are down, or reserved for maintenance",
    "QOS|Assoc": "a limit of your account or QOS is reached",
}


def query_jobs(run: Run, chain: Chain) -> Chain:
    """Raises SlurmError if Slurm cannot tell."""
    unsettled = (job for job in chain.jobs if not _is_settled(job))
    names = {job_name(run.record.job or "", job.step): job for job in unsettled}
    if not names:
        return chain
    seen = {each.name: each for each in commands.queued(chain.user, names)}
    if missing := names.keys() - seen.keys():
        _require_same_cluster(chain)
        accounted = commands.accounted(chain.user, missing, chain.created)
        seen |= {each.name: each for each in accounted if each.state.split()[0] in _ENDED}
    found = {
        job.step: _with_usage(run, _with_state(run, job, seen.get(n))) for n, job in names.items()
    }
    return chain.replace(jobs=[found.get(job.step, job) for job in chain.jobs])


def _is_settled(job: BatchJob) -> bool:
    return not job.is_queued and job.state != "unsubmitted"


def _require_same_cluster(chain: Chain) -> None:
    """Another cluster knows nothing of these jobs, and one user's may be hidden from another."""
    if (this_user(), commands.cluster_name()) != (chain.user, chain.cluster):
        raise SlurmError(f"Its jobs are those of {chain.user} on the cluster {chain.cluster}.")


def _with_state(run: Run, job: BatchJob, seen: JobInfo | None) -> BatchJob:
    if seen is None or int(seen.id) < int(job.id or 0):  # an earlier job of the same name
        return job.replace(state=_state_from_store(run, job), reason=None)
    waiting: JobState = "pending" if seen.state.startswith(_WAITING) else "running"
    state = _ENDED.get(seen.state.split()[0], waiting)
    if state in ("failed", "cancelled") and not _has_verdict(run, job):
        state = state_in_log(job) or state  # the script may outlive a task that Slurm has killed
    has_run = state != "pending" and seen.nodes not in ("", "None assigned")
    return job.replace(
        id=seen.id,
        state=state,
        reason=_explained(seen) if state == "pending" else None,
        requeues=max(int(seen.requeues), job.requeues),
        nodes=seen.nodes if has_run else None,
        seconds=parse_slurm_time(seen.elapsed) if has_run else None,
    )


def _state_from_store(run: Run, job: BatchJob) -> JobState:
    step = run.step(job.step)
    if step and _has_verdict(run, job):
        return "completed" if step.state == "succeeded" else "failed"
    if Path(job.log).exists():
        return state_in_log(job) or "failed"
    return "cancelled" if job.id else "unsubmitted"


def _has_verdict(run: Run, job: BatchJob) -> bool:
    step = run.step(job.step)
    return bool(step and step.state in ("succeeded", "stopped"))


def log_of_last_attempt(job: BatchJob) -> str:
    return read_tail(Path(job.log)).rpartition(START_MARK)[2]


def state_in_log(job: BatchJob) -> JobState | None:
    """By Slurm. A trial's own output goes elsewhere."""
    log = log_of_last_attempt(job)
    return next((state for words, state in _STATES_IN_LOG.items() if re.search(words, log)), None)


def _explained(seen: JobInfo) -> str | None:
    if seen.reason in ("None", "Dependency"):
        return None
    meaning = next((text for word, text in _REASONS.items() if re.match(word, seen.reason)), None)
    start = f", expected to start {seen.start}" if seen.start[:1].isdecimal() else ""
    return (f"{seen.reason} ({meaning})" if meaning else seen.reason) + start


def _with_usage(run: Run, job: BatchJob) -> BatchJob:
    """As seff reckons, but from the tasks' own counts, so that it needs no accounts."""
    tries = [tasks for attempt in job_attempts(run, job.step) if (tasks := attempt.tasks())]
    if not tries:
        return job
    every, last = [task for tasks in tries for task in tasks], tries[-1]
    offered = sum(task.cpus * task.seconds for task in every)
    busy = sum(task.cpu_seconds for task in every)
    memory = sum(task.memory or 0 for task in last) or None
    used = max(sum(task.memory_used for task in tasks) for tasks in tries)
    return job.replace(
        requeues=max(len(tries) - 1, job.requeues),
        cpus=sum(task.cpus for task in last),
        cpu_efficiency=round(busy / offered, 4) if offered else None,
        memory=memory,
        memory_used=used,
        memory_efficiency=round(used / memory, 4) if memory else None,
        board=last[0].board if job.state == "running" and last[0].state == "running" else None,
    )
