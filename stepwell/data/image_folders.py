"""What a tree of folders says about its images: a class for each, and perhaps a split."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from stepwell.data.images import list_images
from stepwell.data.splitting import SPELLINGS, TEST, TRAIN, VALIDATION
from stepwell.errors import InputError
from stepwell.records.base import Finding, note, warning
from stepwell.records.dataset import SPLITS
from stepwell.text import counted, listing

Folders = dict[Path, tuple[str, ...]]  # each image's folders below the root


class Labelled(NamedTuple):
    path: Path
    label: str
    split: int  # TRAIN, unless a folder says otherwise


def label_images(root: Path) -> tuple[list[Labelled], list[Finding]]:
    images, others = list_images(root)
    folders = {path: path.relative_to(root).parts[:-1] for path in images if path.parent != root}
    tops = {top: _split_named(top) for top in {parts[0] for parts in folders.values()}}
    named = set(tops.values()) - {None}
    nested = any(len(parts) > 1 for parts in folders.values())
    if TRAIN in named and (None not in tops.values() or (nested and len(named) > 1)):
        files, findings = _known_classes(
            [
                Labelled(path, _label(parts[1]), split)
                for path, parts in folders.items()
                if len(parts) > 1 and (split := tops[parts[0]]) is not None
            ]
        )
    else:
        files = [Labelled(path, _label(parts[0]), TRAIN) for path, parts in folders.items()]
        findings = _one_level_too_high(folders)
    if not files:
        raise InputError(
            f"{root} has no stepwell.yaml, and no images in class folders such as cats/1.jpg. "
            "For a table, name its file."
        )
    if passed_over := others + len(images) - len(files):
        things = counted(passed_over, "item")
        message = f"Left out {things}: hidden, not an image, or not in a class folder."
        findings.append(note("files-ignored", message))
    return files, findings


def _split_named(folder: str) -> int | None:
    """Such as Train, seg_train or train2017."""
    words = re.findall(r"[a-z]+", folder.lower())
    return next((SPELLINGS[word] for word in words if word in SPELLINGS), None)


def _label(folder: str) -> str:
    return os.fsencode(folder).decode(errors="backslashreplace")


def _known_classes(files: list[Labelled]) -> tuple[list[Labelled], list[Finding]]:
    """Leave out a split that shares no class with training, such as test/unknown."""
    labels = [{file.label for file in files if file.split == at} for at in range(len(SPLITS))]
    spelt = {label.casefold(): label for label in labels[TRAIN]}
    for label in sorted((labels[VALIDATION] | labels[TEST]) - labels[TRAIN]):
        if other := spelt.get(label.casefold()):
            raise InputError(
                f"The class folders {other!r} and {label!r} differ by case. Rename one."
            )
    foreign = [at for at, found in enumerate(labels) if found and not found & labels[TRAIN]]
    findings = [
        warning(
            "split-ignored",
            f"The {SPLITS[at]} folder is left out, because training has none of its classes: "
            f"{listing(sorted(labels[at]))}.",
        )
        for at in foreign
    ]
    return [file for file in files if file.split not in foreign], findings


def _one_level_too_high(folders: Folders) -> list[Finding]:
    inside = defaultdict(set)
    for top, *below in folders.values():
        inside[top].update(below[:1])
    shared = set.intersection(*inside.values()) if len(inside) > 1 else set()
    if len(shared) < 2:
        return []
    message = (
        f"The classes are {listing(sorted(inside))}, yet each holds the folders "
        f"{listing(sorted(shared))}. If those are the classes, name the outer ones train and test."
    )
    return [warning("nested-classes", message)]
