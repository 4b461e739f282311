"""What a batch script does once its tasks have ended.

It learns that from an exit status or, for FOLLOW_EXIT, from the commands that are printed. So
Slurm's programs are called outside any container.
"""

import sys

from stepwell.engines.slurm.attempts import Ending, Job
from stepwell.engines.slurm.requests import Request, as_array, outline, plan_rest, time_key
from stepwell.engines.slurm.requeues import SIGNALLED_EXIT, has_stalled, requeues, should_requeue
from stepwell.engines.slurm.scripts import FOLLOW_EXIT, KEPT_MARK, REQUEUE_EXIT, UNCHANGED_EXIT
from stepwell.engines.slurm.shell import replacing_script
from stepwell.engines.slurm.submitting import scripts_of
from stepwell.errors import GateStopError
from stepwell.storage.jobs import read_chain
from stepwell.storage.records.jobs import job_label
from stepwell.storage.run import Run

_DISMISSALS: dict[Ending | None, str] = {
    "complete": 'scancel --state=PENDING "$SLURM_ARRAY_JOB_ID"; exit 0',
    "stop": 'scancel "$SLURM_ARRAY_JOB_ID"; exit 0',
}


def conclude(job: Job, srun_status: int) -> int:
    """The job's exit status, from the store. srun's is an error if one trial ran out of memory."""
    run, step, attempt = job.run, job.request.step, job.attempt
    for record in map(run.step, job.request.steps_of(run)):
        if record and record.state == "stopped":
            return GateStopError.exit_status
        if record and record.state == "succeeded" and run.ends_at(record):
            return UNCHANGED_EXIT
    if run.has_passed(job.request.through):
        return _adapt_later_jobs(run, job.request.through, job.queued) if job.queued else 0
    if (ending := attempt.ending()) in _DISMISSALS:
        print(_DISMISSALS[ending])
        return FOLLOW_EXIT
    if ending == "spare":
        return 0
    label = job_label(step, job.element)
    if has_stalled(run, label, requeues()):
        limit = time_key(run.spec, step)
        run.end("failed", f"The job for {step} gets nowhere before it is ended. Raise {limit}.")
        return 1
    if ending == "handover":
        return _hand_over(job)
    is_requeued = srun_status == SIGNALLED_EXIT or should_requeue(run, label, attempt)
    return REQUEUE_EXIT if is_requeued else 1


def _adapt_later_jobs(run: Run, step: str, queued: str) -> int:
    """Now that it is known how long a training takes, and how many trials are left."""
    wanted = plan_rest(run, run.record.steps[run.record.steps.index(step) + 1])
    return 0 if outline(wanted) == queued else _replace_later_jobs(run, wanted, if_refused=0)


def _hand_over(job: Job) -> int:
    run, own = job.run, job.request.steps_of(job.run)
    planned = plan_rest(run, job.request.step)
    requests = [e for r in planned for e in (as_array(run.spec, r) if r.step in own else [r])]
    return _replace_later_jobs(job.run, requests, REQUEUE_EXIT if job.request.trials else 1)


def _replace_later_jobs(run: Run, requests: list[Request], if_refused: int) -> int:
    chain = read_chain(run)
    assert chain is not None
    if chain.by_hand:  # they may have been edited
        print(f"{KEPT_MARK}they were submitted by hand", file=sys.stderr)
        return if_refused
    print(replacing_script(scripts_of(run, chain), requests, if_refused))
    return FOLLOW_EXIT
