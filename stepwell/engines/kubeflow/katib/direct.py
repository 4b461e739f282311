"""The trainings that Katib does not start: the baseline, a scoring, and a trial that it has left.

It has left the trials from before a resume, and one whose job ended while restarts remained.
"""

from dataclasses import replace

from stepwell.engines.kubeflow.katib.cluster import JOBS, Cluster, Kind
from stepwell.engines.kubeflow.katib.manifests import Workload, anchor_name
from stepwell.engines.kubeflow.katib.objects import Json, ending, reference_to
from stepwell.errors import StepwellError
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

DELETED = {"reason": "Deleted"}  # in the place of a last condition


class DirectJobs:
    def __init__(self, run: Run, workload: Workload, cluster: Cluster) -> None:
        self._run, self._workload, self._cluster = run, workload, cluster
        self.started: dict[str, Trial] = {}  # by the job's name, each as it was at the time

    def name_of(self, trial: Trial) -> str:
        return self._workload.name_of(trial.label)

    def adopt(self, trial: Trial) -> bool:
        """Whether it has a job, which may be from an earlier try of this task."""
        name = self.name_of(trial)
        if name not in self.started and self._cluster.get(self._kind(trial), name):
            self.started[name] = trial
        return name in self.started

    def start(self, trial: Trial) -> None:
        workload = self._workload
        if trial.record.model:
            workload = replace(workload, data_bytes=data_bytes(self._run, trial))
        self._cluster.create(JOBS, workload.anchor())
        if (anchor := self._cluster.get(JOBS, anchor_name(workload.job))) is None:
            raise StepwellError(f"The trainings of {self._run.id} have been wound up.")
        resources = trial.resources(self._run.spec)
        manifest = workload.training(trial.label, resources, reference_to(anchor))
        self._cluster.create(self._kind(trial), manifest)
        self.started[self.name_of(trial)] = trial

    def endings(self) -> dict[str, Json | None]:
        jobs = {name: self._cluster.get(self._kind(t), name) for name, t in self.started.items()}
        return {name: ending(job) if job else DELETED for name, job in jobs.items()}

    def remove(self, name: str) -> None:
        self._cluster.delete(self._kind(self.started.pop(name)), name)

    def _kind(self, trial: Trial) -> Kind:
        return self._workload.controller_of(trial.resources(self._run.spec)).KIND


def data_bytes(run: Run, scoring: Trial | None = None) -> int:
    """What a pod copies, unless it reads in place."""
    if not run.spec.has_shards:
        files = run.preprocessed.files
        size = files.bytes if files else 0
    else:
        splits = (split for name, split in run.manifest.splits.items() if scoring or name != "test")
        size = sum(shard.bytes for split in splits for shard in split.shards)
    model = run.store.entries(scoring.record.model) if scoring and scoring.record.model else []
    return size + sum(entry.size for entry in model)
