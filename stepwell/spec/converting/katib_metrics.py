"""An Experiment's objective, and where its metrics collector looks for it."""

import re
from collections.abc import Callable
from itertools import count
from pathlib import PurePosixPath

from stepwell.spec.converting.draft import Draft
from stepwell.spec.converting.fields import Field
from stepwell.spec.converting.katib_pods import mount
from stepwell.spec.converting.words import Variable, Word, replaced, text_of

Rewrite = Callable[[Word], Word]
_USUAL_PATHS = {"File": "/var/log/katib/metrics.log", "TensorFlowEvent": "/var/log/katib/tfevent/"}
_UNREADABLE = {
    **dict.fromkeys(("Push", "None"), "does not see what the script sends to Katib's database"),
    "PrometheusMetric": "does not ask the script's server for metrics",
    "Custom": "cannot tell what your own collector would report",
}
# In a regular expression: an escape, a class, or the start of a group that captures.
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|(\((?:\?P?<\w+>|(?!\?)))")


def convert_objective(objective: Field, draft: Draft) -> None:
    name, goal = objective["objectiveMetricName"], objective["type"]
    draft.set("tune.metric", name.text(), name)
    draft.set("tune.goal", goal.choice(("minimize", "maximize")), goal)
    best = strategy = goal.text()[:3]
    for each in objective["metricStrategies"].elements():
        if each["name"].raw == name.raw:
            each["name"].take()
            if (strategy := each["value"].choice(("min", "max", "latest"))) not in (best, "latest"):
                raise each["value"].mistake(
                    f"{strategy} ranks each trial by its worst value. Use {best} or latest."
                )
    draft.set("tune.value", "best" if strategy == best else "last", objective)
    if target := objective["goal"]:
        draft.set("tune.target", target.number(), target)
    draft.leave(objective["additionalMetricNames"], "Stepwell keeps the metrics that it finds.")


def convert_collector(spec: Field, words: list[Word], folder: str, draft: Draft) -> Rewrite:
    """Returns what moves the collector's path, in a word, into the trial's own `folder`."""
    collector, source = spec["collector"]["kind"], spec["source"]
    kind = collector.choice(("StdOut", *_USUAL_PATHS, *_UNREADABLE), "StdOut")
    if kind in _UNREADABLE:
        raise collector.mistake(
            f"Stepwell {_UNREADABLE[kind]}. Have the script print NAME=VALUE and use the kind "
            "StdOut or, if it writes its metrics to a file, use the kind File."
        )
    formats = source["filter"]["metricsFormat"]
    if patterns := list(map(_pattern, formats.elements())):
        draft.set("tune.pattern", patterns if patterns[1:] else patterns[0], formats)
    if kind == "StdOut":
        return lambda word: word
    place = source["fileSystemPath"]
    place["kind"].take(), place["format"].take()  # each line is read as text or JSON, as it is
    path = PurePosixPath(place["path"].text(_USUAL_PATHS[kind]))
    named = _named(path, words)
    if kind == "File":
        _convert_file(place["path"], path, f"${folder}/{path.name}" if named else None, draft)
    elif not named:
        raise place["path"].mistake(
            f"the command does not name {path}, so Stepwell cannot give each trial a folder of "
            "its own for the events. Pass it to the script in args or env."
        )
    elif named[0] != path:  # the folders beside it, such as train, are not the collector's
        draft.set("tune.metrics_file", f"${folder}/{path.name}", place["path"])
    if not named:
        return lambda word: word
    rest = f"/{path.name}" if named[0] == path and kind == "File" else ""
    return lambda word: replaced(word, named[1], lambda _: [Variable(folder), rest])


def _named(path: PurePosixPath, words: list[Word]) -> tuple[PurePosixPath, str] | None:
    """The path or else its folder, whichever the words name, with the pattern that finds it."""
    for each, end in ((path, r"(?![\w.-])"), (path.parent, r"(?=/?(?![\w./-]))")):
        pattern = rf"(?<![\w./-]){re.escape(str(each))}{end}"
        if each.name and any(re.search(pattern, text_of(word)) for word in words):
            return each, pattern
    return None


def _convert_file(origin: Field, path: PurePosixPath, moved: str | None, draft: Draft) -> None:
    draft.set("tune.metrics_file", moved or str(path), origin)
    if not moved and path.is_absolute():
        mount({"mountPath": str(path.parent)}, {"name": "metrics", "emptyDir": {}}, origin, draft)
        draft.note(
            origin,
            f"the command does not name {path}, so only on Kubeflow does each trial have its own. "
            "To run elsewhere, pass the path to the script in args or env.",
        )


def _pattern(field: Field) -> str:
    """Katib takes the first two groups, and allows more."""
    groups = count(1)
    text = field.text()
    pattern = _TOKEN.sub(lambda it: ("(" if next(groups) <= 2 else "(?:") if it[1] else it[0], text)
    if found := re.search(r"\[:\w+:\]|\\[pPQ]", text):
        raise field.mistake(f"Python's regular expressions have no {found[0]}. Spell it out.")
    if next(groups) <= 2:
        raise field.mistake("needs two groups: the metric's name, and its value.")
    return pattern
