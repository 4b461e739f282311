"""Reading metrics without a run around it."""

import shlex
from pathlib import Path
from types import SimpleNamespace

from stepwell.runner.metrics import ALL_SOURCES, Metrics
from stepwell.runner.metrics.query import Query
from stepwell.storage.trial import Success

FIELDS = {"tune.metric": "metric", "tune.series": "series", "tune.metrics_file": "file"}


def reader(metric="loss", earlier=(), **query):
    folders = {name: Path(name).absolute() for name in ("result", "logs", "work")}
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
    space = SimpleNamespace(reports=Path("logged"), **folders)
    return Metrics(space, ALL_SOURCES, earlier, Query(metric, **query))


def heard(output="", metric="loss", writing=lambda: None, **options):
    """What is read from a program that prints this, and writes its files."""
    output = output if isinstance(output, bytes) else output.encode()
    metrics = reader(metric, **options)
    writing()
    metrics.feed(output)
    metrics.finish(output)
    return metrics


def result(*arguments, **options):
    """The value or, without one, the cause."""
    outcome = heard(*arguments, **options).outcome()
    return outcome.value if isinstance(outcome, Success) else outcome.cause


def steps(metrics):
    points = [point for point in metrics.curve.points() if metrics.name in point.metrics]
    return {point.step: point.metrics[metrics.name] for point in points}


def advised(line):
    """The options of `heard` that follow the `--set` flags in this line."""
    words = shlex.split(line[line.index("--set") :])
    settings = dict(word.split("=", 1) for word in words if word != "--set")
    pattern = {"patterns": (settings["tune.pattern"],)} if "tune.pattern" in settings else {}
    return pattern | {FIELDS[key]: value for key, value in settings.items() if key in FIELDS}
