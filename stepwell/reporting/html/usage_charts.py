"""The charts of what each training used."""

from collections.abc import Callable, Iterator, Sequence

from stepwell.reporting.html.charts import Axis, Chart
from stepwell.spec import Resources
from stepwell.storage.trial import Trial
from stepwell.text import number

Style = Callable[[Trial], str]


def usage_charts(trainings: Sequence[Trial], asked: Resources, style: Style) -> Iterator[Chart]:
    used = [(t, t.attempt.usage) for t in trainings if t.attempt and t.attempt.usage]
    on_gpus = [(trial, usage) for trial, usage in used if usage.gpu_samples]
    measures = {
        ("CPU", "cores"): ([(t, u.cpu) for t, u in used], asked.cpu),
        ("Memory", "GiB at the peak"): (
            [(t, u.memory / 2**30) for t, u in used if u.memory],
            (asked.memory_bytes or 0) / 2**30,
        ),
        ("GPU", "% of the time busy"): ([(t, 100 * (u.gpu or 0)) for t, u in on_gpus], 100),
        ("GPU memory", "GiB at the peak"): (
            [(t, (u.gpu_memory or 0) / 2**30) for t, u in on_gpus],
            max((u.gpu_capacity or 0 for _, u in on_gpus), default=0) / 2**30,
        ),
    }
    for (title, unit), (points, request) in measures.items():
        if points:
            yield _chart(title, unit, points, request, style)


def _chart(
    title: str, unit: str, points: list[tuple[Trial, float]], request: float, style: Style
) -> Chart:
    positions = [-1 if t.record.number is None else t.record.number for t, _ in points]
    x = Axis.for_values("trial", [-1, 1, *positions])
    x.ticks.pop(-1, None)
    y = Axis.for_values(unit, [0.0, request, *(value for _, value in points)])
    chart = Chart(title, x, y, width=356, height=190)
    if request:
        chart.line([(x.low, request), (x.high, request)], "guide", "asked for")
    for x_value, (trial, value) in zip(positions, points, strict=True):
        chart.dot(x_value, value, style(trial), f"{trial.name}: {number(value, 3)}", 2.5)
    return chart
