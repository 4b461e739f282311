"""Writing a trial's record in the place of a harness that could not."""

from typing import NamedTuple

from stepwell.errors import Cause
from stepwell.storage.records.base import now
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial


class Death(NamedTuple):
    cause: Cause
    error: str
    log: str = ""


def has_begun(run: Run, trial: Trial | None) -> bool:
    """Whether a harness has an attempt at it that is not yet accounted for."""
    attempt = trial and trial.attempt
    return bool(attempt and attempt.state == "running" and attempt.resume == run.resumes)


def fail(run: Run, trial: Trial, death: Death) -> Trial:
    ended = _with_log(run, trial, death)
    return ended.update(state="failed", ended=now(), cause=death.cause, error=death.error)


def account_for(run: Run, trial: Trial, death: Death) -> Trial:
    """An eviction is no verdict on the trial, as long as it has a restart left."""
    if death.cause != Cause.EVICTED:
        return fail(run, trial, death)
    ended = _with_log(run, trial, death)
    return ended.fail(Failure(death.cause, death.error, True), run.spec.train.restarts)


def fail_if_spent(run: Run, trial: Trial, error: str) -> Trial:
    """A harness that gets SIGTERM does not count it: the whole run may be ending."""
    last, restarts = trial.attempt, run.spec.train.restarts
    counts = last and last.state == "interrupted" and last.resume == run.resumes
    if last and counts and last.restart >= restarts:
        return trial.fail(Failure(Cause.EVICTED, error, True), restarts)
    return trial


def _with_log(run: Run, trial: Trial, death: Death) -> Trial:
    if not has_begun(run, trial):
        trial = trial.begin_attempt(run.resumes)
    if death.log or trial.store.size(trial.log_key) is None:
        trial.store.write(trial.log_key, (death.log or f"{death.error}\n").encode())
    return trial
