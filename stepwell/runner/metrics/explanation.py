"""Why the metric could not be read, and the setting that would read it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stepwell.runner.metrics.choice import Candidate, choose_named
from stepwell.runner.metrics.lines import LINE, TextReader
from stepwell.runner.metrics.names import parse_name, words_in
from stepwell.runner.metrics.new_files import NewFiles
from stepwell.runner.metrics.pairs import NUMBER
from stepwell.runner.metrics.phrases import TWO_SPLITS
from stepwell.runner.metrics.printed import plain
from stepwell.runner.metrics.query import Query
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.metrics.table import NamedSeries, Table
from stepwell.spec.objective import usual_goal
from stepwell.text import listing, nearest, number, printable

_MAX_QUOTE, _MAX_LISTED = 200, 8
_SEARCHED_TAIL = 1 << 16
_MAX_SEARCHED_FILE, _SEARCHED_FILES = 1 << 20, 20
_A_NUMBER = re.compile(rf"(?<![\w.^])(?:{NUMBER}|\d+,\d+)(?![\w])")
_CELL, _GAP = r"[^\s,|│]+", r"[\s,|│]"
_VALIDATION = re.compile(r"(?i)(?<![a-z])(val|eval|dev)\D*$")
_LAST_OF_A_LIST = re.compile(rf"[^\]]* ({NUMBER})\]")
_GROUP = r"([-+]?[\d.,]*\d(?:e[-+]?\d+)?|nan)"


def quoted(origin: str) -> str:
    """With a line in quotes, and cut to its end, where the value stands as a rule."""
    place, at, line = origin.partition(LINE)
    line = " ".join(line.split())
    if len(line) > _MAX_QUOTE:  # between words, since half of a secret would not be masked
        line = f"... {line[-_MAX_QUOTE:].partition(' ')[2]}"
    return printable(f'{place}{at}"{line}"' if at else place)


class Explanation:
    def __init__(
        self, query: Query, sources: Sequence[MetricSource], new_files: NewFiles, log: bytes
    ) -> None:
        self._query, self._sources, self._new_files = query, sources, new_files
        self._metric, self._wanted = query.metric, query.wanted
        self._lines = [line for line in plain(log[-_SEARCHED_TAIL:]).splitlines() if line.strip()]
        self._key = "evaluate.metric" if query.is_scoring else "tune.metric"

    def of_ambiguity(self, candidates: Sequence[Candidate]) -> str:
        by_name = {(each.name.key, each.table.path_words): each for each in reversed(candidates)}
        listed = list(by_name.values())[::-1][:_MAX_LISTED]
        lines = [
            f"\n  {each.name.text!r} is {number(each.series.last.value)} in "
            f"{quoted(each.series.last.origin)}. To take it: {self._choosing(each, listed)}"
            for each in listed
        ]
        doubt = f"it is unclear which of these is {self._metric!r}"
        if all(each.name.split == "training" for each in listed):
            doubt = f"it reported {self._metric!r} for the training data only"
        return f"{doubt}:{''.join(lines)}"

    def of_absence(self) -> str:
        tables = [table for source in self._sources for table in source.tables.values()]
        found = [s for t in tables for s in (*t.series.values(), *t.others) if s.count]
        found += [s for t in tables for s in t.settings if self._mentions(s.name.text)]
        found = found or [series for table in tables for series in table.settings]
        seen = list(dict.fromkeys(series.name.text for series in found))
        others = f"only {listing(seen, 20)}" if seen else "nor any other metric"
        hints = "".join(f" ({source.hint})" for source in reversed(self._sources) if source.hint)
        if pinned := self._query.pinned:
            return f"it reported no {pinned.name!r}, the baseline's series, {others}{hints}"
        missing = f"it reported no {self._query.series or self._metric!r}, {others}{hints}"
        near = self._nearest_lines()
        quotes = "".join(f"\n    {quoted(LINE + line).removeprefix(LINE)}" for line in near)
        parts = [f"  The nearest lines are:{quotes}"] if near else []
        cure = next(self._cures(found, near), f"Print a line such as {self._metric}=0.5")
        return "\n".join([f"{missing}.", *parts, f"  {cure}"])

    def _cures(self, found: Sequence[NamedSeries], near: Sequence[str]) -> Iterator[str]:
        """The likeliest first."""
        usable = [series.name for series in found if series.name.split != "training"]
        names = [name.text for name in sorted(usable, key=lambda name: name.split != "validation")]
        if guess := next(filter(self._mentions, names), None) or nearest(self._metric, names):
            yield f"Did you mean {guess!r}? Then: {self._naming(guess)}"
        if any(self._mentions(series.name.text) for series in found):
            return  # it is of the training data
        if self._query.is_scoring:  # it shares the other settings with the training
            return
        for path in self._files_with_metric():
            shown = self._new_files.shown(path)
            yield f"{shown} has it. To read that file: {_set('tune.metrics_file', shown)}"
        has_cue = any(map(self._mentions, near))
        if names and not has_cue:
            scores = [name for name in names if usual_goal(name)] or names
            yield f"To take {scores[0]!r} instead: {self._naming(scores[0])}"
        for value, pattern in self._patterns(near):
            yield f"If {value} is the value: {_set('tune.pattern', pattern)}"

    def _naming(self, name: str) -> str:
        settings = [_set(self._key, name)]
        if not (self._query.is_scoring or usual_goal(name)):
            settings.append(_set("tune.goal", self._query.goal))
        return " ".join(settings + [_set("tune.series", "null")] * bool(self._query.series))

    def _choosing(self, one: Candidate, listed: Sequence[Candidate]) -> str:
        """By its name, unless that would again leave a doubt."""
        if sum(each.name.key == one.name.key for each in listed) > 1:
            return _set("tune.metrics_file", re.sub(r"\d.*", "*", one.table.origin))
        chosen = choose_named(one.name.text, self._sources, self._query.is_scoring)
        is_clear = chosen and chosen.name.key == one.name.key
        if is_clear or self._query.is_scoring:
            return self._naming(one.name.text)
        return _set("tune.series", one.name.text)

    def _mentions(self, text: str) -> bool:
        return "".join(self._wanted.parts) in "".join(words_in(text))

    def _nearest_lines(self) -> list[str]:
        """The last that name the metric or, without one, the last that have a number."""
        lines = [line for line in self._lines if not line.startswith("stepwell: ")]
        numbered = [line for line in lines if _A_NUMBER.search(line)]
        named = list(filter(self._mentions, lines))
        if any(map(_A_NUMBER.search, named)):
            return list(filter(_A_NUMBER.search, named))[-3:]
        return [*named[-1:], *numbered[-2:]]

    def _patterns(self, near: Sequence[str]) -> Iterator[tuple[str, str]]:
        """For the column below the metric's name, or else for a number and the words before it."""
        if not near or not (numbers := list(_A_NUMBER.finditer(line := near[-1]))):
            return
        header, cells = (re.findall(_CELL, each) for each in (near[0], line))
        for column, name in enumerate(header if len(header) == len(cells) else []):
            is_ours = self._query.name(name).extras(self._wanted) is not None
            if is_ours and parse_name(name).split != "training" and _A_NUMBER.match(cells[column]):
                yield cells[column], rf"^{_GAP}*(?:{_CELL}{_GAP}+){{{column}}}{_GROUP}"
        named = [found for found in numbers if self._mentions(line[: found.start()])] or numbers
        shares = [each for each in named if not each[0].isdecimal()] or named
        if TWO_SPLITS.search(line):
            shares = shares[1:] or shares
        found = next(
            (each for each in shares if _VALIDATION.search(line, 0, each.start())), shares[0]
        )
        if line[: found.start()].endswith("[") and (
            last := _LAST_OF_A_LIST.match(line, found.start())
        ):
            yield (
                last[1],
                _literal(line[: found.start()][-40:].lstrip()) + rf"(?:[^\]]* )?{_GROUP}\]",
            )
        before, after = line[: found.start()][-40:].lstrip(), line[found.end() :][:20].rstrip()
        before = before.partition(" ")[2] if found.start() > 40 else before
        if re.search(r"[^\W\d]", before):
            yield found[0], _literal(before) + _GROUP
        else:
            yield found[0], _GROUP + _literal(after) if after else rf"^\W*{_GROUP}\s*$"

    def _files_with_metric(self) -> Iterator[Path]:
        texts = self._new_files.matching(lambda p: p.suffix in (".json", ".jsonl", ".txt", ".log"))
        for path in texts[::-1][:_SEARCHED_FILES]:
            with suppress(OSError):
                if path.stat().st_size < _MAX_SEARCHED_FILE:
                    table = Table(self._query)
                    TextReader(table).read(plain(path.read_bytes()))
                    yield from [path] if table.candidates else []


def _literal(text: str) -> str:
    """As a pattern in which the numbers may change."""
    pieces = (re.sub(r"([][\\.^$*+?{}()|])", r"\\\1", each) for each in _A_NUMBER.split(text))
    return re.sub(r"\s{2,}|\t", r"\\s+", r"\S+".join(pieces))


def _set(key: str, value: str) -> str:
    return f"--set {shlex.quote(f'{key}={value}')}"
