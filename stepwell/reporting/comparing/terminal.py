"""A comparison in the terminal. Its plot needs no colours, so it reads the same in a log."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table

from stepwell.reporting.comparing import wording
from stepwell.reporting.comparing.wording import SIDES, Curves, Row
from stepwell.reporting.html.charts import Axis
from stepwell.reporting.summary import Json
from stepwell.reporting.views import text
from stepwell.text import counted, number

_COLOURS = {"a": "yellow", "b": "blue"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "dim"}
_MAX_ROWS, _MAX_DIFF_LINES = 12, 40
_PLOT_WIDTH, _PLOT_HEIGHT = 60, 9


def comparison_view(comparison: Json, everything: bool) -> Iterator[RenderableType]:
    for side in SIDES:
        name = text(f"{side.upper()}  {comparison[side]['name']}", f"bold {_COLOURS[side]}")
        yield text("") + name + text(f"  {wording.describe(comparison[side])}")
    for part in wording.TITLES:
        yield from _part(comparison, part, everything)
    tuned = {comparison[s]["objective"]["metric"] for s in SIDES if comparison[s]["objective"]}
    for curves in wording.curves(comparison):
        if everything or curves.metric in tuned:
            yield ""
            yield from _plot(curves, wording.step_name(comparison))
    if rows := wording.score_rows(comparison):
        yield ""
        yield _table("Scores", rows)
    yield ""
    yield text(f"{wording.headline(comparison)}.", "bold")
    yield from map(text, wording.evidence(comparison))


def _part(comparison: Json, part: str, everything: bool) -> Iterator[RenderableType]:
    is_code, title = part == "code", wording.TITLES[part]
    rows = wording.commits(comparison) if is_code else wording.change_rows(comparison, part)
    remark = wording.remark(comparison, part)
    yield ""
    if not (rows or comparison[part]):
        yield text("") + text(f"{title}  ", "bold") + text(remark or "", "dim")
        return
    shown = rows if everything else rows[:_MAX_ROWS]
    yield _table(title, shown) if rows else text(title, "bold")
    yield from _rest(len(rows) - len(shown), "more difference")
    if is_code:
        lines = [line for change in comparison[part] for line in _diff(change)]
        kept = lines if everything else lines[:_MAX_DIFF_LINES]
        yield from (Padding(line, (0, 0, 0, 2), expand=False) for line in kept)
        yield from _rest(len(lines) - len(kept), "more line")
    yield from [text(f"  {remark}", "dim")] * bool(remark)


def _diff(change: Json) -> Iterator[RenderableType]:
    yield text(wording.file_line(change))
    yield from (text(line.expandtabs(), _DIFF_COLOURS.get(line[0], "")) for line in change["diff"])


def _rest(count: int, noun: str) -> list[RenderableType]:
    return [text(f"  and {counted(count, noun)}. To see all, add --all", "dim")] if count else []


def _table(title: str, rows: Sequence[Row]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(title, overflow="fold")
    for side in SIDES:
        table.add_column(side.upper(), header_style=_COLOURS[side], overflow="fold")
    for key, a, b in rows:
        table.add_row(*map(text, (f"  {key}", a, b)))
    return table


def _plot(curves: Curves, step_name: str) -> Iterator[RenderableType]:
    steps, values = zip(*(point for each in curves.points.values() for point in each), strict=True)
    x = Axis.for_values("", steps, margin=0)
    y = Axis.for_values("", values, log=max(values) > 20 * min(values) > 0, margin=0)

    def row_of(share: float) -> int:
        return round((1 - share) * (_PLOT_HEIGHT - 1))

    grid = [[" "] * _PLOT_WIDTH for _ in range(_PLOT_HEIGHT)]
    for side, points in curves.points.items():
        places = [
            (round(x.fraction(step) * (_PLOT_WIDTH - 1)), y.fraction(v)) for step, v in points
        ]
        for column, share in _joined(places).items():
            row = grid[row_of(share)]
            row[column] = side if row[column] == " " else "*"
    labels = {0: number(max(values)), _PLOT_HEIGHT - 1: number(min(values))}
    labels = labels if max(values) > min(values) else {row_of(0.5): labels[0]}
    margin = 2 + max(map(len, labels.values()))
    scale = ", on a log scale" * y.log
    yield text("") + text("Curve  ", "bold") + text(f"{curves.metric}{scale}; * is both", "dim")
    for at, row in enumerate(grid):
        line = text(f"{labels.get(at, ''):>{margin}} │{''.join(row)}")
        for side, colour in _COLOURS.items():
            line.highlight_regex(f"{side}+", colour)
        yield line
    first = f"{step_name} {min(steps):,}"
    yield text(f"{'':{margin}} └{'─' * _PLOT_WIDTH}")
    yield text(f"{'':{margin + 2}}{first}{max(steps):>{_PLOT_WIDTH - len(first)},}")


def _joined(places: Sequence[tuple[int, float]]) -> dict[int, float]:
    """A height for every column from the first point to the last."""
    heights = dict(places)
    for (left, start), (right, end) in pairwise(list(heights.items())):
        between = range(left + 1, right)
        heights |= {at: start + (end - start) * (at - left) / (right - left) for at in between}
    return heights
