"""Metrics in a program's output. The program never waits for them to be read."""

import re
import string
from collections import Counter, deque
from itertools import compress, count

from stepwell.runner.metrics.lines import MAX_LINE_LENGTH, TextReader
from stepwell.runner.metrics.names import Name
from stepwell.runner.metrics.source import MetricSource
from stepwell.runner.metrics.table import Table
from stepwell.spec.objective import usual_goal

_OUTPUT = "the output"
_SEARCHED_TAIL = 1 << 16
_SLICE = 1 << 15  # some milliseconds' work
_FLOOD, _MAX_BACKLOG = 4 << 20, 12 << 20
_FREQUENT = 50
_NO_LETTERS = bytes(set(range(256)) - set(f"{string.ascii_letters}\n".encode()))
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")


def plain(output: bytes) -> str:
    return _ANSI.sub("", output.decode("utf-8-sig", "replace"))


class Printed(MetricSource):
    """Output waits in a backlog, of which each `read` takes a little."""

    def start(self) -> None:
        self._reader = TextReader(self.table(_OUTPUT))
        self._backlog: deque[bytes] = deque()
        self._bytes, self._rest = 0, b""
        self.hint = "its output is read by tune.pattern" if self.query.patterns else None

    def feed(self, output: bytes) -> None:
        self._backlog.append(output)
        self._bytes += len(output)
        while self._bytes > _MAX_BACKLOG:
            self.read()

    def read(self) -> None:
        is_flood = self._bytes > _FLOOD
        text = self._rest + self._take(32 * _SLICE if is_flood else _SLICE)
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        whole, self._rest = text[:end], text[end:][-MAX_LINE_LENGTH:]
        if whole:
            whole += b"\r" * whole.endswith(b"\r")
            self._reader.read(plain(_thinned(whole) if is_flood else whole))

    def finish(self, log: bytes) -> None:
        """Other metrics may stand on lines of their own, which were passed over for speed."""
        self.feed(b"\n")
        while self._backlog:
            self.read()
        table, tail = self.table(_OUTPUT), Table(self.query)
        whole_lines = (b"\n" + log)[-_SEARCHED_TAIL:].partition(b"\n")[2]
        TextReader(tail, every_line=True).read(plain(whole_lines))
        has_begun = False  # before its first report, a script prints its settings
        for key, series in tail.series.items():
            has_begun |= series.extras is not None
            if series.extras is None and key not in table.series:
                is_metric = has_begun or series.is_declared or _ends_like_a_metric(series.name)
                (table.others if is_metric else table.settings).append(series)

    def _take(self, size: int) -> bytes:
        pieces = []
        while self._backlog and size > 0:
            pieces.append((piece := self._backlog.popleft())[:size])
            if len(piece) > size:
                self._backlog.appendleft(piece[size:])
            size -= len(pieces[-1])
            self._bytes -= len(pieces[-1])
        return b"".join(pieces)


def _ends_like_a_metric(name: Name) -> bool:
    """As val_f1 does, and loss_weight does not."""
    return bool(usual_goal(re.split(r"[\s_/.-]", name.text)[-1]))


def _thinned(text: bytes) -> bytes:
    """Of many lines that have the same words, the last."""
    if b"\r" in text:
        text = b"\n".join(b"\r".join(line.rsplit(b"\r", 3)[-3:]) for line in text.split(b"\n"))
    shapes = text.translate(None, _NO_LETTERS).split(b"\n")
    kept = set(dict(zip(shapes, count())).values())
    if rare := {shape for shape, lines in Counter(shapes).items() if 1 < lines < _FREQUENT}:
        kept.update(compress(count(), map(rare.__contains__, shapes)))
    return b"\n".join(map(text.split(b"\n").__getitem__, sorted(kept)))
