"""Executors: start this trial, poll it, cancel it. Each engine has one."""

from abc import ABC, abstractmethod
from typing import ClassVar

from stepwell.storage.trial import Trial


class Executor(ABC):
    # Whether it keeps the processes that start trials, so that only the first ones wait for them.
    STAYS_WARM: ClassVar[bool] = False

    @property
    @abstractmethod
    def parallelism(self) -> int:
        """How many trials the search runs at once, at most."""

    @property
    @abstractmethod
    def has_room(self) -> bool:
        """Whether one more can start now."""

    @abstractmethod
    def start(self, trial: Trial) -> None:
        """Begin its next attempt, or adopt the one that an earlier process has left running."""

    @abstractmethod
    def poll(self, timeout: float) -> list[Trial]:
        """Wait for attempts to end, and return their trials. The timeout may be infinite.

        If a harness could not record how its attempt ended, the executor has done so. A trial
        that has not `finished` was interrupted, and may be started again.
        """

    @abstractmethod
    def cancel(self) -> None:
        """End all that it has started, and wait until their harnesses are gone."""

    def image(self) -> str | None:
        """The container image in which it trains, with its digest where that is known."""
        return None
