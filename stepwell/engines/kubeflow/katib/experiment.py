"""A job's Experiment, which grows stage by stage."""

from stepwell.engines.kubeflow.katib.cleanup import is_wound_up
from stepwell.engines.kubeflow.katib.cluster import EXPERIMENTS, SUGGESTIONS, TRIALS, Cluster
from stepwell.engines.kubeflow.katib.manifests import Workload, run_selector
from stepwell.engines.kubeflow.katib.objects import Json, condition, name_of
from stepwell.errors import StepwellError
from stepwell.storage.trial import Trial


class Experiment:
    def __init__(self, workload: Workload, cluster: Cluster) -> None:
        self._workload, self._cluster, self.name = workload, cluster, workload.name
        self._seen = False

    def proposed(self, trial: Trial) -> bool:
        """Rather than a search before the run was resumed."""
        return (trial.record.job or "").startswith(f"{self.name}-")

    def trials(self) -> dict[str, Json]:
        found = self._cluster.find(TRIALS, labelSelector=run_selector(self._workload.job))
        return {name_of(each): each for each in found}

    def has_lost(self, name: str) -> bool:
        """Someone deleted the Trial, rather than Katib having made it since they were listed."""
        return not self._cluster.find(TRIALS, fieldSelector=f"metadata.name={name}")

    def grow(self, wanted: int, trials: list[Trial], room: int) -> bool:
        """Ask for as many as the run lacks of `wanted`. Returns whether there is an Experiment."""
        own = sum(map(self.proposed, trials))
        most = wanted - len(trials) + own
        parallel = min(room, most)
        if not (self._seen or own):
            if parallel < 1:
                return False
            if not self._cluster.get(EXPERIMENTS, self.name):
                self._cluster.create(EXPERIMENTS, self._workload.experiment(most, parallel))
        found, self._seen = self._read(), True
        # Neither falls: with less parallelism, Katib would delete trials.
        counts = {"maxTrialCount": most, "parallelTrialCount": parallel}
        counts = {key: max(count, found["spec"][key]) for key, count in counts.items()}
        changed = not counts.items() <= found["spec"].items()
        # Katib accepts an edit only if it leaves room for another trial.
        if changed and most > found.get("status", {}).get("trials", 0):
            if is_wound_up(found, self._workload.job):
                raise self._lost("has been wound up")
            self._patch(counts)
        return True

    def _patch(self, counts: dict[str, int]) -> None:
        try:
            self._cluster.patch(EXPERIMENTS, self.name, {"spec": counts})
        except StepwellError:
            # It may have made its last trial in the meantime.
            if counts["maxTrialCount"] > self._read().get("status", {}).get("trials", 0):
                raise

    def _read(self) -> Json:
        found = self._cluster.get(EXPERIMENTS, self.name)
        if found is None or found["metadata"].get("deletionTimestamp"):
            raise self._lost("has been deleted")
        if failed := condition(found, "Failed"):
            detail = condition(self._cluster.get(SUGGESTIONS, self.name), "Failed") or failed
            raise self._lost(f"has failed ({detail.get('message')})")
        return found

    def _lost(self, how: str) -> StepwellError:
        return StepwellError(
            f"Katib's Experiment {self.name} {how}. stepwell resume goes on in a new one."
        )
