"""The sampler for katib/NAME. Katib's algorithm proposes each point, by making a Trial."""

from collections.abc import Sequence

from stepwell.engines.kubeflow.katib.executor import KatibExecutor
from stepwell.engines.kubeflow.katib.objects import name_of
from stepwell.engines.kubeflow.katib.space import as_text, from_text
from stepwell.spec import Objective, Params, Spec
from stepwell.storage.trial import Trial
from stepwell.tuning.samplers import History, Sampler
from stepwell.tuning.stages import trials_wanted


class KatibSampler(Sampler):
    def __init__(
        self, executor: KatibExecutor, stage: int, spec: Spec, goal: Objective, history: History
    ) -> None:
        super().__init__(spec, goal)
        self._executor, self._stage = executor, stage

    def suggest(self, trials: Sequence[Trial]) -> Params | None:
        experiment, label = self._executor.experiment, str(len(trials))
        taken = experiment.assignments
        free = [each for n, each in experiment.trials().items() if taken.get(n, label) == label]
        if not free:
            experiment.grow(len(taken) + self._batch_size(trials))
            return None
        # An earlier try of this task may have chosen one, and ended before it was recorded.
        chosen = next((each for each in free if name_of(each) in taken), free[0])
        experiment.assign(name_of(chosen), label)
        texts = {each["name"]: each["value"] for each in chosen["spec"]["parameterAssignments"]}
        return {n: from_text(each, texts[as_text(n)]) for n, each in self.spec.space.items()}

    def _batch_size(self, trials: Sequence[Trial]) -> int:
        """All that can start now, since an algorithm may repeat itself until it hears a result."""
        if self.spec.tune.katib_algorithm == "tpe":  # it fills a batch with copies of one point
            return 1
        return min(self._executor.room, trials_wanted(self.spec, self._stage, trials) - len(trials))
