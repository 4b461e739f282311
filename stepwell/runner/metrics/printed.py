"""Metrics in a program's output: `name=value`, `name: value`, or `tune.pattern`."""

import re
from collections.abc import Callable
from contextlib import suppress

from stepwell.runner.metrics.curve import Curve
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.workspace import Workspace

_MAX_LINE_LENGTH = 1 << 13
_SEARCHED_TAIL = 1 << 16
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NUMBER = (
    r"[-+]?(?:[1-9]\d{0,2}(?:,\d{3})++(?:\.\d+)?|\d++\.(?:\d++|(?=[eE][-+]?\d))|\.\d++|\d++(?!,\d|\.\d))"
    r"(?:[eE][-+]?\d+)?+|[-+]?(?i:nan|inf(?:inity)?)"
)
# Also as a dict, JSON or a tensor prints. A count such as 98/100, a time or a date is no value.
_WRAPPER = r"""(?:[\w.]{1,20}\(|['"])?(?:\[(?=[^,\s\]]{1,40}\]))?"""
_VALUE = rf"""['"]?[ \t]*[=:][ \t]*{_WRAPPER}({_NUMBER})(?!\w|[/:.-]\d)"""
_OF_ANOTHER = re.compile(r"(?i)\b(best|min|max|train|training|previous)[ \t]$")
_NAME_START = r"(?<![\w/@-])(?<!\w\.)"
_PAIR = re.compile(rf"{_NAME_START}([^\W\d][\w/.@-]{{0,99}}+){_VALUE}")
_STEPS = [
    re.compile(rf"""(?i)(?<![\w/]){word}['"]?[ \t]*[=:]?[ \t]*\[?[ \t]*(\d{{1,15}})(?!\.?\d)""")
    for word in ("epoch", "step")
]


def plain(output: bytes) -> str:
    return _ANSI.sub("", output.decode(errors="replace"))


def _is_qualified(found: re.Match[str]) -> bool:
    return bool(_OF_ANOTHER.search(found.string, max(found.start() - 12, 0), found.start()))


class Printed(MetricSource):
    def __init__(self, space: Workspace, new_curve: Callable[[], Curve]) -> None:
        super().__init__(space, new_curve)
        self._name, self._rest, pattern = space.metric, b"", space.pattern
        self._pattern = re.compile(pattern) if pattern else None
        self.hint = "its output is read by tune.pattern" if pattern else None
        # Its name may hold what others cannot, such as a space.
        self._own = re.compile(_NAME_START + re.escape(self._name) + _VALUE)

    def feed(self, output: bytes) -> None:
        """A progress bar ends its lines with a carriage return."""
        whole, _, rest = (self._rest + output).replace(b"\r", b"\n").rpartition(b"\n")
        self._rest = rest[-_MAX_LINE_LENGTH:]
        if self._pattern or self._name.encode() in whole:
            for line in plain(whole).split("\n"):
                if self._pattern or self._name in line:
                    self._read(line[-_MAX_LINE_LENGTH:])

    def finish(self, log: bytes) -> None:
        """Other metrics may stand on lines of their own, which were passed over for speed."""
        self.feed(b"\n")
        for line in plain(log[-_SEARCHED_TAIL:]).splitlines():
            for name, value in self._pairs(line[-_MAX_LINE_LENGTH:]).items():
                if name != self._name:
                    self.curve.set_latest(name, value)

    def _read(self, line: str) -> None:
        if self._name in (pairs := self._pairs(line)):
            step = next(filter(None, (pattern.search(line) for pattern in _STEPS)), None)
            self.curve.add(int(step[1]) if step else None, pairs)

    def _pairs(self, line: str) -> dict[str, float]:
        if self._pattern is None:
            # Of "best loss" and "loss" in one line, the plain one is meant, so it comes last.
            own = sorted(self._own.finditer(line), key=lambda at: not _is_qualified(at))
            found = _PAIR.findall(line) + [(self._name, at[1]) for at in own]
        elif self._pattern.groups == 1:
            found = [(self._name, text) for text in self._pattern.findall(line)]
        else:
            found = self._pattern.findall(line)
        pairs = {}
        for name, text in found:
            with suppress(ValueError):
                if name == self._name or name.lower() not in ("epoch", "step"):
                    pairs[name] = float(text.replace(",", ""))
        return pairs
