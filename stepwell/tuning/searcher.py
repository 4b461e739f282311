"""A searcher proposes and launches trials. Stages and gates never learn which one they have."""

from typing import Protocol

from stepwell.records.trial import Trial

RANDOM_START = 7  # the default ramp, after which TPE has something to learn from


class Searcher(Protocol):
    def train(self, baseline: Trial) -> Trial:
        """Run the baseline to its end."""

    def advance(self, stage: int, wanted: int) -> list[Trial]:
        """Work towards `wanted` trials in all. Returns every trial, once one more has ended."""

    def cancel(self) -> None:
        """End the trials that still run."""
