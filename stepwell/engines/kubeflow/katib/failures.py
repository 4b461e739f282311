"""Recording a failure in the place of a harness that could not."""

from stepwell.errors import Cause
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
    if log or trial.store.size(trial.log_key) is None:
        trial.store.write(trial.log_key, (log or f"{failure.error}\n").encode())
    return trial.fail(failure, run.spec.train.restarts)


def fail_if_out_of_restarts(run: Run, trial: Trial, failure: Failure) -> Trial:
    """A harness that gets SIGTERM never fails its trial, since the whole run may be ending."""
    last, restarts = trial.attempt, run.spec.train.restarts
    counts = last and last.state == "interrupted" and last.resume == run.resumes
    return trial.fail(failure, restarts) if last and counts and last.restart >= restarts else trial
