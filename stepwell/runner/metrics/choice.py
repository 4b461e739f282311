"""Which series is the metric. docs/metrics.md has the rules."""

from collections.abc import Sequence
from decimal import Decimal
from fnmatch import fnmatch
from typing import NamedTuple

from stepwell.runner.metrics.names import BAR, MILD_QUALIFIERS, Name, Split
from stepwell.runner.metrics.query import Query
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.metrics.table import NamedSeries, Table

_EXACT, _MILD, _IN_A_BAR, _RELATED = range(4)


class Candidate(NamedTuple):
    series: NamedSeries
    extras: frozenset[str]
    source: int  # the place of its source in the order of preference
    table: Table

    @property
    def name(self) -> Name:
        return self.series.name

    @property
    def distance(self) -> int:
        """From the metric's name. Of "Accuracy" and "Mean accuracy", either may be the result."""
        extras = {word for word in self.extras if not word.isdecimal()}
        if not self.extras or (self.extras == {"mean"} and " " in self.name.text):
            return _EXACT
        if extras <= MILD_QUALIFIERS:
            return _MILD
        return _IN_A_BAR if extras - MILD_QUALIFIERS == {BAR} else _RELATED


def candidates_in(sources: Sequence[MetricSource], query: Query) -> list[Candidate]:
    found = [
        Candidate(series, series.extras or frozenset(), place, table)
        for place, source in enumerate(sources)
        for table in source.tables.values()
        for series in table.candidates
    ]
    if file := query.file:
        place = f"{file.removeprefix('./').rstrip('/')}*"
        found = [each for each in found if fnmatch(each.table.origin, place)] or found
    if query.series:
        return [each for each in found if each.name.is_spelt(query.wanted)]
    if pinned := query.pinned:
        found = [each for each in found if each.series.is_declared == pinned.is_declared]
        return _named_like(query.name(pinned.name), found)
    return found


def choose(query: Query, found: Sequence[Candidate]) -> Candidate | None:
    """None if there is none, or if the choice is unclear."""
    if query.series or query.pinned:
        return _closest(query.wanted, found)
    return _by_split(query.wanted, found, query.is_scoring)


def choose_named(name: str, sources: Sequence[MetricSource], is_scoring: bool) -> Candidate | None:
    """As if this were the metric."""
    wanted = Query(name).wanted
    found = [
        Candidate(series, extras, place, table)
        for place, source in enumerate(sources)
        for table in source.tables.values()
        for series in (*table.series.values(), *table.others, *table.settings)
        if (extras := series.name.extras(wanted)) is not None
    ]
    return _by_split(wanted, found, is_scoring)


def _named_like(name: Name, found: Sequence[Candidate]) -> list[Candidate]:
    """One of its words may differ between trials, such as that of an optimizer."""
    form = name.split, name.qualifiers, len(name.parts)
    alike = [
        c for c in found if (c.name.split, c.name.qualifiers - {BAR}, len(c.name.parts)) == form
    ]
    return [each for each in found if each.name.is_spelt(name)] or alike


def _by_split(wanted: Name, found: Sequence[Candidate], is_scoring: bool) -> Candidate | None:
    for each in found:
        if each.series.is_declared and each.name.text == wanted.text:
            return each
    if declared := [c for c in found if c.series.is_declared and c.name.is_spelt(wanted)]:
        return declared[0]
    if wanted.split:
        return _closest(wanted, found)
    validation, plain, test, training = (
        _of_split(found, split) for split in ("validation", None, "test", "training")
    )
    if is_scoring:
        return _closest(wanted, test or plain or validation)
    if validation:
        best = _closest(wanted, validation)
        is_doubtful = best and best.distance > _MILD and any(c.distance == _EXACT for c in plain)
        return None if is_doubtful else best
    # TensorBoard's tutorials name the folders of their two writers train and test.
    if in_folder := [each for each in test if each.table.split_word == "test"]:
        return _closest(wanted, in_folder)
    if not test or not (plain or training):
        return _closest(wanted, plain or test)
    # Beside the other two, a plain one is the validation's, unless it comes with every batch.
    best, most = _closest(wanted, plain), max((c.series.count for c in training), default=0)
    return best if best and not best.extras and best.series.count <= most else None


def _closest(wanted: Name, found: Sequence[Candidate]) -> Candidate | None:
    least = min((each.distance for each in found), default=None)
    near = [each for each in found if each.distance == least]
    near = [each for each in near if each.name.split_word == wanted.split_word] or near
    first = [each for each in near if each.source == near[0].source]
    if len({(each.name.key, each.table.path_words) for each in first}) != 1:
        return None
    best = first[-1]  # of a logger's runs, the newest
    return next((each for each in near if _is_fuller(each.series, best.series)), best)


def _of_split(found: Sequence[Candidate], split: Split | None) -> list[Candidate]:
    return [each for each in found if each.name.split == split]


def _is_fuller(logged: NamedSeries, printed: NamedSeries) -> bool:
    """Whether it is the same series, with more of its reports or of its digits."""
    whole, rounded = logged.last.value, printed.last.value
    if whole is None or rounded is None or logged.count < printed.count:
        return False
    decimals = -int(Decimal(repr(rounded)).as_tuple().exponent)
    return round(whole, decimals) == rounded and (logged.count > printed.count or whole != rounded)
