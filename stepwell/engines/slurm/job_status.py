"""What has become of a run's jobs.

The queue is asked first, and then the accounts. If neither knows a job, the store and the job's log
tell: to have left the queue is no proof of success.
"""

import re
from itertools import groupby
from pathlib import Path

from stepwell.engines.slurm import commands
from stepwell.engines.slurm.attempts import JobAttempt, job_attempts, started_elements
from stepwell.engines.slurm.commands import JobInfo, SlurmError, number_of
from stepwell.engines.slurm.job_logs import state_in_log
from stepwell.engines.slurm.notes import with_notes
from stepwell.engines.slurm.requests import array_name
from stepwell.engines.slurm.scripts import job_name
from stepwell.engines.slurm.submitting import scripts_of, this_user
from stepwell.spec.slurm import parse_slurm_time
from stepwell.spec.steps import overlapping, stage_step
from stepwell.storage.records.jobs import BatchJob, Chain, JobState, job_label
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
    """Raises SlurmError if Slurm cannot tell.

    Jobs are found by their names, since a job may have replaced those after it.
    """
    if not (steps := {job.step for job in chain.jobs if not _is_settled(job)}):
        return chain
    known = _with_started_elements(run, chain, steps)
    seen = _ask_slurm(run, chain, [job for job in known if job.step in steps])
    jobs: list[BatchJob] = []
    for step, group in groupby(known, key=lambda job: job.step):
        *elements, own = group
        if step in steps:
            own = _updated(run, own, _current(run, own, seen[_name(run, step)]))
            elements = _elements(run, chain, own, elements, seen[_name(run, array_name(step))])
        jobs += [*elements, own]
    return chain.replace(jobs=with_notes(run, jobs, steps))


def _is_settled(job: BatchJob) -> bool:
    return not job.is_queued and job.state != "unsubmitted"


def _name(run: Run, name: str) -> str:
    return job_name(run.record.job or "", name)


def _with_started_elements(run: Run, chain: Chain, steps: set[str]) -> list[BatchJob]:
    """The queue may have forgotten some before anyone has looked."""
    jobs, labels = list(chain.jobs), {job.label for job in chain.jobs}
    for step, element in started_elements(run):
        if step in steps and job_label(step, element) not in labels:
            log = str(scripts_of(run, chain).log_of(step, element))
            jobs.append(BatchJob(step=step, element=element, log=log))
    order = run.record.steps.index
    return sorted(jobs, key=lambda job: (order(job.step), job.element is None, job.element))


def _ask_slurm(run: Run, chain: Chain, jobs: list[BatchJob]) -> dict[str, list[JobInfo]]:
    """All that it knows by each name."""
    names = {_name(run, name) for job in jobs for name in (job.step, array_name(job.step))}
    seen = commands.queued(chain.user, names)
    found = {(each.name, each.element) for each in seen}
    wanted = (
        (_name(run, job.step if job.element is None else array_name(job.step)), job.element)
        for job in jobs
        if not _is_settled(job)
    )
    if missing := {name for name, element in wanted if (name, element) not in found}:
        _require_same_cluster(chain)
        accounted = commands.accounted(chain.user, missing, chain.created)
        seen += [e for e in accounted if _has_ended(e) and (e.name, e.element) not in found]
    return {name: [each for each in seen if each.name == name] for name in names}


def _require_same_cluster(chain: Chain) -> None:
    """Another cluster knows nothing of these jobs, and one user's may be hidden from another."""
    if (this_user(), commands.cluster_name()) != (chain.user, chain.cluster):
        raise SlurmError(f"Its jobs are those of {chain.user} on the cluster {chain.cluster}.")


def _current(run: Run, job: BatchJob, seen: list[JobInfo]) -> JobInfo | None:
    """A replacement counts once the known job has left, and not if it was withdrawn."""
    since = [each for each in seen if each.number >= number_of(job.id)]
    if len(since) > 1:
        since = [each for each in since if not _has_handed_over(run, job, each)]

    def rank(each: JobInfo) -> tuple[bool, bool, int]:
        is_waiting = not _has_ended(each)
        return is_waiting and each.id == job.id, is_waiting or _has_run(each), each.number

    return max(since, key=rank, default=None)


def _has_handed_over(run: Run, job: BatchJob, seen: JobInfo) -> bool:
    tries = job_attempts(run, job.label) if seen.state == "COMPLETED" else []
    return any(each.job == seen.id and each.ending() == "handover" for each in tries)


def _elements(
    run: Run, chain: Chain, gate: BatchJob, known: list[BatchJob], seen: list[JobInfo]
) -> list[BatchJob]:
    """Of the last array before the gate, without those that were spare and never started."""
    numbers = [*(each.number for each in seen), *(number_of(job.id) for job in known)]
    array = max((number for number in numbers if number < number_of(gate.id)), default=0)
    rows = {each.element: each for each in seen if each.number == array}
    jobs = {job.element: job for job in known}
    for element, row in rows.items():
        if element is not None and (element not in jobs or jobs[element].id != row.id):
            log = str(scripts_of(run, chain).log_of(gate.step, element))
            jobs[element] = BatchJob(step=gate.step, element=element, log=log)
    updated = (
        job if _is_settled(job) else _updated(run, job, rows.get(job.element))
        for job in sorted(jobs.values(), key=lambda job: job.element or 0)
    )
    return [job for job in updated if job.state != "cancelled" or job.nodes or job.cpus]


def _updated(run: Run, job: BatchJob, seen: JobInfo | None) -> BatchJob:
    tries = job_attempts(run, job.label)
    job = _with_state(run, job, seen) if seen else _as_stored(run, job, tries)
    return _with_usage(job, tries)


def _has_ended(seen: JobInfo) -> bool:
    return seen.state.split()[0] in _ENDED


def _has_run(seen: JobInfo) -> bool:
    return seen.nodes not in ("", "None assigned")


def _with_state(run: Run, job: BatchJob, seen: JobInfo) -> BatchJob:
    waiting: JobState = "pending" if seen.state.startswith(_WAITING) else "running"
    state = _ENDED.get(seen.state.split()[0], waiting)
    if state in ("failed", "cancelled") and not _has_verdict(run, job):
        state = state_in_log(job) or state  # the script may outlive a task that Slurm has killed
    has_run = state != "pending" and _has_run(seen)
    return job.replace(
        id=seen.id,
        state=state,
        reason=_explained(seen) if state == "pending" else None,
        requeues=max(int(seen.requeues), job.requeues if job.id == seen.id else 0),
        nodes=seen.nodes if has_run else None,
        seconds=parse_slurm_time(seen.elapsed) if has_run else None,
    )


def _as_stored(run: Run, job: BatchJob, tries: list[JobAttempt]) -> BatchJob:
    if job.element is None and tries and int(tries[-1].job) > number_of(job.id):
        job = job.replace(id=tries[-1].job)
    return job.replace(state=_state_from_store(run, job, tries), reason=None)


def _state_from_store(run: Run, job: BatchJob, tries: list[JobAttempt]) -> JobState:
    if job.element is not None and tries and tries[-1].ending():
        return "completed"
    has_log = Path(job.log).exists()
    # The verdict may be another job's: the baseline's can run the ramp too.
    if job.element is None and (tries or has_log) and _has_verdict(run, job):
        return "completed" if all(map(run.has_passed, _steps(run, job))) else "failed"
    if has_log:
        return state_in_log(job) or "failed"
    return "cancelled" if job.id else "unsubmitted"


def _has_verdict(run: Run, job: BatchJob) -> bool:
    states = [step and step.state for step in map(run.step, _steps(run, job))]
    return "stopped" in states or states[-1] == "succeeded"


def _steps(run: Run, job: BatchJob) -> list[str]:
    """The baseline's job has the ramp's too if those have begun, and in no job of their own."""
    first = stage_step(1)
    has_ramp = job.step == "train" and run.has_precedent and run.step(first) is not None
    if has_ramp:
        is_handed_over = any(each.ending() == "handover" for each in job_attempts(run, job.label))
        has_ramp = not (is_handed_over or job_attempts(run, first))
    return overlapping(run.spec, run.record.steps, job.step, has_ramp)


def _explained(seen: JobInfo) -> str | None:
    if seen.reason in ("None", "Dependency"):
        return None
    meaning = next((text for word, text in _REASONS.items() if re.match(word, seen.reason)), None)
    start = f", expected to start {seen.start}" if seen.start[:1].isdecimal() else ""
    return (f"{seen.reason} ({meaning})" if meaning else seen.reason) + start


def _with_usage(job: BatchJob, attempts: list[JobAttempt]) -> BatchJob:
    """As seff reckons, but from the tasks' own counts, so that it needs no accounts."""
    own = attempts if job.element is not None else (a for a in attempts if a.job == job.id)
    tries = [tasks for attempt in own if (tasks := attempt.tasks())]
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
