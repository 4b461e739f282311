"""The job that runs a trial: what the cluster shows of it, and what that means for the trial."""

import math
import time

from stepwell.engines.kubeflow.katib import deadlines, diagnosis, failures
from stepwell.engines.kubeflow.katib.controllers import Controller
from stepwell.engines.kubeflow.katib.objects import Json, ended_well, ending, queue_of
from stepwell.errors import Cause
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial, progress_interval

_DELETED = {"reason": "Deleted"}  # in the place of a last condition
_TRIAL_DELETED = Failure(Cause.EVICTED, "its Trial was deleted")
_LEFT = failures.eviction("its pod ended without a result, as when it sees no task at work")


class TrialJob:
    """The store is read only when the cluster shows that something has happened."""

    def __init__(
        self, run: Run, trial: Trial, name: str, controller: Controller, in_katib: bool, again: bool
    ) -> None:
        self.trial, self.name, self.controller, self.in_katib = trial, name, controller, in_katib
        self.nodes = trial.resources(run.spec).nodes
        self._run, self._again, self._attempts_before = run, again, trial.attempts
        self._started_at = self._read_at = time.monotonic()
        self._ended_at = math.inf
        self.found: Json = {}
        self.last: Json | None = None  # its last condition, once it has ended
        self.pods: list[Json] = []

    @property
    def pod(self) -> Json | None:
        return diagnosis.most_telling(self.pods)

    @property
    def is_suspended(self) -> bool:
        return bool(self.found) and self.controller.is_suspended(self.found)

    @property
    def is_whole(self) -> bool:
        return sum(map(diagnosis.is_training, self.pods)) == self.nodes

    @property
    def waiting_pod(self) -> Json | None:
        """None if a node has no pod: those of the others then only wait for it."""
        return None if diagnosis.is_training(self.pod) and not self.is_whole else self.pod

    @property
    def stuck_pod(self) -> Json | None:
        """One because of which the job will never end, and has to be made anew."""
        if self.last:
            return None
        if diagnosis.is_lost(self.pod):
            return self.pod
        is_left = not (self.trial.finished or failures.has_begun(self._run, self.trial))
        return self._departed_pod if is_left else None

    @property
    def _departed_pod(self) -> Json | None:
        """One node may have seen the lease end just before a task renewed it."""
        ended = (pod for pod in self.pods if pod["status"].get("phase") == "Succeeded")
        return next(ended, None) if self.nodes > 1 else None

    @property
    def seconds_since_end(self) -> float:
        return time.monotonic() - self._ended_at

    def update(self, found: Json | None, katibs: Json | None, pods: list[Json]) -> None:
        """They were read before the record is, so that of a job which has ended is final."""
        self.found, self.pods = found or {}, pods
        exists = katibs if self.in_katib else found
        self.last = ending(found or katibs or {}) if exists else _DELETED
        if self.in_katib and not exists and diagnosis.is_training(self.pod):
            self.last = None  # its harness is still storing a checkpoint
        if self.last:
            self._ended_at = min(self._ended_at, time.monotonic())
        if not self.trial.finished and self._has_news():
            self.trial, self._read_at = self._record_end(self.trial.reread()), time.monotonic()

    def fail(self, failure: Failure) -> None:
        self.trial = failures.record_failure(self._run, self.trial.reread(), failure)

    def reason_to_wait(self) -> str:
        """For when its pods and its events give none."""
        if not self.is_suspended:
            return f"{self.name} has not started yet"
        if queue := queue_of(self.found):
            return f"Kueue has not admitted {self.name} from the queue {queue}"
        return f"{self.name} waits until {self.nodes} nodes are free"

    def _has_news(self) -> bool:
        """A trial that waits cannot see that it was cancelled, so it is read now and then."""
        interval = progress_interval(self._run.store, self._read_at - self._started_at)
        is_due = time.monotonic() - self._read_at > interval and not diagnosis.is_training(self.pod)
        return bool(self.last or self._departed_pod) or diagnosis.is_crashing(self.pod) or is_due

    def _record_end(self, trial: Trial) -> Trial:
        """Write down how an attempt ended, if its harness could not."""
        run, last, pod = self._run, self.last, self.pod
        if trial.finished:
            return trial
        if not diagnosis.is_training(pod) and trial.is_asked_to_cancel():
            return trial.cancel()
        if self.in_katib and last is _DELETED:
            return failures.record_failure(run, trial, _TRIAL_DELETED)
        if last and (ended_well(last) or deadlines.was_abandoned(self.found)):
            return self._record_lost_lease(trial)
        began = failures.has_begun(run, trial)
        if not (last or began) and self._departed_pod:
            return failures.excuse(run, trial)
        if not last and (began or not diagnosis.is_crashing(pod)):
            return trial
        failure, log = diagnosis.explain(last or {}, None if last is _DELETED else pod, began)
        is_its_attempt = self.in_katib or trial.attempts > self._attempts_before
        if not last:  # its container would be restarted in vain
            failure = failure._replace(from_outside=False)
        elif failure.from_outside and is_its_attempt and trial.state == "interrupted":
            return failures.fail_if_out_of_restarts(run, trial, failure)
        return failures.record_failure(run, trial, failure, log)

    def _record_lost_lease(self, trial: Trial) -> Trial:
        """If it happens again, under a task that is at work, its pods may never see the lease."""
        if self._again:
            return failures.record_failure(self._run, trial, _LEFT)
        return failures.excuse(self._run, trial)
