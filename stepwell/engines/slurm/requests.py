"""What each step's jobs ask for.

A packed job has a task for each trial that runs at once, so Slurm spreads them over as many nodes
as it takes, and gives each its own cores and GPUs. An array has a small job for each instead, and
is followed by a job without a GPU that runs the gate.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stepwell.spec import Resources, Spec, in_seconds
from stepwell.spec.steps import overlapping, ramp_steps, stage_step, trains
from stepwell.storage.ranking import on_target
from stepwell.storage.records.step import Precedent
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


@dataclass(frozen=True)
class Request:
    step: str
    through: str  # the last step that it runs: the ramp's stages overlap, so they share a job
    each: Resources  # of one trial, on each of its nodes
    trials: int  # at once, or readers. None run in a gate's job, or where none are left
    partition: str | None
    time: str | None
    directives: Sequence[str]
    is_array: bool = False
    is_idle: bool = False  # another job does its work, and plans what follows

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

    def steps_of(self, run: Run) -> list[str]:
        steps = run.record.steps
        return steps[steps.index(self.step) : steps.index(self.through) + 1]

    @property
    def only_reads(self) -> bool:
        return self.is_array and self.step == "preprocess"

    @property
    def name(self) -> str:
        return array_name(self.step) if self.is_array else self.step


def array_name(step: str) -> str:
    return f"{step}.array"


def trials_per_task(each: Resources) -> int:
    """Trials that share a GPU share its task."""
    return each.per_gpu if each.nodes == 1 else 1


def has_long_trials(spec: Spec, usual: Precedent | None) -> bool:
    if isinstance(spec.slurm.array, bool):
        return spec.slurm.array
    return bool(usual and usual.seconds >= in_seconds(spec.slurm.array))


def plan(
    spec: Spec,
    steps: Sequence[str],
    settled: Sequence[Trial] = (),
    usual: Precedent | None = None,
    has_precedent: bool = False,
) -> list[Request]:
    """`settled` are the trainings that have ended for good, and `usual` tells how long one takes.

    A job for the ramp stays behind a baseline's job that also runs the ramp, and has no work then.
    """
    sizes, packed, left = _sizes(spec, settled, steps), list[Request](), list(steps)
    while left:
        own = overlapping(spec, steps, left[0], has_precedent)
        trials = min(sum(sizes.pop(step, 0) for step in own), spec.tune.parallel_on_cluster)
        is_taken = bool(packed) and packed[-1].through == own[-1]
        is_idle = is_taken or (own[0] == "train" and not trials)
        packed.append(replace(request_for(spec, own[0], own[-1], trials), is_idle=is_idle))
        left = left[1:] if own[0] == "train" else left[len(own) :]
    if has_long_trials(spec, usual):
        return [each for request in packed for each in as_array(spec, request)]
    return packed


def plan_rest(run: Run, first: str) -> list[Request]:
    """Of a run that is under way, from this step on."""
    spec, steps, trials = run.spec, run.record.steps, run.trials.all()
    if trials and on_target(run.trials.trainings(), spec, run.objective):
        spec = spec.model_copy(update={"tune": spec.tune.model_copy(update={"trials": 0})})
    settled = [trial for trial in trials if trial.finished]
    is_beside = run.has_precedent and not run.has_passed("train")
    return plan(spec, steps[steps.index(first) :], settled, run.trials.usual_training(), is_beside)


def as_array(spec: Spec, request: Request) -> list[Request]:
    """With its gate's job. One that is small already stays as it is."""
    if request.is_array or request.groups == 1:
        return [request]
    return [replace(request, is_array=True), request_for(spec, request.step, request.through, 0)]


def outline(requests: Sequence[Request]) -> str:
    """All in which two plans for the same steps may differ."""
    return ",".join(f"{each.name}:{each.trials}" for each in requests if each.trials)


def request_for(spec: Spec, step: str, through: str, trials: int) -> Request:
    slurm, other = spec.slurm, spec.slurm.other_steps
    each = _resources_in(spec, step if trials or not trains(step) else "register")
    if trials or each.gpu:
        return Request(step, through, each, trials, slurm.partition, slurm.time, slurm.directives)
    directives = slurm.directives if other.directives is None else other.directives
    partition, time = other.partition or slurm.partition, other.time or slurm.time
    return Request(step, through, each, 0, partition, time, directives)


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


def _sizes(spec: Spec, settled: Sequence[Trial], steps: Sequence[str]) -> dict[str, int]:
    """The trainings that each step has left, at most. A stage may always have to draw again."""
    done, ramp = Counter(trial.step for trial in settled), ramp_steps(spec, steps)
    searched = sum(trial.kind == TrialKind.SEARCH for trial in settled)
    left = max(spec.trials - searched, 0)
    small = {stage_step(stage): size for stage, size in enumerate(spec.tune.ramp, start=1)}
    lacking = min(sum(max(small[step] - done[step], 0) for step in ramp), left)
    repeats = spec.tune.confirm
    candidates = min(repeats, searched + left) + 1
    sizes = {
        "train": 1 - bool(done["train"]),
        stage_step(spec.tune.stages): left - lacking,
        "confirm": max(repeats * candidates - done["confirm"], 1),
    }
    if ramp:
        sizes[ramp[0]] = min(max(lacking, 1), left)
    return sizes
