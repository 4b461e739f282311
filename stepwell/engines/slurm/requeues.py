"""A search outlasts any time limit, as long as it gets somewhere in each job attempt."""

from stepwell.engines.slurm.messages import JobAttempt, job_attempts
from stepwell.errors import Cause
from stepwell.runner.checkpoints import Checkpoints
from stepwell.storage.records.trial import Attempt
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial

_MAX_IDLE_ATTEMPTS = 10


def should_requeue(run: Run, step: str, last: JobAttempt) -> bool:
    signalled = any(task.state == "signalled" for task in last.tasks())
    return signalled and not has_stalled(run, step, len(job_attempts(run, step)))


def has_stalled(run: Run, step: str, tries: int) -> bool:
    """As with a time limit in which not even Python starts."""
    attempts = sum(trial.attempts for trial in run.trials.trainings() if trial.step == step)
    return tries > attempts + _MAX_IDLE_ATTEMPTS


def record_interruptions(run: Run) -> None:
    """Of the trials that the job has left. Only one that made no progress loses a restart."""
    for trial in run.trials.trainings():
        attempt = trial.attempt
        if trial.finished or not attempt or attempt.resume != run.resumes or attempt.cause:
            continue
        if fault := _why_no_progress(run, trial, attempt):
            ended = attempt.ended or attempt.updated or attempt.started  # not after the queue
            failure = Failure(Cause.TIMEOUT, fault, from_outside=True)
            trial.fail(failure, run.spec.train.restarts).update(ended=ended)
        else:
            trial.update(state="interrupted", requeued=True, ended=attempt.ended or attempt.updated)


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
