"""The metrics that a script's source shows it to report."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from stepwell.api.scaffold.from_script.draft import Draft
from stepwell.spec.objective import Goal, usual_goal
from stepwell.spec.scripts import Call
from stepwell.spec.scripts.operations import with_percent
from stepwell.spec.scripts.values import HOLE, as_text, is_known

Split = Literal["val", "test", "", "train"]
_SPLITS: dict[Split, str] = {
    "val": "val vali valid validation validate eval evaluation dev cv",
    "test": "test testing",
    "train": "train training",
}
_LOGGING = ("info", "warning", "debug", "success", "log")
_PRINTING = ("print", "write", "echo", "secho", "pprint", *_LOGGING)
_BY_NAME = ("log", "add_scalar", "scalar", "log_metric", "report_hyperparameter_tuning_metric")
_BY_DICT = ("log", "log_dict", "log_metrics")
_PAIR = re.compile(rf"([A-Za-z][\w/@. -]*?)['\"]?[ \t]*[:=]?[ \t]*[\[(]?{HOLE}")
_OF_KATIB = re.compile(r"metricName: (\w+), metricValue")
_AVERAGE = {"avg", "average", "mean", "set", "epoch", "final", "total"}
_OF_A_KIND = {"balanced", "macro", "micro", "weighted", "log", "roc", "top1", "top5"}
# Alone, these are more often prose or a setting.
_VAGUE = {"error", "err", "precision", "recall"}


class Metric(NamedTuple):
    name: str
    split: Split
    goal: Goal

    @property
    def is_loss(self) -> bool:
        return bool(re.search("loss|ppl|perplexity", self.name.lower()))


def add_metrics(found: Draft) -> None:
    metrics = reported(found.as_started().calls)
    best = metrics[0] if metrics else None
    found.metrics = [each.name for each in metrics] or ["val_loss"]
    found.goal = best.goal if best and not usual_goal(best.name) else None
    cure = "Have it print a validation score, as in val_loss=0.31, and name that in tune.metric."
    if best is None:
        found.notes.append(
            f"{found.file} shows no metric, so val_loss is a guess. Put the name of the one that "
            "it reports in tune.metric, or have it print a line such as val_loss=0.31."
        )
    elif best.split == "test":
        found.notes.append(
            f"{found.file} shows no validation metric, so the search ranks by {best.name}, whose "
            f"best value will be optimistic. {cure}"
        )
    elif best.split == "train" or (best.is_loss and not best.split):
        found.notes.append(
            f"{found.file} shows no validation metric. If {best.name} is measured on the training "
            f"data, the search will reward overfitting. {cure}"
        )


def reported(calls: list[Call]) -> list[Metric]:
    """The best one to tune comes first.

    A score goes before a loss, which scripts often sum in a way that depends on the batch size.
    """
    found = {
        (*_words(each.name),): each for call in calls for each in _of_call(call, calls) if each
    }
    order = ["val", "test", "", "train"]
    return sorted(found.values(), key=lambda each: (order.index(each.split), each.is_loss))


def _of_call(call: Call, calls: list[Call]) -> Iterator[Metric | None]:
    names = [each for each in call.values[:1] if call.name in _BY_NAME and call.values[1:]]
    if call.name in _BY_DICT:
        names += [name for each in call.values if isinstance(each, dict) for name in each]
    if call.origin == "stepwell.log":
        names += call.keywords
    names += _of_library(call, calls)
    yield from (_named(name) for name in names if isinstance(name, str) and is_known(name))
    is_to_file = call.origin == ".write" or isinstance(call.get("file"), str)
    if call.name in _PRINTING and not is_to_file and not names:
        for line in _printed(call).splitlines():
            yield from _of_line(line)


def _of_library(call: Call, calls: list[Call]) -> list[str]:
    """What it reports by itself."""
    if call.origin.startswith("transformers.") and call.name.endswith("Trainer"):
        return ["eval_loss"] if call.get("eval_dataset") is not None else []
    if call.name.startswith("fit") and (
        call.get("validation_data") or call.get("validation_split")
    ):
        return ["val_loss"] if any("keras" in each.origin for each in calls) else []
    if call.origin.startswith(("xgboost.", "lightgbm.")):
        settings = call.keywords | next((e for e in call.values if isinstance(e, dict)), {})
        return [settings[key] for key in ("eval_metric", "metric") if key in settings]
    return []


def _printed(call: Call) -> str:
    first, *rest = call.args or [""]
    if rest and call.name in _LOGGING and isinstance(first, str):
        return as_text(with_percent(first, rest))
    return " ".join(map(as_text, call.args))


def _of_line(line: str) -> Iterator[Metric | None]:
    yield from map(_named, _OF_KATIB.findall(line))
    for pair in _PAIR.finditer(line):
        own = _named(pair[1].split()[-1])  # a name such as valid_rmse keeps its spelling
        is_whole = own and own.split and "best" not in pair[1].lower()
        yield own if is_whole else _described(_words(pair[1]), line[: pair.start()])


def _described(words: list[str], before: str) -> Metric | None:
    """Of `Average loss` after `Test set:`."""
    split = [word for word in [*_words(before), *words] if _split_in([word])][-1:]
    rest = [word for word in words if word not in _AVERAGE and not _split_in([word])]
    rest = rest[:-1] if rest[-1:] == ["score"] else rest
    if not rest or "best" in words:
        return None
    own = rest[-2:] if rest[-2:-1] and rest[-2] in _OF_A_KIND else rest[-1:]
    return _named("_".join([*split, *own]))


def _named(name: str) -> Metric | None:
    words = [word for word in _words(name) if word not in ("score", "epoch")]
    own = [re.sub(r"(?<=acc)@?\d+$", "", word) for word in words if not _split_in([word])]
    goal = usual_goal(" ".join(own)) if own and usual_goal(own[-1]) else None
    split = _split_in(words)
    if not goal or "best" in words or (not split and own[-1] in _VAGUE):
        return None
    return Metric(name, split, goal)


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9@]+", text.lower())


def _split_in(words: list[str]) -> Split:
    """The last that they name."""
    named = (s for word in reversed(words) for s, names in _SPLITS.items() if word in names.split())
    return next(named, "")
