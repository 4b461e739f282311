"""Samplers: given the trials so far, which point is next? `spec.plugins` names them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name

from stepwell.spec import Objective, Params, Spec
from stepwell.spec.plugins import SAMPLERS
from stepwell.storage.trial import Trial


@dataclass(frozen=True)
class History:
    """What is known beside the search's own trials: the baseline, and what earlier runs have found.

    These trainings may have values outside the space. The baseline may have further parameters.
    """

    baseline: Trial | None = None  # it may still be running
    runs: int = 0  # how many came before. It goes into the seed, so that first points differ
    winner: Params | None = None  # the earlier one, as a point of the space
    # Trained with today's code, data and fixed parameters, so their values still hold.
    results: Sequence[Trial] = ()
    # The others, by run, newest first. Only their order counts, and they may lack parameters.
    guides: Sequence[Sequence[Trial]] = ()


NO_HISTORY = History()


class Sampler(ABC):
    """Each stage makes a new one, perhaps in another process, so the trials are its only memory."""

    def __init__(self, spec: Spec, objective: Objective, history: History = NO_HISTORY) -> None:
        self.spec, self.objective, self.history = spec, objective, history

    def ask(self, trials: Sequence[Trial]) -> Params | None:
        """A search begins with the earlier winner, if there is one."""
        return (None if trials else self.history.winner) or self.suggest(trials)

    @abstractmethod
    def suggest(self, trials: Sequence[Trial]) -> Params | None:
        """The parameters of trial number `len(trials)`, or None if it cannot say yet.

        `trials` are in the order of their numbers, and some may still be running.
        """


MakeSampler = Callable[[Spec, Objective, History], Sampler]


def make_sampler(spec: Spec, objective: Objective, history: History = NO_HISTORY) -> Sampler:
    sampler: Sampler = resolve_name(SAMPLERS[spec.tune.algorithm])(spec, objective, history)
    return sampler
