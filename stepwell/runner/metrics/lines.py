"""Reading lines of text into a table, by the usual forms or by `tune.pattern`."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from stepwell.runner.metrics.names import BAR, Name
from stepwell.runner.metrics.pairs import (
    NUMBER,
    SHARE_OF_A_BAR,
    Label,
    as_float,
    pairs_in,
    step_of,
    without_positions,
)
from stepwell.runner.metrics.phrases import SPLIT_FIELDS, heading_split, names_of, split_in
from stepwell.runner.metrics.table import Table

LINE = "the line "
MAX_LINE_LENGTH = 1 << 13
_MAX_HEADING_LENGTH = 200
_KEPT_FRAMES = 20
_SETTINGS = ("seed", "lr", "learning_rate", "epochs", "batch_size", "device", "v_num")
# Up to the level, unless a value stands before that.
_LOG_PREFIX = re.compile(
    r"^(?:(?![a-z][=: ]{1,3}-?\d*\.\d).){0,120}?\b(?:INFO|DEBUG|WARNING|WARN)\b(?::[\w.]+:)?"
)
_PROGRESS = re.compile(rf"\d{SHARE_OF_A_BAR}|\dit \[|[━█]{{5}}|[=>.]{{9}}\]")
# What a script prints while tqdm draws lands behind the bar.
_END_OF_A_BAR = re.compile(r"((?:\w/s|s/\w+)(?:, [^\[\]\r\n]*+)?\])(?=[^\r\n])")
_SPLIT_FIELD = re.compile(rf"""\b(?:{"|".join(SPLIT_FIELDS)})['"]?\s*[=:]\s*['"]?(\w+)""")
_CODE_FOLLOWS = re.compile(r'  File ".*", line \d|\S+:\d+: \w*Warning: ')
_A_VALUE = re.compile(r"""[^\W\d][\w)'"]{0,9}[=:\s]++[-+.'"]{0,3}\d""")
# Katib's {metricName: loss, metricValue: 0.3}, and its like in JSON.
_DECLARATION = re.compile(
    r"""\b(?:metric_?name|metric|name)['"]?\s*[=:]\s*['"]?([^,'"\s][^,'"]{0,99})['"]?,\s*"""
    rf"""['"]?(?:metric_?)?value['"]?\s*[=:]\s*['"]?({NUMBER})""",
    re.IGNORECASE,
)


class _Value(NamedTuple):
    name: Name
    number: float
    is_declared: bool = False


class _Section:
    """A heading such as "Validation:" holds for the lines below it."""

    def __init__(self) -> None:
        self.split = ""
        self._indent: int | None = None  # of its first line with a value

    def follow(self, line: str) -> None:
        if not _A_VALUE.search(without_positions(line)):
            if split := heading_split(line):
                self.split, self._indent = split, None
            elif self.split and self._is_ended_by(line):
                self.split = ""
        elif self.split:
            indent = len(line) - len(line.lstrip())
            if self._indent not in (None, indent) or (not indent and step_of(line) is not None):
                self.split = ""
            self._indent = indent

    def _is_ended_by(self, line: str) -> bool:
        """An underline, a matrix or a subheading belongs to the section."""
        words = re.findall(r"[^\W\d]+", line)
        if split_in(words) or step_of(line) is not None:
            return True
        is_part = line.rstrip().endswith(":") or (line.strip() and not words)
        return self._indent is not None and not is_part


class TextReader:
    """It takes only the lines that have the metric, unless it is to read `every_line`."""

    def __init__(self, table: Table, prefix: str = "", every_line: bool = False) -> None:
        self._table, self._query, self._prefix = table, table.query, prefix + LINE
        query, self._every_line, self._section = table.query, every_line, _Section()
        self._precedes_code, self._last_step = False, -math.inf
        self._patterns = list(map(re.compile, query.patterns))
        self._settings = {query.name(name).key for name in (*query.params, *_SETTINGS)}
        # The first letters are the same in every spelling.
        start = re.match(r"[a-z]{0,2}", query.wanted.parts[-1])
        self._needle = start[0] if start and not (query.patterns or every_line) else ""
        self._names = lru_cache(1024)(self._name_all)
        self._is_ours = lru_cache(1024)(lambda name: name.extras(query.wanted) is not None)

    def read(self, text: str) -> None:
        """A progress bar overwrites its line with frames. A text that ends in one ends in CR CR."""
        for line in text.removesuffix("\n").split("\n"):
            line = _END_OF_A_BAR.sub("\\1\r", line) if "]" in line else line
            *frames, last = line.rstrip("\r").split("\r")
            if line.endswith("\r\r"):
                frames.append(last)
            for frame in frames[-_KEPT_FRAMES:]:
                self._read_line(frame, is_frame=True)
            if not line.endswith("\r\r"):
                self._read_line(last, is_frame=False)

    def _read_line(self, line: str, is_frame: bool) -> None:
        line = line[-MAX_LINE_LENGTH:].replace("\N{MINUS SIGN}", "-")
        is_code, self._precedes_code = self._precedes_code, bool(_CODE_FOLLOWS.match(line))
        if is_code and line.startswith("  "):
            return
        if len(line) < _MAX_HEADING_LENGTH and not is_frame:
            self._section.follow(_LOG_PREFIX.sub("", line))
        if self._needle not in line.lower():
            return
        step = step_of(line)
        values = list(self._values(line, is_new_step=step is not None and step > self._last_step))
        if not (self._every_line or any(self._is_ours(value.name) for value in values)):
            return
        if not is_frame:
            self._last_step = math.inf if step is None else step
        for name, number, is_declared in values:
            is_setting = name.key in self._settings and not (is_declared or self._is_ours(name))
            if not is_setting and (series := self._table.find(name, step, is_declared)):
                is_redrawn = is_frame and BAR in name.qualifiers and series.last.value == number
                if not is_redrawn:
                    series.add(step, number, self._prefix + line)

    def _values(self, line: str, is_new_step: bool) -> Iterator[_Value]:
        if self._patterns or _DECLARATION.search(line):
            yield from self._declared(line)
            return
        text = _LOG_PREFIX.sub("", line)
        pairs = list(pairs_in(text))
        split = split_in(_SPLIT_FIELD.findall(text)) or self._section.split
        names = self._names(
            tuple(label for label, _ in pairs), split, is_new_step, bool(_PROGRESS.search(text))
        )
        for name, (_, number) in zip(names, pairs, strict=True):
            if name and number is not None:
                yield _Value(name, number)

    def _name_all(
        self, labels: tuple[Label, ...], split: str, is_new_step: bool, is_bar: bool
    ) -> list[Name | None]:
        names, bar = names_of(self._query, labels, split, is_new_step), {BAR} if is_bar else set()
        return [name and name._replace(qualifiers=name.qualifiers | bar) for name in names]

    def _declared(self, line: str) -> Iterator[_Value]:
        for pattern in self._patterns or [_DECLARATION]:
            for found in pattern.findall(line):
                name, text = (self._query.wanted.text, found) if pattern.groups == 1 else found
                with suppress(ValueError):
                    yield _Value(self._query.name(name.strip()), as_float(text), True)
