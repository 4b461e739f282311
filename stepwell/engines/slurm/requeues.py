"""A search outlasts any time limit, as long as it gets somewhere in each job attempt."""

import os
import signal

from stepwell.engines.slurm.attempts import JobAttempt, job_attempts, started_elements
from stepwell.errors import Cause
from stepwell.runner.checkpoints import Checkpoints
from stepwell.spec.steps import overlapping
from stepwell.storage import retry
from stepwell.storage.jobs import read_chain
from stepwell.storage.records.jobs import job_label
from stepwell.storage.records.trial import Attempt
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial

SIGNALLED_EXIT = 128 + signal.SIGTERM  # of srun
_MAX_IDLE_ATTEMPTS = 10
_SECONDS_WHEN_SIGNALLED = "5"


def requeues() -> int:
    """Of this job, so far."""
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def stop_waiting_for_the_store() -> None:
    """A job that has been signalled must requeue itself in time, also during an outage."""
    os.environ[retry.PATIENCE_VARIABLE] = os.environ[retry.VARIABLE] = _SECONDS_WHEN_SIGNALLED


def should_requeue(run: Run, label: str, last: JobAttempt) -> bool:
    asks = any(task.state == "signalled" or task.ending == "handover" for task in last.tasks())
    return asks and not has_stalled(run, label, len(job_attempts(run, label)))


def has_stalled(run: Run, label: str, tries: int) -> bool:
    """As with a time limit in which not even Python starts."""
    if tries <= _MAX_IDLE_ATTEMPTS:
        return False
    steps = overlapping(run.spec, run.record.steps, label.partition(".")[0], run.has_precedent)
    attempts = sum(trial.attempts for trial in run.trials.all() if trial.step in steps)
    return tries > attempts + _MAX_IDLE_ATTEMPTS


def may_hand_over(run: Run, step: str) -> bool:
    """One that has tried, and is still here, was refused."""
    has_tried = any(each.ending() == "handover" for each in job_attempts(run, step))
    return not (has_tried or ((chain := read_chain(run)) and chain.by_hand))


def array_left_in_order(run: Run, step: str) -> bool:
    """Though trials are left, as when two jobs each saw the other at work. No one has ended it."""
    labels = [job_label(*each) for each in started_elements(run) if each[0] == step]
    endings = [last.ending() for label in labels for last in job_attempts(run, label)[-1:]]
    is_stuck = has_stalled(run, step, len(job_attempts(run, step)))
    return bool(endings) and (all(endings) or "stop" in endings) and not is_stuck


def record_handover(run: Run) -> None:
    """It costs the trials no restart."""
    for trial in run.trials.all():
        if trial.state == "interrupted" and trial.attempt and not trial.attempt.cause:
            trial.update(requeued=True)


def record_interruptions(run: Run) -> None:
    for trial in run.trials.all():
        record_interruption(run, trial)


def record_interruption(run: Run, trial: Trial) -> Trial:
    """Of a trial that a job has left. Only one that made no progress loses a restart."""
    attempt = trial.attempt
    if trial.finished or not attempt or attempt.resume != run.resumes:
        return trial
    if attempt.cause or attempt.requeued:
        return trial
    if fault := _why_no_progress(run, trial, attempt):
        ended = attempt.ended or attempt.updated or attempt.started  # not after the queue
        failure = Failure(Cause.TIMEOUT, fault, from_outside=True)
        return trial.fail(failure, run.spec.train.restarts).update(ended=ended)
    return trial.update(state="interrupted", requeued=True, ended=attempt.ended or attempt.updated)


def _why_no_progress(run: Run, trial: Trial, attempt: Attempt) -> str | None:
    kept = [number for number in Checkpoints(trial).numbers() if number not in attempt.given_up]
    if max(kept, default=0) <= (attempt.checkpoint or 0):
        return "its job ended before it had saved a new checkpoint"
    before = trial.attempt_before()
    has_reported = not run.spec.workload.is_network and attempt.reports
    if has_reported and before and _last_step(attempt) <= _last_step(before):
        return "its job ended, and it had got no further than in the one before"
    return None


def _last_step(attempt: Attempt) -> int:
    return attempt.curve[-1].step if attempt.curve else 0
