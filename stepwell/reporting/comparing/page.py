"""A comparison as one HTML file."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from stepwell.reporting.comparing import wording
from stepwell.reporting.comparing.wording import SIDES
from stepwell.reporting.html.charts import Axis, Chart
from stepwell.reporting.html.page import render_page
from stepwell.reporting.summary import Json

_MAX_CURVES = 8


def render(comparison: Json) -> str:
    step = wording.step_name(comparison)
    curves = wording.curves(comparison)[:_MAX_CURVES]
    return render_page(
        "comparison.html",
        comparison=comparison,
        wording=wording,
        difference=_difference(comparison["paired"]),
        charts=[
            *(_chart(each.metric, step, each.points, comparison) for each in curves),
            *_searches(comparison),
        ],
    )


def _difference(paired: Json) -> Chart | None:
    """The interval, beside the line on which the two would be equal."""
    if not paired["interval"]:
        return None
    x = Axis.for_values(f"B - A in {paired['metric']}", [0.0, *paired["interval"]], margin=0.15)
    chart = Chart("The difference, with its 95% interval", x, Axis("", 0, 1, {}), height=110)
    chart.vertical_line(0, "guide", "no difference")
    chart.line([(end, 0.5) for end in paired["interval"]], "accent", "95% interval")
    chart.dot(paired["difference"], 0.5, "accent", "the difference", radius=5)
    return chart


def _searches(comparison: Json) -> Iterator[Chart]:
    """One chart for both, if they tuned the same metric."""
    by_metric: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for side in SIDES:
        bests = [(each["trials"], each["value"]) for each in comparison[side]["search"]]
        corners = [corner for old, new in pairwise(bests) for corner in (old, (new[0], old[1]))]
        if bests:
            metric = comparison[side]["objective"]["metric"]
            by_metric.setdefault(metric, {})[side] = [*corners, bests[-1]]
    for metric, points in by_metric.items():
        if any(len(each) > 1 for each in points.values()):
            yield _chart(f"The search's best {metric}", "trials", points, comparison)


def _chart(
    title: str, step: str, points: Mapping[str, Sequence[tuple[int, float]]], comparison: Json
) -> Chart:
    steps, values = zip(*(point for each in points.values() for point in each), strict=True)
    y = Axis.for_values("", values, log=max(values) > 20 * min(values) > 0)
    chart = Chart(title, Axis.for_values(step, steps, margin=0.02), y, width=356, height=240)
    for side, line in reversed([*points.items()]):
        chart.line(line, side, comparison[side]["name"])
        chart.dot(*line[-1], side, comparison[side]["name"])
        chart.legend[side] = side.upper()
    return chart
