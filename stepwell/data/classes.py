"""Findings about a dataset's classes: similar names, imbalance, and classes missing in a split."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stepwell.data.reading.categories import folded
from stepwell.errors import InputError
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import SPLITS, SplitContents, SplitName
from stepwell.storage.records.transform import Classes, Label
from stepwell.text import listing

MAX_CLASSES = 100_000
_IMBALANCE_RATIO = 4  # times as many rows in the commonest class as in the rarest


def check_class_count(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(f"There are {count:,} classes, and there may be {MAX_CLASSES:,}.")


def class_findings(classes: Classes, splits: dict[SplitName, SplitContents]) -> Iterator[Finding]:
    yield from _similar(classes)
    yield from _imbalanced(classes.labels, splits["train"].class_counts or [])
    for split in SPLITS[1:]:
        counts = zip(classes.labels, splits[split].class_counts or [], strict=True)
        if absent := [label for label, count in counts if not count]:
            message = f"The {split} split has no {listing(absent)}, so its scores omit them."
            yield warning("unscored-class", message)


def _similar(classes: Classes) -> Iterator[Finding]:
    alike = defaultdict(list)
    for label in classes.labels:
        plain = folded(str(label), keep_case=classes.column is not None)  # a table's is settled
        alike[plain.replace(" ", "")].append(label)
    if sets := [listing(each, 4) for each in alike.values() if len(each) > 1]:
        yield warning(
            "similar-classes",
            "Some classes differ only in case, spaces or a final full stop, and are kept apart: "
            f"{'; '.join(sets[:3])}{'; and more' if sets[3:] else ''}. "
            "If they mean the same, spell them alike in the data.",
        )


def _imbalanced(labels: list[Label], counts: list[int]) -> Iterator[Finding]:
    if max(counts) < _IMBALANCE_RATIO * min(counts):
        return
    order, total = np.argsort(np.negative(counts), kind="stable"), sum(counts)
    shares = [f"{100 * counts[at] / total:.3g}% are {labels[at]!r}" for at in order]
    shown = shares if len(shares) <= 6 else [*shares[:3], "…", *shares[-2:]]
    yield note(
        "imbalanced-classes",
        f"The classes are imbalanced in training: {', '.join(shown)}. If the rare ones matter as "
        "much, set train.balance: true and tune.metric: balanced_accuracy or, if you have a "
        "train.command, weight the classes in it.",
    )
