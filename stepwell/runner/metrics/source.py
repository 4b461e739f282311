"""What every way of reporting metrics has in common."""

from collections.abc import Callable
from pathlib import Path

from stepwell.runner.metrics.curve import Curve
from stepwell.runner.workspace import Workspace


class MetricSource:
    """Adds what it finds to `curve`. A subclass overrides `feed`, `read` or both."""

    def __init__(self, space: Workspace, new_curve: Callable[[], Curve]) -> None:
        self.space, self.new_curve, self.curve = space, new_curve, new_curve()
        self.hint: str | None = None  # why it may have missed the objective

    def feed(self, output: bytes) -> None:
        """Called with each piece of the program's output."""

    def read(self) -> None:
        """Called many times a second while the program runs."""

    def finish(self, log: bytes) -> None:
        """Called once the program has ended."""
        self.read()

    def curves(self) -> list[Curve]:
        """The one to prefer comes first."""
        return [self.curve]

    @property
    def files(self) -> list[Path]:
        """Those that it has read and that should be kept with the trial's logs."""
        return []
