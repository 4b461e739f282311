"""Acting on what has become of a run's jobs: recording its end, or submitting the rest again."""

from contextlib import suppress

from stepwell.engines.slurm import commands
from stepwell.engines.slurm.attempts import job_attempts
from stepwell.engines.slurm.commands import SlurmError
from stepwell.engines.slurm.job_logs import log_of_last_attempt
from stepwell.engines.slurm.job_status import query_jobs
from stepwell.engines.slurm.requests import memory_key, plan_rest, time_key
from stepwell.engines.slurm.requeues import should_requeue
from stepwell.engines.slurm.scripts import CUT_SHORT_MARK
from stepwell.engines.slurm.submitting import held, scripts_of
from stepwell.spec.steps import ramp_steps, trains
from stepwell.storage.jobs import read_chain, save_chain
from stepwell.storage.records.jobs import BatchJob, Chain
from stepwell.storage.run import Run
from stepwell.storage.status import is_running

_ENDINGS = {
    "timeout": "reached its time limit. Raise {time}",
    "out-of-memory": "ran out of memory. Raise {memory}",
    "node-failure": "lost a node, and was not requeued",
    "preempted": "was preempted, and not requeued",
    "cancelled": "was cancelled in Slurm",
}


def reconcile(run: Run, resubmit: bool = False) -> list[BatchJob]:
    """Bring the store up to date with Slurm, and return the jobs."""
    if (known := read_chain(run)) is None:
        return []
    chain = query_jobs(run, known)
    if broken := _job_without_verdict(run, chain):
        if resubmit and _can_resubmit(run, broken):
            chain = _resubmit(run, chain, broken)
        else:
            run.end("cancelled" if broken.state == "cancelled" else "failed", _ending(run, broken))
    if chain != known:
        save_chain(run, chain)
    if not is_running(run):
        with suppress(SlurmError):
            commands.cancel(str(job.id) for job in reversed(chain.jobs) if _is_useless(job))
    return chain.jobs


def _is_useless(job: BatchJob) -> bool:
    """Once its run has ended. Slurm may take minutes to drop it, and would let an array go on."""
    return job.is_queued if job.element is not None else job.state == "pending"


def _job_without_verdict(run: Run, chain: Chain) -> BatchJob | None:
    """The job that has ended, though its step has not."""
    step = run.current_step()
    if step is None or step.state != "running":
        return None
    ramp = ramp_steps(run.spec, run.record.steps)
    in_charge = ["train", *ramp] if step.step in ramp else [step.step]
    own = (each for each in chain.jobs if each.step in in_charge and each.element is None)
    job = next((each for each in own if each.state != "completed"), None)
    if job is None or job.is_queued or job.state == "unsubmitted":
        return None
    elements = [each for each in chain.jobs if each.step == job.step and each is not job]
    if CUT_SHORT_MARK not in log_of_last_attempt(job):
        return job
    faulty = (each for each in elements if each.state != "completed")
    return next(faulty, job.replace(id=None, state="cancelled"))  # before any had started


def _can_resubmit(run: Run, job: BatchJob) -> bool:
    """It stopped in good order, where jobs are not requeued or nodes have no scontrol."""
    tries = job_attempts(run, job.label)
    curable = job.state in ("preempted", "failed") or (job.state == "timeout" and trains(job.step))
    return curable and bool(tries) and should_requeue(run, job.label, tries[-1])


def _resubmit(run: Run, chain: Chain, broken: BatchJob) -> Chain:
    commands.cancel(str(job.id) for job in reversed(chain.jobs) if job.state == "pending")
    with held(scripts_of(run, chain), plan_rest(run, broken.step), chain) as renewed:
        save_chain(run, renewed)
    return renewed


def _ending(run: Run, job: BatchJob) -> str:
    name = f"Job {job.id}, for {job.step}," if job.id else f"The job for {job.step}"
    if ending := _ENDINGS.get(job.state):
        time, memory = time_key(run.spec, job.step), memory_key(run.spec, job.step)
        return f"{name} {ending.format(time=time, memory=memory)}."
    if _can_resubmit(run, job):
        return f"{name} saved its trials, but could not requeue itself."
    lines = [line for line in log_of_last_attempt(job).splitlines()[1:] if line.strip()]
    said = "".join(f"\n  {line:.300}" for line in lines[-5:])
    return f"{name} ended without a verdict. Its log is {job.log}{said}"
