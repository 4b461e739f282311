"""What a training runs: a user's command, or the built-in loop.

Other packages ask a spec's workload and do not choose again. The two that do more than ask have
a class for each: `runner` starts it, and `registry.evaluation` scores its model.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from stepwell.spec.builtins import Problem
from stepwell.spec.objective import METRICS, Objective
from stepwell.spec.placeholders import Template
from stepwell.spec.space import Params, Space

if TYPE_CHECKING:
    from stepwell.spec.schema import EarlyStopping, Spec


class Workload(ABC):
    early_stopping: ClassVar[EarlyStopping]
    step_name: ClassVar[str]
    # Whether its model is a torch network that Stepwell can load, export and predict with.
    is_network: ClassVar[bool]
    # What findings advise.
    launch_keys: ClassVar[str]
    gpu_advice: ClassVar[str]
    learning_advice: ClassVar[str]

    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    @property
    @abstractmethod
    def default_space(self) -> Space: ...

    @abstractmethod
    def params(self, given: Params, problem: Problem | None) -> Params:
        """Every active parameter of a training. With none `given`, those of the baseline."""

    @abstractmethod
    def metric_names(self, objective: Objective) -> list[str]:
        """Those that every training is known to report, the objective first."""

    @abstractmethod
    def steps(self, epochs: int) -> int | None:
        """How often a whole training reports, if that is known beforehand."""

    @property
    @abstractmethod
    def keeps_best(self) -> bool:
        """Whether a training keeps its best model, and not its last."""

    def kept_value(self, values: Sequence[float], objective: Objective) -> float:
        """That of the model which a training with this curve keeps."""
        return min(values, key=objective.loss) if self.keeps_best else values[-1]

    @abstractmethod
    def unused_param_advice(self, name: str) -> str: ...


class Command(Workload):
    early_stopping = "none"
    step_name = "step"
    is_network = False
    launch_keys = "train.command and train.setup"
    gpu_advice = (
        "Move the model and its batches to the GPU, check that the framework is a CUDA build"
    )
    learning_advice = (
        "Check the learning rate, tune.goal, and the inputs and targets, "
        "and that the optimizer takes its steps"
    )

    @property
    def default_space(self) -> Space:
        return {}

    def params(self, given: Params, problem: Problem | None) -> Params:
        return self._spec.active(self._spec.every_param | given)

    def metric_names(self, objective: Objective) -> list[str]:
        return [objective.metric]

    def steps(self, epochs: int) -> None:
        return None

    @property
    def keeps_best(self) -> bool:
        return self._spec.tune.value == "best"

    def unused_param_advice(self, name: str) -> str:
        if Template(self._spec.train.command or "", self._spec.every_param, {}).passes(name):
            return f"The command passes {{{name}}}: check that the script uses it."
        return (
            f"Put {{{name}}} or {{args}} into train.command, "
            "or name the script's config in train.config."
        )


class BuiltinLoop(Workload):
    early_stopping = "predicted"
    step_name = "epoch"
    is_network = True
    launch_keys = "train.model"
    gpu_advice = "Check that torch is a CUDA build"
    learning_advice = "Check the learning rate, tune.goal, and the inputs and targets"

    @property
    def default_space(self) -> Space:
        builtin = self._spec.builtin
        return builtin.grid if self._spec.tune.algorithm == "grid" else builtin.space

    def params(self, given: Params, problem: Problem | None) -> Params:
        assert problem is not None
        spec, given = self._spec, self._spec.train.params | given
        active = spec.active(spec.builtin.baseline(given, problem))  # a parent may be a default
        kept = {name: value for name, value in given.items() if name in active}
        return spec.active(spec.builtin.baseline(kept, problem))

    def metric_names(self, objective: Objective) -> list[str]:
        of_task = next(names for names in METRICS.values() if objective.metric in names)
        return list(dict.fromkeys([objective.metric, *of_task, "train_loss"]))

    def steps(self, epochs: int) -> int:
        return epochs

    @property
    def keeps_best(self) -> bool:
        return True

    def unused_param_advice(self, name: str) -> str:
        return f"Have the model read params[{name!r}], or take it out of tune.space."
