"""What each step's job asks for.

A job has a task for each trial that runs at once, so Slurm spreads them over as many nodes as it
takes, and gives each its own cores and GPUs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stepwell.spec import Resources, Spec
from stepwell.spec.steps import stage_step
from stepwell.storage.trial import Trial


@dataclass(frozen=True)
class Request:
    step: str
    each: Resources  # of one trial, on each of its nodes
    trials: int  # at once. None run in preprocess, or in a stage for which none are left
    partition: str | None
    time: str | None
    directives: Sequence[str]

    @property
    def per_task(self) -> int:
        return min(trials_per_task(self.each), self.trials or 1)

    @property
    def tasks(self) -> int:
        return math.ceil((self.trials or 1) / self.per_task) * self.each.nodes

    @property
    def cpus(self) -> int:
        """Of a task."""
        return self.each.cores * self.per_task


def trains(step: str) -> bool:
    return step == "train" or step.startswith("tune-")


def trials_per_task(each: Resources) -> int:
    """Trials that share a GPU share its task."""
    return each.per_gpu if each.nodes == 1 else 1


def resources_in(spec: Spec, step: str) -> Resources:
    """A GPU is asked for or left alone: one that a node happens to show is someone else's."""
    asked, other = spec.train.resources, spec.slurm.other_steps
    if trains(step):
        implied = asked.processes if spec.slurm.gpu_type else 0
        return asked.model_copy(update={"gpu": implied if asked.gpu is None else asked.gpu})
    if step == "evaluate" and (own := spec.evaluate.resources):
        return own.model_copy(update={"gpu": own.whole_gpus, "nodes": 1})
    return Resources(cpu=other.cpu or asked.cpu, memory=other.memory or asked.memory, gpu=0)


def plan(spec: Spec, steps: Sequence[str], settled: Sequence[Trial] = ()) -> list[Request]:
    """`settled` are the trials that have ended for good."""
    sizes = {"train": 1, **dict(_stage_sizes(spec, settled, steps))}
    most = spec.tune.parallel_on_cluster
    return [_request(spec, step, min(sizes.get(step, 0), most)) for step in steps]


def _stage_sizes(
    spec: Spec, settled: Sequence[Trial], steps: Sequence[str]
) -> Iterator[tuple[str, int]]:
    """At most. A stage that draws again leaves fewer to the later ones."""
    left = spec.trials - len(settled)
    for stage, size in enumerate([*spec.tune.ramp, left], start=1):
        if stage_step(stage) in steps:
            yield stage_step(stage), max(min(size, left), 0)
            left -= max(size - sum(trial.record.stage == stage for trial in settled), 0)


def _request(spec: Spec, step: str, trials: int) -> Request:
    slurm, other = spec.slurm, spec.slurm.other_steps
    each = resources_in(spec, step if trials or not trains(step) else "register")
    if trials or each.gpu:
        return Request(step, each, trials, slurm.partition, slurm.time, slurm.directives)
    directives = slurm.directives if other.directives is None else other.directives
    partition, time = other.partition or slurm.partition, other.time or slurm.time
    return Request(step, each, 0, partition, time, directives)
