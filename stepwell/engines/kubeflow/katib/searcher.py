"""The searcher on a cluster. All that it knows can be read again, so a retried task carries on."""

import math
import os
import time
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from stepwell.engines.kubeflow.katib import diagnosis, verdicts
from stepwell.engines.kubeflow.katib.axes import Axes
from stepwell.engines.kubeflow.katib.claims import claim
from stepwell.engines.kubeflow.katib.cleanup import wind_up
from stepwell.engines.kubeflow.katib.cluster import PODS, Cluster
from stepwell.engines.kubeflow.katib.controllers import controller_for
from stepwell.engines.kubeflow.katib.direct import DELETED, DirectJobs, data_bytes
from stepwell.engines.kubeflow.katib.experiment import Experiment
from stepwell.engines.kubeflow.katib.manifests import Workload, run_selector
from stepwell.engines.kubeflow.katib.objects import Json, ending, reference_to, with_digest
from stepwell.engines.kubeflow.katib.queue import Queue
from stepwell.engines.kubeflow.katib.verdicts import Death
from stepwell.errors import Cause
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.workflow.callback import Callback

POD_VARIABLE = "KFP_POD_NAME"
_LONGEST_PAUSE = 10


class _Sight(NamedTuple):
    """A job without a verdict. Read in this order, so that after an ending the record is final."""

    ending: Json | None
    pod: Json | None
    trial: Trial | None  # None until a proposal has been claimed


class KatibSearcher:
    def __init__(self, run: Run, cluster: Cluster, callback: Callback) -> None:
        assert run.record.job is not None
        self._run, self._job, self._cluster, self._callback = run, run.record.job, cluster, callback
        self._queue = Queue(run, cluster, callback)
        self._reported: set[int | None] = set()
        self._left: set[str] = set()  # Katib's Trials that ended, and whose trial goes on
        self._lost: set[str] = set()  # pods

    def train(self, trial: Trial) -> Trial:
        name = self._direct.name_of(trial)
        for _ in _polls():
            if not self._direct.adopt(trial):
                self._direct.start(trial)
            ended, pod = self._direct.endings()[name], self._pods().get(name)
            if not (trial := trial.reread()).finished:
                self._judge({name: _Sight(ended, pod, trial)})
                trial = trial.reread()
            if trial.finished:
                break
        if name in self._direct.started:
            self._direct.remove(name)
        return trial

    def advance(self, stage: int, wanted: int, seconds: float = math.inf) -> list[Trial]:
        trials = self._run.trials.search()
        for _ in _polls(seconds):
            room = self._take_up(trials)
            searching = self._experiment.grow(wanted, trials, room)
            proposed = self._experiment.trials() if searching else {}
            trials = self._look_after(proposed, stage)
            ended = [t for t in trials if t.finished and t.record.number not in self._reported]
            complete = len(trials) >= wanted and all(trial.finished for trial in trials)
            if _is_at_rest(proposed, trials) if complete else ended:
                break
        for trial in ended:
            self._reported.add(trial.record.number)
            if trial.record.stage == stage:
                self._callback.on_trial(self._run, trial)
        return trials

    def parallel(self) -> int:
        return self._workload.parallel

    def cancel(self) -> None:
        wind_up(self._cluster, self._job, self._run.spec.kubeflow)
        self._direct.started.clear()
        for trial in self._run.trials.search():
            if not trial.finished:
                self._callback.on_trial(self._run, trial.cancel())

    def _take_up(self, trials: list[Trial]) -> int:
        """Start the trials that Katib has left. Returns the room that remains for its own."""
        unfinished = [trial for trial in trials if not trial.finished]
        left = [
            trial
            for trial in unfinished
            if trial.record.job in self._left or not self._experiment.proposed(trial)
        ]
        waiting = [trial for trial in left if not self._direct.adopt(trial)]
        room = self.parallel() - len(unfinished) + len(waiting)
        for place, trial in enumerate(waiting):
            if trial.is_asked_to_cancel():
                trial.cancel()
            elif place < room:
                self._direct.start(trial)
        return self.parallel() - len(left)

    def _look_after(self, proposed: dict[str, Json], stage: int) -> list[Trial]:
        """Write the record of each trial that has died, or never will start. Returns all."""
        endings = self._direct.endings() | {name: ending(each) for name, each in proposed.items()}
        pods, trials = self._pods(), self._run.trials.search()
        recorded = {trial.record.job: trial for trial in trials}
        recorded |= {self._direct.name_of(trial): trial for trial in trials}
        for name in [name for name in self._direct.started if recorded[name].finished]:
            self._direct.remove(name)
        self._fail_the_deleted(trials, proposed.keys() | pods.keys())
        sights = {
            name: _Sight(ended, pods.get(name), trial)
            for name, ended in endings.items()
            if not (trial := recorded.get(name)) or not trial.finished
            if name not in self._left
            if trial or len(trials) < self._run.spec.trials
        }
        uncollected = {name: pods.get(name) for name in proposed if not endings[name]}
        proven = any(trial.state == "succeeded" for trial in trials)
        unclaimed = self._judge(sights, uncollected or {self._experiment.name: None}, proven)
        for name, (death, final) in unclaimed.items():
            if trial := self._claim(name, proposed[name], stage):
                self._record(name, trial, death, final)
        changed = unclaimed or any(sight.ending for sight in sights.values())
        return self._run.trials.search() if changed else trials

    def _fail_the_deleted(self, trials: list[Trial], present: set[str]) -> None:
        for trial in trials:
            name = trial.record.job or ""
            missing = (
                self._experiment.proposed(trial) and not trial.finished and name not in present
            )
            if missing and name not in self._left and self._experiment.has_lost(name):
                verdicts.fail(self._run, trial, Death(Cause.EVICTED, "its Trial was deleted"))

    def _judge(
        self,
        sights: dict[str, _Sight],
        others: dict[str, Json | None] | None = None,
        proven: bool = False,
    ) -> dict[str, tuple[Death, bool]]:
        """Returns the deaths of those that have no trial yet, and whether each is final."""
        waiting = {name: sight.pod for name, sight in sights.items() if not sight.ending}
        given_up = self._queue.look(waiting, others, proven) if waiting or others else {}
        unclaimed = {}
        for name, (ended, pod, trial) in sights.items():
            began = verdicts.has_begun(self._run, trial)
            death = given_up.get(name)
            if ended or (diagnosis.is_crashing(pod) and not began):
                death = diagnosis.death(ended or {}, None if ended == DELETED else pod, began)
            if trial and not diagnosis.is_training(pod) and trial.is_asked_to_cancel():
                trial.cancel()
            elif death and trial:
                self._record(name, trial, death, final=not ended)
            elif death:
                unclaimed[name] = death, not ended
            elif pod and diagnosis.is_lost(pod):
                self._replace(name, pod)
        return unclaimed

    def _record(self, name: str, trial: Trial, death: Death, final: bool) -> None:
        """Unless the death is `final`, an evicted trial is left to be started again."""
        before = self._direct.started.get(name)
        if before is None and not final:
            self._left.add(name)
            if self._direct.adopt(trial):  # an earlier try of this task has seen to it
                return
        # A harness that had time to end has written this down itself.
        known = trial.state == "interrupted" and not (before and before.attempts == trial.attempts)
        if final:
            verdicts.fail(self._run, trial, death)
        elif known and death.cause == Cause.EVICTED:
            verdicts.fail_if_spent(self._run, trial, death.error)
        else:
            verdicts.account_for(self._run, trial, death)
        if before:
            self._direct.remove(name)

    def _replace(self, name: str, pod: Json) -> None:
        """Whoever made the job, Katib or this task, makes it anew."""
        if pod["metadata"]["uid"] not in self._lost:
            self._lost.add(pod["metadata"]["uid"])
            if name in self._direct.started:
                self._direct.remove(name)
            else:
                self._cluster.delete(self._workload.controller.KIND, name)

    def _claim(self, name: str, proposed: Json, stage: int) -> Trial | None:
        values = {each["name"]: each["value"] for each in proposed["spec"]["parameterAssignments"]}
        return claim(self._run, name, stage, [values[key] for key in Axes(self._run.spec).labels])

    def _pods(self) -> dict[str, Json]:
        return diagnosis.by_job(self._cluster.find(PODS, labelSelector=run_selector(self._job)))

    @cached_property
    def _experiment(self) -> Experiment:
        return Experiment(self._workload, self._cluster)

    @cached_property
    def _direct(self) -> DirectJobs:
        return DirectJobs(self._run, self._workload, self._cluster)

    @cached_property
    def _workload(self) -> Workload:
        run, pod = self._run, self._own_pod()
        return Workload(
            spec=run.spec,
            run=run.uri,
            job=self._job,
            objective=run.objective,
            data_bytes=data_bytes(run),
            service_account=pod["spec"].get("serviceAccountName")
            if pod
            else run.spec.kubeflow.service_account,
            owner=_owner(pod) if pod else None,
            controller=controller_for(run.spec, self._cluster),
            resumes=run.resumes,
        )

    def image(self) -> str | None:
        spec = self._run.spec
        name = spec.kubeflow.image_for(spec.train.resources.gpu)
        trainings = self._cluster.find(PODS, labelSelector=run_selector(self._job))
        return with_digest(name, [*trainings, *filter(None, [self._own_pod()])])

    def _own_pod(self) -> Json | None:
        name = os.environ.get(POD_VARIABLE)
        found = self._cluster.find(PODS, fieldSelector=f"metadata.name={name}") if name else []
        return found[0] if found else None


def _is_at_rest(proposed: dict[str, Json], trials: list[Trial]) -> bool:
    """The sampler learns of a result only once Katib has collected it.

    But Katib would wait for ever for a pod that cannot start, or that nobody needs any more.
    """
    return all(
        ending(proposed[job])
        for trial in trials
        if (job := trial.record.job) in proposed
        if trial.state != "cancelled"
        and trial.cause not in (Cause.CANNOT_START, Cause.QUEUE_TIMEOUT)
    )


def _owner(pod: Json) -> Json:
    """The run's Workflow, if it has one: the pod itself may be deleted and the task retried."""
    itself = {"apiVersion": "v1", "kind": "Pod", **pod}
    return reference_to(next(iter(pod["metadata"].get("ownerReferences", [])), itself))


def _polls(seconds: float = math.inf) -> Iterator[None]:
    """Often at first, and less so the longer nothing happens. The queue holds the deadlines."""
    began = time.monotonic()
    yield
    while (spent := time.monotonic() - began) < seconds:
        time.sleep(0.3 + min(spent / 30, _LONGEST_PAUSE, seconds - spent))
        yield
