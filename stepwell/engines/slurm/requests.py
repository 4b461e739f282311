"""What each step's jobs ask for.

A packed job has a task for each trial that runs at once, so Slurm spreads them over as many nodes
as it takes, and gives each its own cores and GPUs. An array has a small job for each instead, and
is followed by a job without a GPU that runs the gate.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stepwell.spec import Resources, Spec, in_seconds
from stepwell.spec.steps import stage_step
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


@dataclass(frozen=True)
class Request:
    step: str
    each: Resources  # of one trial, on each of its nodes
    trials: int  # at once. None run in preprocess, in a gate's job, or where none are left
    partition: str | None
    time: str | None
    directives: Sequence[str]
    is_array: bool = False

    @property
    def per_task(self) -> int:
        return min(trials_per_task(self.each), self.trials or 1)

    @property
    def groups(self) -> int:
        """Of tasks that belong together: those of one trial, or the one that has a shared GPU."""
        return math.ceil((self.trials or 1) / self.per_task)

    @property
    def tasks(self) -> int:
        """Of one job."""
        return (1 if self.is_array else self.groups) * self.each.nodes

    @property
    def cpus(self) -> int:
        """Of a task."""
        return self.each.cores * self.per_task

    @property
    def name(self) -> str:
        return array_name(self.step) if self.is_array else self.step


def array_name(step: str) -> str:
    return f"{step}.array"


def trains(step: str) -> bool:
    return step == "train" or step.startswith("tune-")


def trials_per_task(each: Resources) -> int:
    """Trials that share a GPU share its task."""
    return each.per_gpu if each.nodes == 1 else 1


def has_long_trials(spec: Spec, baseline: Trial | None) -> bool:
    if isinstance(spec.slurm.array, bool):
        return spec.slurm.array
    seconds = baseline.seconds if baseline and baseline.state == "succeeded" else None
    return (seconds or 0) >= in_seconds(spec.slurm.array)


def plan(
    spec: Spec, steps: Sequence[str], settled: Sequence[Trial] = (), baseline: Trial | None = None
) -> list[Request]:
    """`settled` are the trials that have ended for good."""
    sizes = {"train": 1, **dict(_stage_sizes(spec, settled, steps))}
    most = spec.tune.parallel_on_cluster
    packed = [request_for(spec, step, min(sizes.get(step, 0), most)) for step in steps]
    if has_long_trials(spec, baseline):
        return [each for request in packed for each in as_array(spec, request)]
    return packed


def plan_rest(run: Run, first: str) -> list[Request]:
    """Of a run that is under way, from this step on."""
    steps, trials = run.record.steps, run.trials.search()
    settled = [trial for trial in trials if trial.finished]
    return plan(run.spec, steps[steps.index(first) :], settled, run.trials.baseline())


def as_array(spec: Spec, request: Request) -> list[Request]:
    """With its gate's job. One that is small already stays as it is."""
    if request.is_array or request.groups == 1:
        return [request]
    return [replace(request, is_array=True), request_for(spec, request.step, 0)]


def outline(requests: Sequence[Request]) -> str:
    """All in which two plans for the same steps may differ."""
    return ",".join(f"{each.name}:{each.trials}" for each in requests if each.trials)


def request_for(spec: Spec, step: str, trials: int) -> Request:
    slurm, other = spec.slurm, spec.slurm.other_steps
    each = _resources_in(spec, step if trials or not trains(step) else "register")
    if trials or each.gpu:
        return Request(step, each, trials, slurm.partition, slurm.time, slurm.directives)
    directives = slurm.directives if other.directives is None else other.directives
    partition, time = other.partition or slurm.partition, other.time or slurm.time
    return Request(step, each, 0, partition, time, directives)


def time_key(spec: Spec, step: str) -> str:
    """The key of the spec that gives this step's job more time."""
    is_other = not (trains(step) or _resources_in(spec, step).gpu)
    return "slurm.other_steps.time" if is_other else "slurm.time"


def memory_key(spec: Spec, step: str) -> str:
    if step == "evaluate" and spec.evaluate.resources:
        return "evaluate.resources.memory"
    return "train.resources.memory" if trains(step) else "slurm.other_steps.memory"


def _resources_in(spec: Spec, step: str) -> Resources:
    """A GPU is asked for or left alone: one that a node happens to show is someone else's."""
    asked, other = spec.train.resources, spec.slurm.other_steps
    if trains(step):
        implied = asked.processes if spec.slurm.gpu_type else 0
        return asked.model_copy(update={"gpu": implied if asked.gpu is None else asked.gpu})
    if step == "evaluate" and (own := spec.evaluate.resources):
        return own.model_copy(update={"gpu": own.whole_gpus, "nodes": 1})
    return Resources(cpu=other.cpu or asked.cpu, memory=other.memory or asked.memory, gpu=0)


def _stage_sizes(
    spec: Spec, settled: Sequence[Trial], steps: Sequence[str]
) -> Iterator[tuple[str, int]]:
    """At most. A stage that draws again leaves fewer to the later ones."""
    left = spec.trials - len(settled)
    reached = max((trial.record.stage for trial in settled), default=0)
    for stage, size in enumerate(spec.tune.ramp, start=1):
        if stage_step(stage) in steps:
            lacking = max(size - sum(trial.record.stage == stage for trial in settled), 0)
            # After a resume, its job also takes the later stages' trials that run again.
            wanted = size if stage < reached else max(lacking, 1)
            yield stage_step(stage), max(min(wanted, left), 0)
            left -= lacking
    yield stage_step(spec.tune.stages), max(left, 0)
