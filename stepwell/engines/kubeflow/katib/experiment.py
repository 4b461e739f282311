"""A run's Experiment in Katib. It has room for exactly the Trials that were asked for."""

import time

from stepwell.engines.kubeflow.katib import cluster as kinds
from stepwell.engines.kubeflow.katib import objects
from stepwell.engines.kubeflow.katib.assignments import read_assignments, write_assignments
from stepwell.engines.kubeflow.katib.cleanup import is_cleaned_up, owner_until_cleanup
from stepwell.engines.kubeflow.katib.cluster import Cluster
from stepwell.engines.kubeflow.katib.manifests import EXPERIMENT_LABEL, Manifests
from stepwell.engines.kubeflow.katib.objects import Json, condition, name_of
from stepwell.engines.kubeflow.katib.queue import Queue
from stepwell.errors import StepwellError
from stepwell.storage.advice import command_for
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


class Experiment:
    def __init__(self, run: Run, manifests: Manifests, cluster: Cluster, queue: Queue) -> None:
        self._run, self._manifests, self._cluster, self._queue = run, manifests, cluster, queue
        self.name, self.assignments = manifests.name, read_assignments(run)
        self._created = bool(self.assignments)

    def trials(self) -> dict[str, Json]:
        """By name. It raises if the Experiment has failed or was deleted."""
        found = self._cluster.find(kinds.TRIALS, labelSelector=f"{EXPERIMENT_LABEL}={self.name}")
        if self._created:
            self._read()
        return {name_of(each): each for each in found}

    def start(self, trial: Trial, again: bool) -> str | None:
        """The name of its Trial, which is a new one if it has to start `again`.

        None if Katib proposes the points, and has no Trial for it any more.
        """
        earlier = [name for name, label in self.assignments.items() if label == trial.label]
        if self._run.spec.tune.katib_algorithm:
            return earlier[0] if earlier and not again else None
        restarts = len(earlier) if again else len(earlier[1:])
        name = f"{self.name}-{trial.label}" + (f"-r{restarts}" if restarts else "")
        if name not in self.assignments or name not in self.trials():
            count = len({*self.assignments, name})
            experiment = self.grow(count)
            self.assign(name, trial.label)
            while not self._has_seen(count):
                self.wait("Katib has not read the Experiment's new size")
                time.sleep(0.1)
            manifest = self._manifests.trial(name, trial.label, trial.record.params, experiment)
            self._cluster.create(kinds.TRIALS, manifest)
        return name

    def assign(self, name: str, label: str) -> None:
        self.assignments[name] = label
        write_assignments(self._run, self.assignments)

    def grow(self, count: int) -> Json:
        """Make room for this many Trials in all. They may all run: the executor limits that."""
        if not self._created:
            self._create(count)
        found = self._read()
        # Katib refuses an edit that leaves no room for another Trial.
        if count > max(found["spec"]["maxTrialCount"], found.get("status", {}).get("trials", 0)):
            if is_cleaned_up(found):
                raise self._lost("has been cleaned up")
            counts = {"maxTrialCount": count, "parallelTrialCount": count}
            self._cluster.patch(kinds.EXPERIMENTS, self.name, {"spec": counts})
        return found

    def wait(self, reason: str) -> None:
        """Show that nothing runs because of Katib. It raises once that has lasted too long."""
        said = [each.get("message") for each in objects.conditions(self._suggestion())]
        last = said[-1] if said else "it has no Suggestion"
        self._queue.wait_for_katib({self.name: None}, f"{reason} ({last})")

    def _suggestion(self) -> Json:
        return self._cluster.get(kinds.SUGGESTIONS, self.name) or {}

    def _create(self, count: int) -> None:
        cluster, manifests, paused = self._cluster, self._manifests, None
        if not manifests.spec.tune.katib_algorithm:
            paused = manifests.paused_deployment(owner_until_cleanup(cluster, manifests))
            cluster.create(kinds.DEPLOYMENTS, paused)
        cluster.create(kinds.EXPERIMENTS, manifests.experiment(count))
        if paused:
            cluster.set_owner(
                kinds.DEPLOYMENTS, name_of(paused), objects.reference_to(self._read())
            )
        self._created = True

    def _has_seen(self, count: int) -> bool:
        """Until its controller has read the new counts, it would delete a new Trial.

        It then requests that many points, and one more for each Trial that had no metrics.
        """
        requests: int = self._suggestion().get("spec", {}).get("requests", 0)
        more = sum(bool(condition(t, "MetricsUnavailable")) for t in self.trials().values())
        return requests >= count + more

    def _read(self) -> Json:
        found = self._cluster.get(kinds.EXPERIMENTS, self.name)
        if found is None or found["metadata"].get("deletionTimestamp"):
            raise self._lost("has been deleted")
        if failed := condition(found, "Failed"):
            detail = condition(self._suggestion(), "Failed") or failed
            raise self._lost(f"has failed ({detail.get('message')})")
        return found

    def _lost(self, how: str) -> StepwellError:
        resume = command_for(self._run.store, "resume", self._run.id)
        return StepwellError(
            f"Katib's Experiment {self.name} {how}. stepwell rerun starts again with other "
            f"settings. To go on in a new Experiment, fill in the form's field resume, or: {resume}"
        )
