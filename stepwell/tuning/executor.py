"""A searcher proposes and launches trials. Stages and gates never learn which one they have."""

import math
from typing import Protocol

from stepwell.storage.records.trial import Trial

RANDOM_START = 7  # the default ramp, after which TPE has something to learn from


class Searcher(Protocol):
    def train(self, trial: Trial) -> Trial:
        """Run the baseline or a scoring to its end."""

    def advance(self, stage: int, wanted: int, seconds: float = math.inf) -> list[Trial]:
        """Work towards `wanted` trials in all, beginning with those that were interrupted.

        Returns every trial, once one more has ended or `seconds` have passed.
        """

    def parallel(self) -> int:
        """How many trials it runs at once, at most."""

    def image(self) -> str | None:
        """The container image in which it trains, with its digest where that is known."""

    def cancel(self) -> None:
        """End the trials that have not finished."""
