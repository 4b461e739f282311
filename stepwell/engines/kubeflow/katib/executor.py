"""Trials on a cluster. All that the executor knows can be read again, so a retried task goes on.

A search trial runs as a Katib Trial. The baseline and the scorings run as plain jobs, and so does
a search trial whose Trial has ended while it had restarts left.
"""

import os
import time
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from stepwell.engines.kubeflow.katib import diagnosis, failures
from stepwell.engines.kubeflow.katib.cleanup import clean_up, owner_until_cleanup
from stepwell.engines.kubeflow.katib.cluster import POD_VARIABLE, PODS, Cluster, Kind
from stepwell.engines.kubeflow.katib.controllers import controller_for
from stepwell.engines.kubeflow.katib.experiment import Experiment
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.katib.objects import Json, ending, reference_to, with_digest
from stepwell.engines.kubeflow.katib.pods import data_bytes
from stepwell.engines.kubeflow.katib.queue import Pods, Queue
from stepwell.errors import Cause
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial
from stepwell.tuning.executor import Executor
from stepwell.workflow.callback import Callback

_MAX_PAUSE_SECONDS = 10
_DELETED = {"reason": "Deleted"}  # in the place of a last condition
_TRIAL_DELETED = Failure(Cause.EVICTED, "its Trial was deleted")


class _Job(NamedTuple):
    name: str
    kind: Kind
    trial: Trial  # as it was when the job was started
    in_katib: bool


class KatibExecutor(Executor):
    def __init__(self, run: Run, cluster: Cluster, callback: Callback) -> None:
        assert run.record.job is not None
        self._run, self._id, self._cluster = run, run.record.job, cluster
        self._queue = Queue(run, cluster, callback)
        self._jobs: dict[str, _Job] = {}  # by name
        self._started: set[str] = set()  # labels
        self._lost: set[str] = set()  # the uids of pods

    @property
    def parallelism(self) -> int:
        return self._run.spec.tune.parallel_on_cluster

    @property
    def room(self) -> int:
        return self.parallelism - len(self._jobs)

    @property
    def has_room(self) -> bool:
        return self.room > 0

    def start(self, trial: Trial) -> None:
        manifests, resources = self._manifests, trial.resources(self._run.spec)
        name, kind = manifests.training_name(trial.label), manifests.controller_of(resources).KIND
        is_search = trial.kind == TrialKind.SEARCH
        restarted = trial.label in self._started or self._cluster.get(kind, name)
        self._started.add(trial.label)
        if is_search and not restarted and (own := self.experiment.start(trial)):
            self._jobs[own] = _Job(own, kind, trial, in_katib=True)
            return
        manifests = replace(manifests, data_bytes=data_bytes(self._run, trial.record.model))
        owner = owner_until_cleanup(self._cluster, manifests)
        self._cluster.create(kind, manifests.training(trial.label, resources, owner))
        self._jobs[name] = _Job(name, kind, trial, in_katib=False)

    def poll(self, timeout: float) -> list[Trial]:
        """It looks often at first, and less often the longer nothing happens."""
        began = time.monotonic()
        while not (ended := self._collect()) and (spent := time.monotonic() - began) < timeout:
            time.sleep(0.2 + min(spent / 30, _MAX_PAUSE_SECONDS, timeout - spent))
        return ended

    def cancel(self) -> None:
        clean_up(self._cluster, self._id, self._run.spec.kubeflow)
        self._jobs.clear()

    def image(self) -> str | None:
        name = self._run.spec.kubeflow.image_for(self._run.spec.train.resources.gpu)
        return with_digest(name, [*self._cluster.of_run(PODS, self._id), *self._own_pod()])

    def _collect(self) -> list[Trial]:
        """The jobs are read before the records, so the record of a job that has ended is final."""
        cluster, jobs = self._cluster, list(self._jobs.values())
        listed = self.experiment.trials() if any(job.in_katib for job in jobs) else {}
        found = [listed.get(j.name) if j.in_katib else cluster.get(j.kind, j.name) for j in jobs]
        pods = diagnosis.by_job(cluster.of_run(PODS, self._id))
        trials, ended = {}, []
        for job, thing in zip(jobs, found, strict=True):
            last, pod = ending(thing) if thing else _DELETED, pods.get(job.name)
            if job.in_katib and last is _DELETED and diagnosis.is_training(pod):
                last = None  # its harness is still storing a checkpoint
            trials[job.name] = trial = self._record_end(job, job.trial.reread(), last, pod)
            if self._release(job, trial, last, pod):
                ended.append(trial)
        if ended:
            self._queue.restart_clock()
        else:
            self._wait(trials, {name: pods.get(name) for name in trials})
        return ended

    def _record_end(self, job: _Job, trial: Trial, last: Json | None, pod: Json | None) -> Trial:
        """Write down how an attempt ended, if its harness could not."""
        if trial.finished:
            return trial
        if not diagnosis.is_training(pod) and trial.is_asked_to_cancel():
            return trial.cancel()
        run, began = self._run, failures.has_begun(self._run, trial)
        if job.in_katib and last is _DELETED:
            return failures.record_failure(run, trial, _TRIAL_DELETED)
        if not last and (began or not diagnosis.is_crashing(pod)):
            return trial
        failure, log = diagnosis.explain(last or {}, None if last is _DELETED else pod, began)
        is_its_attempt = job.in_katib or trial.attempts > job.trial.attempts
        if not last:  # its container would be restarted in vain
            failure = failure._replace(from_outside=False)
        elif failure.from_outside and is_its_attempt and trial.state == "interrupted":
            return failures.fail_if_out_of_restarts(run, trial, failure)
        return failures.record_failure(run, trial, failure, log)

    def _release(self, job: _Job, trial: Trial, last: Json | None, pod: Json | None) -> bool:
        """Let the job go if it is over. A Trial is over once Katib has collected its metrics."""
        lost = False
        if not last and pod and diagnosis.is_lost(pod):
            lost = pod["metadata"]["uid"] not in self._lost
            self._lost.add(pod["metadata"]["uid"])
        if job.in_katib:
            never_ran = trial.cause in (Cause.CANNOT_START, Cause.QUEUE_TIMEOUT)
            over = bool(last) or never_ran or trial.state == "cancelled"
        else:
            over = bool(last) or lost or trial.finished
        if lost or (over and not job.in_katib):
            self._cluster.delete(job.kind, job.name)  # Katib makes a Trial's job anew
        if over:
            del self._jobs[job.name]
        return over

    def _wait(self, trials: dict[str, Trial], pods: Pods) -> None:
        """Show what is waited for, and fail the trials that have waited too long."""
        run, queue = self._run, self._queue
        if not (waiting := {name: pod for name, pod in pods.items() if not trials[name].finished}):
            if pods:
                queue.wait_for_katib(pods, "Katib has not collected a trial's metrics")
            else:
                self.experiment.wait("Katib has proposed no trial")
            return
        timed_out = queue.timed_out(waiting, f"{next(iter(waiting))} has not started yet")
        for name, pod in waiting.items():
            if timed_out:
                failures.record_failure(run, trials[name], Failure(Cause.QUEUE_TIMEOUT, timed_out))
            elif (error := queue.dead_end(name, pod)) and not self._image_is_proven(trials[name]):
                failures.record_failure(run, trials[name], Failure(Cause.CANNOT_START, error))

    def _image_is_proven(self, trial: Trial) -> bool:
        """Then a failing pull is the registry's fault, and is waited out like a queue."""
        others = self._run.trials.search() if trial.kind == TrialKind.SEARCH else []
        return any(other.state == "succeeded" for other in others)

    @cached_property
    def experiment(self) -> Experiment:
        return Experiment(self._run, self._manifests, self._cluster, self._queue)

    @cached_property
    def _manifests(self) -> Manifests:
        run, account, owner = self._run, self._run.spec.kubeflow.service_account, None
        for pod in self._own_pod():
            account = pod["spec"].get("serviceAccountName")
            # The run's Workflow, if it has one: the pod may be deleted and the task retried.
            itself = {"apiVersion": "v1", "kind": "Pod", **pod}
            owner = reference_to(pod["metadata"].get("ownerReferences", [itself])[0])
        spec, size, controller = run.spec, data_bytes(run), controller_for(run.spec, self._cluster)
        return Manifests(spec, run.uri, self._id, run.objective, size, account, owner, controller)

    def _own_pod(self) -> list[Json]:
        name = os.environ.get(POD_VARIABLE)
        return self._cluster.find(PODS, fieldSelector=f"metadata.name={name}") if name else []
