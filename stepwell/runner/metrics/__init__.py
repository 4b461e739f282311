"""The ways in which a program reports metrics. `spec.plugins` names them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from stepwell.errors import Cause
from stepwell.runner.metrics.curve import Curve
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.workspace import Workspace
from stepwell.spec.plugins import METRIC_SOURCES
from stepwell.storage.records.trial import Point
from stepwell.storage.trial import Failure, Success
from stepwell.text import listing, nearest

ALL_SOURCES: list[type[MetricSource]] = list(map(resolve_name, METRIC_SOURCES.values()))


class Metrics:
    """`earlier` is the curve of the attempt from whose checkpoint this one goes on."""

    def __init__(
        self, space: Workspace, sources: Sequence[type[MetricSource]], earlier: Sequence[Point]
    ) -> None:
        self.name, self._earlier = space.metric, Curve.of(space.metric, earlier)
        self._sources = [source(space, partial(Curve, self.name, earlier)) for source in sources]

    def feed(self, output: bytes) -> None:
        for source in self._sources:
            source.feed(output)

    def read(self) -> None:
        for source in self._sources:
            source.read()

    def finish(self, log: bytes) -> None:
        for source in self._sources:
            source.finish(log)

    @property
    def files(self) -> list[Path]:
        return [path for source in self._sources for path in source.files]

    @property
    def curve(self) -> Curve:
        return next((curve for curve in self._curves() if curve.reports), self._earlier)

    @property
    def has_reported(self) -> bool:
        """The objective, in this attempt."""
        return self.curve is not self._earlier

    @property
    def progress(self) -> dict[str, object]:
        """Fields of the attempt."""
        curve = self.curve
        return {"curve": curve.points(), "reports": curve.reports, "metrics": dict(curve.latest)}

    def outcome(self) -> Success | Failure:
        """Of a program that has ended well."""
        curve = self.curve
        if not self.has_reported:
            return Failure(Cause.METRIC_MISSING, self.explain_absence())
        if curve.value is None:
            return Failure(Cause.DIVERGED, f"its last {self.name} was not finite")
        return Success(curve.value, {self.name: curve.value} | curve.latest, None)

    def explain_absence(self) -> str:
        seen = list(dict.fromkeys(name for curve in self._curves() for name in curve.latest))
        others = f"only {listing(seen, 20)}" if seen else "nor any other metric"
        hints = "".join(f" ({source.hint})" for source in reversed(self._sources) if source.hint)
        guess = f". Did you mean {near!r}?" if (near := nearest(self.name, seen)) else ""
        return f"it reported no {self.name!r}, {others}{hints}{guess}"

    def _curves(self) -> list[Curve]:
        return [curve for source in self._sources for curve in source.curves()]
