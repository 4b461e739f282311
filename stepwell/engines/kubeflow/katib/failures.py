"""Recording a failure in the place of a harness that could not."""

from stepwell.errors import Cause
from stepwell.storage.records.base import now
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial


def eviction(error: str) -> Failure:
    return Failure(Cause.EVICTED, error, from_outside=True)


def has_begun(run: Run, trial: Trial) -> bool:
    """Whether a harness has begun an attempt whose end nobody has recorded."""
    attempt = trial.attempt
    return bool(attempt and attempt.state == "running" and attempt.resume == run.resumes)


def record_failure(run: Run, trial: Trial, failure: Failure, log: str = "") -> Trial:
    if not has_begun(run, trial):
        trial = trial.begin_attempt(run.resumes)
    if trial.finished:  # after all, and its log must stay
        return trial
    if log or trial.store.size(trial.log_key) is None:
        trial.store.write(trial.log_key, (log or f"{failure.error}\n").encode())
    return trial.fail(failure, run.spec.train.restarts)


def fail_if_out_of_restarts(run: Run, trial: Trial, failure: Failure) -> Trial:
    """A harness that gets SIGTERM never fails its trial, since the whole run may be ending."""
    last, restarts = trial.attempt, run.spec.train.restarts
    counts = last and last.state == "interrupted" and last.resume == run.resumes
    counts = counts and last and not last.requeued
    return trial.fail(failure, restarts) if last and counts and last.restart >= restarts else trial


def excuse(run: Run, trial: Trial) -> Trial:
    """It was left without a task, which is no fault of its own, and costs it no restart."""
    if trial.attempt is None or trial.attempt.resume != run.resumes:
        return trial
    return trial.update(state="interrupted", requeued=True, ended=trial.attempt.ended or now())
