"""A folder of images as a source: one subfolder for each class, perhaps inside train and test."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stepwell.data import splitting
from stepwell.data.classes import check_class_count
from stepwell.data.epochs import Positions
from stepwell.data.images.files import ImageFiles, too_many_unreadable
from stepwell.data.images.paths import split_in_name
from stepwell.data.images.pixels import Listing, as_text, list_images, unsupported_message
from stepwell.data.images.source import Assignment, ImageSource, move_to_training
from stepwell.data.sources import Progress
from stepwell.data.splitting import TEST, TRAIN, VALIDATION, Keys
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import SPLITS, Counted, counting
from stepwell.storage.records.transform import Classes
from stepwell.text import counted, listing

_label = cache(as_text)
_LEFT_OUT = ("split-ignored", "folders-ignored")
Folders = dict[str, list[str]]  # each image's folders below the root


class LabelledFile(NamedTuple):
    name: str
    label: str
    split: int  # TRAIN, unless a folder says otherwise


class ImageFolder(ImageSource):
    def __init__(self, data: Data, progress: Progress, scratch: Path) -> None:
        found = list_images(Path(data.source))
        labels, self._unsupported = FolderLabels(found, data), len(found.unsupported)
        names = [file.name for file in labels.files]
        self._files = ImageFiles(Path(data.source), names, data, progress, scratch)
        super().__init__(self._files, labels, progress)

    def fingerprint(self) -> str:
        whole = self._files.fingerprint()
        if self._unsupported:  # a dataset that is reused must not lack their warning
            return hashlib.sha256(f"{whole} {self._unsupported}".encode()).hexdigest()
        return whole

    def changed(self) -> bool:
        return self._files.changed()


class FolderLabels:
    def __init__(self, found: Listing, data: Data) -> None:
        self._data = data
        self.files, self.findings = label_images(found)

    def assign(self, readable: Positions, keys: Keys) -> Assignment:
        """Keep the splits that the folders give, and take the others out of training."""
        files = [self.files[at] for at in readable]
        labels, y = np.unique([file.label for file in files], return_inverse=True)
        _require_classes(len(labels), self._data.source)
        marked = np.array([file.split for file in files])
        splits = splitting.fill_missing_splits(marked, np.unique(marked), keys, self._data.split)
        if marked.any() and (taken := splits[splits != marked]).size:
            message = f"The {SPLITS[taken[0]]} images are taken from the training folder."
            self.findings.append(counting(len(taken), note("split-added", message)))
        if len(absent_from_training := np.setdiff1d(y, y[splits == TRAIN])):
            rare = labels[absent_from_training].tolist()
            self.findings.append(move_to_training(splits, np.isin(y, absent_from_training), rare))
        splitting.require_rows(np.bincount(splits, minlength=3), "images", "Add more.")
        return Assignment(Classes(column=None, labels=labels.tolist()), y, keys, readable, splits)


def label_images(found: Listing) -> tuple[list[LabelledFile], list[Finding]]:
    root, foreign = found.folder, found.unsupported
    in_folders = sum("/" in name for name in foreign)
    if in_folders and too_many_unreadable(in_folders, in_folders + len(found.names)):
        raise InputError(f"{root} holds {unsupported_message(foreign)}")
    folders = _strip_wrappers({name: name.split("/")[:-1] for name in found.names})
    files, findings = _labelled(folders)
    if not files:
        raise InputError(
            f"{root} has no stepwell.yaml, and no images in class folders such as cats/1.jpg. "
            "For a table, or one of image paths and labels, name its file and --target."
        )
    _require_classes(len({file.label for file in files}), root)
    reported = sum(f.count for f in findings if isinstance(f, Counted) and f.code in _LEFT_OUT)
    skipped = found.others + len(found.names) - len(files) - reported
    if foreign:
        message = f"Left out {unsupported_message(foreign)}"
        findings.append(counting(len(foreign), warning("unsupported-images", message)))
    if skipped:
        things = counted(skipped, "item")
        message = f"Left out {things}: hidden, not an image, or not in a class folder."
        findings.append(counting(skipped, note("files-ignored", message)))
    return files, findings


def _require_classes(count: int, root: object) -> None:
    if count < 2:
        raise InputError(
            f"{root} has images of only one class, so there is nothing to learn. Name the folder "
            "that holds a folder for each class or, if a table has the labels, that and --target."
        )
    check_class_count(count)


def _strip_wrappers(folders: Folders) -> Folders:
    """Remove leading folders that hold all the others, such as an archive's top folder."""
    while True:
        folders = {name: parts for name, parts in folders.items() if parts}
        tops = {parts[0] for parts in folders.values()}
        if len(tops) != 1 or all(len(parts) == 1 for parts in folders.values()):
            return folders
        folders = {name: parts[1:] for name, parts in folders.items()}


def _labelled(folders: Folders) -> tuple[list[LabelledFile], list[Finding]]:
    tops = {top: split_in_name(top) for top in {parts[0] for parts in folders.values()}}
    named = set(tops.values()) - {None}
    nested = any(len(parts) > 1 for parts in folders.values())
    if TRAIN not in named or (None in tops.values() and not (nested and len(named) > 1)):
        files = [LabelledFile(name, _label(parts[0]), TRAIN) for name, parts in folders.items()]
        return files, list(_class_folder_findings(folders))
    # train.zip, unpacked into a folder of its name, gives train/train/cats.
    single = {top for top, *below in folders.values() if len(below) < 2 or below[0] != top}
    files = [
        LabelledFile(name, _label(below[0 if top in single else 1]), split)
        for name, (top, *below) in folders.items()
        if below and (split := tops[top]) is not None
    ]
    files, findings = _drop_foreign_splits(files)
    return files, [*findings, *_split_folder_findings(folders, tops)]


def _drop_foreign_splits(files: list[LabelledFile]) -> tuple[list[LabelledFile], list[Finding]]:
    """Leave out a split that shares no class with training, such as test/unknown."""
    labels = [{file.label for file in files if file.split == at} for at in range(len(SPLITS))]
    spelt = {label.casefold(): label for label in labels[TRAIN]}
    for label in sorted((labels[VALIDATION] | labels[TEST]) - labels[TRAIN]):
        if other := spelt.get(label.casefold()):
            raise InputError(
                f"The class folders {other!r} and {label!r} differ by case. Rename one."
            )
    foreign = [at for at, found in enumerate(labels) if found and not found & labels[TRAIN]]
    findings: list[Finding] = []
    for at in foreign:
        message = (
            f"The {SPLITS[at]} folder is left out, because training has none of its classes: "
            f"{listing(sorted(labels[at]))}."
        )
        count = sum(file.split == at for file in files)
        findings.append(counting(count, warning("split-ignored", message)))
    return [file for file in files if file.split not in foreign], findings


def _split_folder_findings(folders: Folders, tops: dict[str, int | None]) -> Iterator[Finding]:
    sizes = Counter(top for top, *below in folders.values() if below)
    for split in (*range(len(SPLITS)), None):
        names = sorted(top for top in sizes if tops[top] == split)
        count = sum(sizes[name] for name in names)
        if split is None and names:
            message = f"Left out {counted(count, 'image')} in {listing(names)}, which is no split."
            yield counting(count, warning("folders-ignored", message))
        elif split is not None and len(names) > 1:
            message = (
                f"The folders {listing(names)} together are the {SPLITS[split]} split. "
                "If one does not belong there, move it away."
            )
            yield counting(count, warning("folders-merged", message))


def _class_folder_findings(folders: Folders) -> Iterator[Finding]:
    """Findings that suggest that the user named a folder one level too high."""
    inside = defaultdict(set)
    for top, *below in folders.values():
        inside[top].update(below[:1])
    classes = f"The classes are {listing(sorted(inside))}"
    if len(inside) > 1 and len(shared := set.intersection(*inside.values())) > 1:
        yield warning(
            "nested-classes",
            f"{classes}, yet each holds the folders {listing(sorted(shared))}. "
            "If those are the classes, name the outer ones for their splits: train, val or test.",
        )
    elif divided := {top for top, below in inside.items() if len(below) > 1}:
        message = (
            f"{classes}, so the folders inside {listing(sorted(divided))} are merged. "
            "If those are the classes, name the folder that holds them."
        )
        count = sum(top in divided and bool(below) for top, *below in folders.values())
        yield counting(count, note("folders-merged", message))
    elif len(set(map(split_in_name, inside)) - {None}) > 1:
        yield warning(
            "splits-as-classes",
            f"{classes}. If those are splits, put a folder for each class inside them or, "
            "if a table has the labels, name that and --target.",
        )
