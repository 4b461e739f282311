"""A search outlasts any time limit, as long as it gets somewhere in each stint."""

from stepwell.runner.checkpoints import Checkpoints
from stepwell.storage.records.jobs import JobAttempt
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Attempt, Trial

_MOST_IDLE_STINTS = 10


def is_owed_another_stint(run: Run, step: str, last: JobAttempt) -> bool:
    signalled = any(task.state == "signalled" for task in last.tasks())
    return signalled and not has_stalled(run, step, len(run.batch.stints(step)))


def has_stalled(run: Run, step: str, stints: int) -> bool:
    """As with a time limit in which not even Python starts."""
    attempts = sum(trial.attempts for trial in run.trainings() if trial.step == step)
    return stints > attempts + _MOST_IDLE_STINTS


def take_stock(run: Run) -> None:
    """Of the trials that the last stint has left. Only one that got nowhere loses a restart."""
    for trial in run.trainings():
        attempt = trial.attempt
        if trial.finished or not attempt or attempt.resume != run.resumes or attempt.cause:
            continue
        if fault := _why_nowhere(run, trial, attempt):
            ended = attempt.ended or attempt.updated or attempt.started  # not after the queue
            trial.interrupted("timeout", fault, run.spec.train.restarts).update(ended=ended)
        else:
            trial.update(state="interrupted", requeued=True, ended=attempt.ended or attempt.updated)


def _why_nowhere(run: Run, trial: Trial, attempt: Attempt) -> str | None:
    kept = [number for number in Checkpoints(trial).numbers() if number not in attempt.given_up]
    if max(kept, default=0) <= (attempt.checkpoint or 0):
        return "its job ended before it had saved a new checkpoint"
    before = trial.attempt_before()
    has_reported = run.spec.train.command and attempt.reports
    if has_reported and before and _last_step(attempt) <= _last_step(before):
        return "its job ended, and it had got no further than in the one before"
    return None


def _last_step(attempt: Attempt) -> int:
    return attempt.curve[-1].step if attempt.curve else 0
