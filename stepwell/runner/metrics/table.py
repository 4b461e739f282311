"""The series that one place holds, such as the output or a logger's file."""

import re
from collections.abc import Mapping, Sequence

from stepwell.runner.metrics.curve import Series
from stepwell.runner.metrics.names import Name, split_word, words_in
from stepwell.runner.metrics.query import Query
from stepwell.storage.records.trial import Point

_MAX_SERIES = 100
_MAX_NAME_LENGTH = 200
_NO_METRICS = frozenset(("epoch", "step", "steps", "global_step", "timestamp", "trial"))


class NamedSeries(Series):
    def __init__(self, name: Name, extras: frozenset[str] | None, is_declared: bool) -> None:
        super().__init__()
        self.name = name
        self.extras = extras  # what its name says beyond the metric's. None if it is another
        self.is_declared = is_declared  # it was reported to a tuner, so its name is meant as it is


class Table:
    """`earlier` is the curve of the attempt from whose checkpoint this one goes on."""

    def __init__(self, query: Query, origin: str = "", earlier: Sequence[Point] = ()) -> None:
        self.query, self.origin, self._earlier = query, origin, earlier
        self.series: dict[object, NamedSeries] = {}
        self.candidates: list[NamedSeries] = []
        # Printed away from the metric: those that are metrics too, and those that may be settings.
        self.others: list[NamedSeries] = []
        self.settings: list[NamedSeries] = []
        self.path_words = self.split_word = ""

    def name_by_path(self, qualifying: str) -> None:
        """Where the script chose it, a path such as runs/val/20260101 qualifies the series."""
        self.path_words = re.sub(r"\d", "", self.origin)
        self.split_word = split_word(words_in(qualifying))

    def add(
        self, step: int | None, values: Mapping[str, float | None], is_declared: bool = False
    ) -> None:
        for text, value in values.items():
            name = self.query.name(text)
            if self.split_word and not name.split:
                name = self.query.name(f"{self.split_word}/{text}")
            if series := self.find(name, step, is_declared):
                series.add(step, value, self.origin)

    def find(self, name: Name, step: int | None, is_declared: bool) -> NamedSeries | None:
        """Or begin it, if there is room."""
        key = name.text if is_declared else name.key
        if key in self.series:
            return self.series[key]
        extras = name.extras(self.query.wanted)
        is_full = len(self.series if extras is None else self.candidates) >= _MAX_SERIES
        is_no_metric = name.text.lower() in _NO_METRICS and not is_declared
        if extras != frozenset() and (is_full or is_no_metric or len(name.text) > _MAX_NAME_LENGTH):
            return None
        series = self.series[key] = NamedSeries(name, extras, is_declared)
        if extras is not None:
            self.candidates.append(series)
        self._go_on(series, step)
        return series

    def _go_on(self, series: NamedSeries, step: int | None) -> None:
        """What was reported after the checkpoint is reported anew, and so is dropped."""
        recorded = {name for point in self._earlier for name in point.metrics}
        is_renamed = series.name.text not in recorded and series.extras is not None
        name = self.query.metric if is_renamed else series.name.text
        for point in self._earlier:
            if name in point.metrics and (step is None or point.step < step):
                series.add(point.step, point.metrics[name])
