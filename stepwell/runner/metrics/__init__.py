"""The ways in which a program reports metrics. `spec.plugins` names them."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from pkgutil import resolve_name

from stepwell.errors import Cause
from stepwell.runner.metrics.choice import Candidate, candidates_in, choose, choose_named
from stepwell.runner.metrics.curve import Curve, Report, Series
from stepwell.runner.metrics.explanation import Explanation, quoted
from stepwell.runner.metrics.new_files import NewFiles
from stepwell.runner.metrics.query import Query
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.workspace import Workspace
from stepwell.spec.plugins import METRIC_SOURCES
from stepwell.storage.records.base import now
from stepwell.storage.records.trial import Point, SeriesName
from stepwell.storage.trial import Failure, Success

ALL_SOURCES: list[type[MetricSource]] = list(map(resolve_name, METRIC_SOURCES.values()))


class Metrics:
    """`earlier` is the curve of the attempt from whose checkpoint this one goes on."""

    def __init__(
        self,
        space: Workspace,
        sources: Sequence[type[MetricSource]],
        earlier: Sequence[Point],
        query: Query | None = None,
    ) -> None:
        self._query, self._new_files = query or Query.of(space), NewFiles(space)
        self.name = self._query.metric
        self._earlier, self._log = Curve.of(self.name, earlier), b""
        self._sources = [each(space, self._query, self._new_files, earlier) for each in sources]
        self._reports = 0
        self._reported: tuple[datetime, datetime] | None = None

    def feed(self, output: bytes) -> None:
        for source in self._sources:
            source.feed(output)

    def read(self) -> None:
        self._new_files.search()
        for source in self._sources:
            source.read()
        self._time_reports()

    def finish(self, log: bytes) -> None:
        self._log = log
        self._new_files.search(now=True)
        for source in self._sources:
            source.finish(log)
        self._time_reports()

    @property
    def files(self) -> list[Path]:
        return sorted({path for source in self._sources for path in source.files})

    @property
    def curve(self) -> Curve:
        chosen = self._chosen()
        return Curve(self.name, dict(self._curves(chosen))) if chosen else self._earlier

    @property
    def has_reported(self) -> bool:
        """The objective, or what may be it, in this attempt."""
        return bool(self._candidates())

    @property
    def progress(self) -> dict[str, object]:
        """Fields of the attempt."""
        curve, chosen = self.curve, self._chosen()
        fields = {"curve": curve.points(), "reports": curve.reports, "metrics": curve.latest}
        fields["reported"] = self._reported
        if not chosen or self._query.pinned:
            return fields
        series = SeriesName(name=chosen.name.text, is_declared=chosen.series.is_declared)
        origins = {name: quoted(report.origin) for name, report in self._result(chosen).items()}
        return fields | {"series": series, "origins": origins}

    def outcome(self) -> Success | Failure:
        """Of a program that has ended well."""
        if not (chosen := self._chosen()):
            explanation = Explanation(self._query, self._sources, self._new_files, self._log)
            if candidates := self._candidates():
                return Failure(Cause.METRIC_AMBIGUOUS, explanation.of_ambiguity(candidates))
            return Failure(Cause.METRIC_MISSING, explanation.of_absence())
        result = self._result(chosen)
        step, value, _ = result[self.name]
        if value is None:
            return Failure(Cause.DIVERGED, f"its last {self.name} was not finite")
        scores = {name: report.value for name, report in result.items()}
        return Success(value, scores, step if self._query.takes_best else None)

    def _candidates(self) -> list[Candidate]:
        return candidates_in(self._sources, self._query)

    def _time_reports(self) -> None:
        if (reports := self.curve.reports) != self._reports:
            moment = now()
            first, _ = self._reported or (moment, moment)
            self._reports, self._reported = reports, (first, moment)

    def _chosen(self) -> Candidate | None:
        return choose(self._query, self._candidates())

    def _curves(self, chosen: Candidate) -> Iterator[tuple[str, Series]]:
        """The objective under the metric's name, and the series beside it under their own."""
        yield self.name, chosen.series
        for series in chosen.table.series.values():
            if series is not chosen.series and series.name.text != self.name:
                yield series.name.text, series

    def _result(self, chosen: Candidate) -> dict[str, Report]:
        """With `tune.value: best`, the other curves are read at the best step too."""
        all_series = dict(self._curves(chosen))
        for other in chosen.table.others:
            all_series.setdefault(other.name.text, other)
        for name in {*self._query.required} - {self.name}:
            if required := choose_named(name, self._sources, self._query.is_scoring):
                all_series[name] = required.series
        best = chosen.series.best.get(self._query.goal)
        if not (best and self._query.takes_best):
            return {name: series.last for name, series in all_series.items()}
        at_best = {name: series.beside(best, chosen.series) for name, series in all_series.items()}
        return {name: each for name, each in (at_best | {self.name: best}).items() if each}
