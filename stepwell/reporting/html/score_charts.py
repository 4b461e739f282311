"""The charts of the test split."""

from collections.abc import Iterator
from typing import NamedTuple

from stepwell.reporting.html.charts import Axis, Chart
from stepwell.storage.records.step import Evaluation, Fit
from stepwell.storage.records.transform import Label
from stepwell.text import counted

_WIDTH, _HEIGHT = 356, 320
_MAX_GRID_CLASSES, _MAX_MISTAKES = 20, 15


class Confusion(NamedTuple):
    """A grid or, for many classes, the commonest mistakes."""

    labels: list[Label]
    grid: list[list[int]]
    mistakes: list[tuple[int, Label, Label]]


def confusion(counts: list[list[int]], labels: list[Label]) -> Confusion:
    if len(labels) <= _MAX_GRID_CLASSES:
        return Confusion(labels, counts, [])
    cells = (
        (count, true, predicted)
        for true, row in zip(labels, counts, strict=True)
        for predicted, count in zip(labels, row, strict=True)
        if count and true != predicted
    )
    return Confusion(labels, [], sorted(cells, key=lambda cell: -cell[0])[:_MAX_MISTAKES])


def score_charts(evaluation: Evaluation, labels: list[Label]) -> Iterator[Chart]:
    binary = len(labels) == 2
    if evaluation.roc:
        title = f"ROC of {labels[1]!r}" if binary else "ROC of all classes together"
        chart = _unit_square(title, "false positive rate", "true positive rate")
        chart.line([(0, 0), *(point[:2] for point in evaluation.roc), (1, 1)], "accent")
        yield chart
    if bins := evaluation.calibration:
        title = f"Calibration of {labels[1]!r}" if binary else "Calibration of the predicted class"
        chart = _unit_square(title, "predicted probability", "share that came true")
        chart.line((point[:2] for point in bins), "accent thin")
        max_rows = max(rows for *_, rows in bins)
        for predicted, true, rows in bins:
            radius = round(2.5 + 5 * (rows / max_rows) ** 0.5, 1)
            chart.dot(predicted, true, "accent", f"{counted(rows, 'row')}: {true:.0%}", radius)
        yield chart
    for fit in evaluation.fits or []:
        yield from (_predicted_against_true(fit), _residuals(fit))


def _unit_square(title: str, x: str, y: str) -> Chart:
    x_axis, y_axis = (Axis.for_values(label, [0.0, 1.0], margin=0.03) for label in (x, y))
    chart = Chart(title, x_axis, y_axis, _WIDTH, _HEIGHT)
    chart.line([(0, 0), (1, 1)], "guide")
    return chart


def _predicted_against_true(fit: Fit) -> Chart:
    edges = fit.edges
    x_axis, y_axis = (Axis.for_values(label, edges, margin=0.01) for label in ("true", "predicted"))
    chart = Chart(f"Predictions of {fit.target}", x_axis, y_axis, _WIDTH, _HEIGHT)
    max_rows = max(rows for *_, rows in fit.cells)
    for x, y, rows in fit.cells:
        opacity = 0.12 + 0.88 * (rows / max_rows) ** 0.6
        chart.box(edges[x : x + 2], edges[y : y + 2], counted(rows, "row"), opacity)
    chart.line([(edges[0], edges[0]), (edges[-1], edges[-1])], "guide")
    return chart


def _residuals(fit: Fit) -> Chart:
    x_axis = Axis.for_values("predicted minus true", [0.0, *fit.error_edges], margin=0.02)
    y_axis = Axis.for_values("rows", [0, max(fit.errors)], margin=0.02)
    chart = Chart(f"Residuals of {fit.target}", x_axis, y_axis, _WIDTH, _HEIGHT)
    for index, rows in enumerate(fit.errors):
        chart.box(fit.error_edges[index : index + 2], (0, rows), counted(rows, "row"), 0.75)
    chart.line([(0, 0), (0, y_axis.high)], "guide")
    return chart
