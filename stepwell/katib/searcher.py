"""The searcher on a cluster. It keeps no state of its own, so a retried task carries on."""

import os
import time
from collections.abc import Iterator
from functools import cached_property

from stepwell.errors import StepwellError
from stepwell.katib import diagnosis
from stepwell.katib.axes import Axes
from stepwell.katib.cleanup import is_wound_up, wind_up
from stepwell.katib.cluster import EXPERIMENTS, JOBS, PODS, SUGGESTIONS, TRIALS, Cluster
from stepwell.katib.diagnosis import Death
from stepwell.katib.manifests import Workload, baseline_name, run_selector
from stepwell.katib.objects import Json, all_ended, by_job, condition, ending, name_of, reference_to
from stepwell.katib.queue import Queue
from stepwell.progress import Watcher
from stepwell.records.base import now
from stepwell.records.run import Run
from stepwell.records.trial import Trial

POD_VARIABLE = "KFP_POD_NAME"
_LONGEST_PAUSE = 10
_BASELINE_TRIES = 3
_DELETED = {"reason": "Deleted"}  # in the place of a last condition


class KatibSearcher:
    def __init__(self, run: Run, cluster: Cluster, watcher: Watcher) -> None:
        assert run.record.job is not None
        self._run, self._job, self._cluster, self._watcher = run, run.record.job, cluster, watcher
        self._queue = Queue(run, cluster, watcher)
        self._reported: set[int | None] = set()

    def train(self, baseline: Trial) -> Trial:
        """An eviction is no verdict on the code, so the baseline then runs again."""
        name = baseline_name(self._job)
        for _ in range(_BASELINE_TRIES):
            self._cluster.create(JOBS, self._workload.baseline())
            baseline, death = self._await_baseline(baseline, name)
            if death is None:
                return baseline
            self._cluster.delete(JOBS, name)
            if death.cause != "evicted":
                return _record(baseline, death, "failed")
            baseline = _record(baseline, death, "interrupted")
        raise StepwellError(
            f"The baseline was evicted {_BASELINE_TRIES} times: {death and death.error}."
        )

    def _await_baseline(self, baseline: Trial, name: str) -> tuple[Trial, Death | None]:
        polls, death = _polls(), None
        while not (death or baseline.finished):
            next(polls)
            job = self._cluster.get(JOBS, name)
            pod = self._pods().get(name) if job else None
            # Read last: if the Job had ended, the record is all that there will be.
            if (baseline := baseline.reread()).finished:
                break
            if ended := ending(job) if job else _DELETED:
                death = diagnosis.death(ended, pod, _began(baseline))
            else:
                death = self._queue.look({name: pod}).get(name)
        return baseline, death

    def advance(self, stage: int, wanted: int) -> list[Trial]:
        self._grow(wanted)
        for _ in _polls():
            self._experiment()
            proposed = self._cluster.find(TRIALS, labelSelector=run_selector(self._job))
            trials = self._look_after(proposed, stage)
            ended = [t for t in trials if t.finished and t.record.number not in self._reported]
            complete = len(trials) >= wanted and all(trial.finished for trial in trials)
            # The sampler learns of a result only once Katib has collected it. But Katib would wait
            # for ever for a trial that cannot start.
            stuck = any(trial.cause in ("cannot-start", "queue-timeout") for trial in ended)
            if all_ended(proposed, wanted) if complete and not stuck else ended:
                break
        for trial in ended:
            self._reported.add(trial.record.number)
            if trial.record.stage == stage:
                self._watcher.trial_ended(self._run, trial)
        return trials

    def cancel(self) -> None:
        wind_up(self._cluster, self._job, self._run.spec.kubeflow)
        for trial in self._run.trials():
            if not trial.finished:
                trial = trial if trial.attempt else trial.begin_attempt()
                self._watcher.trial_ended(self._run, trial.update(state="cancelled", ended=now()))

    def _grow(self, wanted: int) -> None:
        workload = self._workload
        if not self._cluster.get(EXPERIMENTS, workload.name) and not self._run.trials():
            self._cluster.create(EXPERIMENTS, workload.experiment(wanted))
        experiment = self._experiment()
        # Katib accepts an edit only if it leaves room for another trial.
        reached = max(
            experiment["spec"]["maxTrialCount"], experiment.get("status", {}).get("trials", 0)
        )
        if wanted > reached:
            if is_wound_up(experiment, self._job):
                raise self._lost("has been wound up")
            self._cluster.patch(EXPERIMENTS, workload.name, {"spec": workload.counts(wanted)})

    def _experiment(self) -> Json:
        name = self._workload.name
        experiment = self._cluster.get(EXPERIMENTS, name)
        if experiment is None or experiment["metadata"].get("deletionTimestamp"):
            raise self._lost("has been deleted")
        if failed := condition(experiment, "Failed"):
            detail = condition(self._cluster.get(SUGGESTIONS, name), "Failed") or failed
            raise self._lost(f"has failed ({detail.get('message')})")
        return experiment

    def _lost(self, how: str) -> StepwellError:
        return StepwellError(f"Katib's Experiment {self._workload.name} {how}. Start a new run.")

    def _look_after(self, proposed: list[Json], stage: int) -> list[Trial]:
        """Write the record of each trial that has died, or never will start. Returns all."""
        pods = self._pods()
        recorded = {trial.record.job: trial for trial in self._run.trials()}
        by_name = {name_of(each): each for each in proposed}
        endings = {name: ending(each) for name, each in by_name.items()}
        done = {job for job, trial in recorded.items() if trial.finished}
        unlisted = filter(None, recorded.keys() - by_name.keys() - pods.keys() - done)
        endings |= {job: _DELETED for job in unlisted if self._is_gone(job)}
        deaths = {
            name: diagnosis.death(ended, pods.get(name), _began(recorded.get(name)))
            for name, ended in endings.items()
            if ended and name not in done
        }
        active = {name: pods.get(name) for name, ended in endings.items() if not ended}
        unfinished = {name: pod for name, pod in active.items() if name not in done}
        proven = any(trial.state == "succeeded" for trial in recorded.values())
        deaths |= self._queue.look(unfinished, active or {self._workload.name: None}, proven)
        for name, death in deaths.items():
            _record(recorded.get(name) or self._claim(by_name[name], stage), death, "failed")
        return self._run.trials() if deaths else list(recorded.values())

    def _is_gone(self, name: str) -> bool:
        """Someone deleted the Trial, rather than Katib having made it since they were listed."""
        return not self._cluster.find(TRIALS, fieldSelector=f"metadata.name={name}")

    def _claim(self, proposed: Json, stage: int) -> Trial:
        axes = Axes(self._run.spec)
        values = {each["name"]: each["value"] for each in proposed["spec"]["parameterAssignments"]}
        params = axes.decode([values[label] for label in axes.labels])
        return self._run.claim_trial(name_of(proposed), stage, params)

    def _pods(self) -> dict[str, Json]:
        return by_job(self._cluster.find(PODS, labelSelector=run_selector(self._job)))

    @cached_property
    def _workload(self) -> Workload:
        run, pod = self._run, self._own_pod()
        splits = (run.manifest.splits["train"], run.manifest.splits["validation"])
        return Workload(
            spec=run.spec,
            run=run.uri,
            job=self._job,
            objective=run.objective,
            data_bytes=sum(shard.bytes for split in splits for shard in split.shards),
            service_account=pod["spec"].get("serviceAccountName")
            if pod
            else run.spec.kubeflow.service_account,
            owner=_owner(pod) if pod else None,
        )

    def _own_pod(self) -> Json | None:
        name = os.environ.get(POD_VARIABLE)
        found = self._cluster.find(PODS, fieldSelector=f"metadata.name={name}") if name else []
        return found[0] if found else None


def _owner(pod: Json) -> Json:
    """The run's Workflow, if it has one: the pod itself may be deleted and the task retried."""
    itself = {"apiVersion": "v1", "kind": "Pod", **pod}
    return reference_to(next(iter(pod["metadata"].get("ownerReferences", [])), itself))


def _began(trial: Trial | None) -> bool:
    """Whether a harness has an attempt at it that is not yet accounted for."""
    return bool(trial and trial.attempt and not trial.attempt.cause)


def _record(trial: Trial, death: Death, state: str) -> Trial:
    """In the place of a harness that left no verdict."""
    if not _began(trial):
        trial = trial.begin_attempt()
    if death.log or trial.store.size(trial.log_key) is None:
        trial.store.write(trial.log_key, (death.log or f"{death.error}\n").encode())
    return trial.update(state=state, ended=now(), cause=death.cause, error=death.error)


def _polls() -> Iterator[None]:
    """Often at first, and less so the longer nothing happens. The queue holds the deadlines."""
    began = time.monotonic()
    while True:
        yield
        time.sleep(min(0.5 + (time.monotonic() - began) / 30, _LONGEST_PAUSE))
