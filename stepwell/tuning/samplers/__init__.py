"""Samplers: given the trials so far, which point is next? `spec.plugins` names them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pkgutil import resolve_name

from stepwell.spec import Objective, Params, Spec
from stepwell.spec.plugins import SAMPLERS
from stepwell.storage.trial import Trial


class Sampler(ABC):
    """Each stage makes a new one, perhaps in another process, so the trials are its only memory."""

    def __init__(self, spec: Spec, objective: Objective) -> None:
        self.spec, self.objective = spec, objective

    @abstractmethod
    def suggest(self, trials: Sequence[Trial]) -> Params | None:
        """The parameters of trial number `len(trials)`, or None if it cannot say yet.

        `trials` are in the order of their numbers, and some may still be running.
        """


MakeSampler = Callable[[Spec, Objective], Sampler]


def make_sampler(spec: Spec, objective: Objective) -> Sampler:
    sampler: Sampler = resolve_name(SAMPLERS[spec.tune.algorithm])(spec, objective)
    return sampler
