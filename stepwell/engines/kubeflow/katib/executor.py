"""Trials on a cluster. All that the executor knows can be read again, so a retried task goes on.

A search trial runs as a Katib Trial, and any other as a plain job.
"""

import os
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

from stepwell.engines.kubeflow.katib import deadlines, diagnosis
from stepwell.engines.kubeflow.katib.cleanup import clean_up, owner_until_cleanup
from stepwell.engines.kubeflow.katib.cluster import POD_VARIABLE, PODS, SERVICES, Cluster
from stepwell.engines.kubeflow.katib.controllers import IndexedJob, Job, controller_for
from stepwell.engines.kubeflow.katib.experiment import Experiment
from stepwell.engines.kubeflow.katib.gangs import GangScheduler
from stepwell.engines.kubeflow.katib.jobs import TrialJob
from stepwell.engines.kubeflow.katib.lease import LeaseHolder
from stepwell.engines.kubeflow.katib.manifests import Manifests
from stepwell.engines.kubeflow.katib.objects import (
    Json,
    ending,
    reference_to,
    with_digest,
)
from stepwell.engines.kubeflow.katib.pod_spec import Identity
from stepwell.engines.kubeflow.katib.pods import data_bytes, image_of
from stepwell.engines.kubeflow.katib.queue import Queue
from stepwell.errors import Cause
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Failure, Trial
from stepwell.tuning.executor import Executor
from stepwell.workflow.callback import Callback

_MAX_PAUSE_SECONDS = 10
_SECONDS_TO_COLLECT = 15  # for which Katib's own algorithm may wait for a result


class KatibExecutor(Executor):
    def __init__(self, run: Run, cluster: Cluster, lease: LeaseHolder, callback: Callback) -> None:
        assert run.record.job is not None
        self._run, self._id, self._cluster, self._lease = run, run.record.job, cluster, lease
        self._queue = Queue(run, cluster, callback)
        self._gangs = GangScheduler(cluster)
        self._jobs: dict[str, TrialJob] = {}  # by name
        self._started: set[str] = set()  # labels
        self._lost: set[str] = set()  # the uids of pods
        self._last_event = time.monotonic()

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
        controller, again = manifests.controller_of(resources), trial.label in self._started
        name, kind = manifests.training_name(trial.label), controller.KIND
        self._started.add(trial.label)
        self._last_event = time.monotonic()
        if isinstance(controller, IndexedJob):
            service, spec = controller.service(self._id)
            named = manifests.metadata(service, owner_until_cleanup(self._cluster, manifests))
            self._cluster.create(SERVICES, {"metadata": named, "spec": spec})
        for_katib = trial.kind == TrialKind.SEARCH and not self._cluster.get(kind, name)
        if for_katib and (own := self.experiment.start(trial, again)):
            self._jobs[own] = TrialJob(self._run, trial, own, controller, True, again)
            return
        manifests = replace(manifests, data_bytes=data_bytes(self._run, trial.record.model))
        owner = owner_until_cleanup(self._cluster, manifests)
        self._cluster.create(kind, manifests.training(trial.label, resources, owner))
        self._jobs[name] = TrialJob(self._run, trial, name, controller, False, again)

    def poll(self, timeout: float) -> list[Trial]:
        """It looks often at first, and less often the longer nothing happens."""
        began = time.monotonic()
        while not (ended := self._collect()) and (left := began + timeout - time.monotonic()) > 0:
            quiet = time.monotonic() - self._last_event
            time.sleep(0.2 + min(quiet / 30, _MAX_PAUSE_SECONDS, left))
        return ended

    def cancel(self) -> None:
        self._lease.give_up()  # or a pod that replaces a deleted one would begin to train
        clean_up(self._cluster, self._id, self._run.spec.kubeflow)
        self._jobs.clear()

    def extending_deadlines(self) -> AbstractContextManager[None]:
        def names() -> list[str]:
            return [
                name for name, job in self._jobs.copy().items() if isinstance(job.controller, Job)
            ]

        return deadlines.extending(self._cluster, names)

    def image(self) -> str | None:
        name = self._run.image or image_of(self._run.spec, self._run.spec.train.resources)
        return with_digest(name, [*self._cluster.of_run(PODS, self._id), *self._own_pod()])

    def _collect(self) -> list[Trial]:
        if self._lease.is_revoked:
            raise KeyboardInterrupt
        cluster, jobs, ended = self._cluster, list(self._jobs.values()), []
        katibs = self.experiment.trials() if any(job.in_katib for job in jobs) else {}
        found = [cluster.get(job.controller.KIND, job.name) for job in jobs]
        pods = diagnosis.by_job(cluster.of_run(PODS, self._id))
        for job, thing in zip(jobs, found, strict=True):
            job.update(thing, katibs.get(job.name), pods.get(job.name, []))
            if self._release(job, katibs.get(job.name)):
                ended.append(job.trial)
        gangs = [job for job in self._jobs.values() if job.nodes > 1 and job.found and not job.last]
        self._gangs.schedule(gangs)
        self._lease.admit([job.trial.label for job in gangs if job.is_whole])
        if ended:
            self._queue.restart_clock()
            self._last_event = time.monotonic()
        else:
            self._wait()
        return ended

    def _release(self, job: TrialJob, katibs: Json | None) -> bool:
        """Let the job go if it is over."""
        lost, trial = False, job.trial
        if pod := job.stuck_pod:
            lost = pod["metadata"]["uid"] not in self._lost
            self._lost.add(pod["metadata"]["uid"])
        if job.in_katib:
            never_ran = trial.cause in (Cause.CANNOT_START, Cause.QUEUE_TIMEOUT)
            over = never_ran or trial.state == "cancelled" or self._is_collected(job, katibs)
        else:
            over = bool(job.last) or lost or trial.finished
        if lost or (over and not job.in_katib):
            self._cluster.delete(job.controller.KIND, job.name)  # Katib makes a Trial's job anew
        elif trial.state == "cancelled":
            self._gangs.let_start(job)  # its pods exit at once, which ends its Trial
        if over:
            del self._jobs[job.name]
        return over

    def _is_collected(self, job: TrialJob, katibs: Json | None) -> bool:
        """Katib's own algorithm should hear a result first, but its database may be away."""
        if not (job.last and katibs and self._run.spec.tune.katib_algorithm):
            return bool(job.last)
        return bool(ending(katibs)) or job.seconds_since_end > _SECONDS_TO_COLLECT

    def _wait(self) -> None:
        """Show what is waited for, and fail the trials that have waited too long."""
        if not self._jobs:
            self.experiment.wait("Katib has proposed no trial")
        if not (waiting := [job for job in self._jobs.values() if not job.trial.finished]):
            return
        makers = {job: job.name + job.controller.CHILD_SUFFIX for job in waiting}
        pods = {makers[job]: job.waiting_pod for job in waiting}
        timed_out = self._queue.timed_out(pods, waiting[0].reason_to_wait())
        for job in waiting:
            error = self._queue.dead_end(makers[job], job.waiting_pod)
            if timed_out:
                job.fail(Failure(Cause.QUEUE_TIMEOUT, timed_out))
            elif error and not self._is_proven(job):
                job.fail(Failure(Cause.CANNOT_START, error))

    def _is_proven(self, job: TrialJob) -> bool:
        """Once a trial has succeeded, a failing pull or webhook is waited out like a queue."""
        others = self._run.trials.search() if job.trial.kind == TrialKind.SEARCH else []
        return any(other.state == "succeeded" for other in others)

    @cached_property
    def experiment(self) -> Experiment:
        return Experiment(self._run, self._manifests, self._cluster, self._queue)

    @cached_property
    def _manifests(self) -> Manifests:
        run, identity, owner = self._run, Identity(self._run.spec.kubeflow.service_account), None
        for pod in self._own_pod():
            # The namespace has admitted this user, and a store on a volume has its files.
            identity = Identity(pod["spec"].get("serviceAccountName"), os.getuid(), os.getgid())
            # The run's Workflow, if it has one: the pod may be deleted and the task retried.
            itself = {"apiVersion": "v1", "kind": "Pod", **pod}
            owner = reference_to(pod["metadata"].get("ownerReferences", [itself])[0])
        train = run.spec.train.model_copy(update={"image": run.image})  # if Apptainer has begun it
        spec = run.spec.model_copy(update={"train": train})
        of_run = spec, run.uri, self._id, run.objective, data_bytes(run)
        controller = controller_for(run.spec, self._cluster)
        return Manifests(*of_run, identity, owner, controller, run.resumes)

    def _own_pod(self) -> list[Json]:
        name = os.environ.get(POD_VARIABLE)
        return self._cluster.find(PODS, fieldSelector=f"metadata.name={name}") if name else []
