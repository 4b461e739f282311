"""The four ways in which a program reports metrics. The first that has the objective wins."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stepwell.runner.metrics.curve import Curve
from stepwell.runner.metrics.events import EventFiles
from stepwell.runner.metrics.files import DictList, LoggedLines
from stepwell.runner.metrics.printed import Printed
from stepwell.storage.records.trial import Point
from stepwell.text import listing, nearest


class Metrics:
    """`earlier` is the curve of the attempt from whose checkpoint this one goes on."""

    def __init__(
        self,
        name: str,
        earlier: Sequence[Point],
        pattern: str | None,
        logged: Path,
        dict_list: Path,
        event_folders: Sequence[Path],
    ) -> None:
        def new_curve() -> Curve:
            return Curve(name, earlier)

        self.name, self._earlier = name, Curve.of(name, earlier)
        self._logged, self._listed = LoggedLines(logged, new_curve), DictList(dict_list, new_curve)
        self.events = EventFiles(event_folders, new_curve)
        self.printed = Printed(pattern, new_curve)

    def read_files(self) -> None:
        self._logged.read()
        if self._logged.curve.reports == 0:  # or nothing else could win
            self._listed.read()
            self.events.read()

    def finish(self, log: bytes) -> None:
        self.printed.finish(log)
        self.events.hurry()
        self.read_files()

    @property
    def curve(self) -> Curve:
        return next((curve for curve in self._curves() if curve.reports), self._earlier)

    @property
    def has_news(self) -> bool:
        return self.curve is not self._earlier

    def explain_absence(self) -> str:
        seen = list(dict.fromkeys(name for curve in self._curves() for name in curve.latest))
        words = [
            f"it reported no {self.name!r}",
            f"only {listing(seen, 20)}" if seen else "nor any",
        ]
        hint = f". Did you mean {near!r}?" if (near := nearest(self.name, seen)) else ""
        fault = " (its output is read by tune.pattern)" if self.printed.has_pattern else ""
        fault += f" ({self._listed.fault})" if self._listed.fault else ""
        return ", ".join(words) + ("" if seen else " other metric") + fault + hint

    def _curves(self) -> Iterator[Curve]:
        yield from (self._logged.curve, self._listed.curve, *self.events.curves())
        yield self.printed.curve
