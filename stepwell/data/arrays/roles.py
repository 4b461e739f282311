"""Which of a file's arrays are the inputs and the target, and which split each belongs to."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from stepwell.data.arrays.files import Array, flatten_row_vectors, list_arrays
from stepwell.data.splitting import SPLIT_NAMES, TRAIN
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.spec.data import Format
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import SPLITS, counting
from stepwell.text import counted, listing

INPUT_NAMES = ("x", "data", "images", "image", "imgs", "features", "inputs", "input", "arr_0")
_TARGET_NAMES = ("y", "labels", "label", "targets", "target")
_SPLIT = "|".join(sorted(SPLIT_NAMES, key=len, reverse=True))
_SPLIT_WORD = re.compile(rf"(?:^|(?<=[\W_])|(?<=^[xy]))({_SPLIT})(?:_?set)?(?=[\W_]|[xy]?$)")
_MIN_IMAGE_SIDE = 4
_NAME_TARGET = "data.target: name the array to predict, here or with --target"

Part = dict[str, Array]  # by role, which is an array's name without the split's word


class Layout(NamedTuple):
    parts: dict[int, Part]  # by split. Each has the arrays that are used, all of one length
    inputs: list[str]  # one array of rows or images, or else an array for each column
    targets: list[str]
    others: dict[str, str]  # the roles of the spec's id, weight and split arrays, by name
    findings: list[Finding]

    @property
    def holds(self) -> Format:
        _, *sides = self.parts[TRAIN][self.inputs[0]].shape
        series = len(sides) == 2 and min(sides) < _MIN_IMAGE_SIDE  # as of a sensor with three axes
        return "images" if len(sides) > 1 and not series else "table"


def infer_layout(data: Data) -> Layout:
    path = Path(data.source)
    arrays = flatten_row_vectors(list_arrays(path))
    if len(arrays) < 2:
        raise InputError(
            f"{path} has {show(arrays)}, and training needs both inputs and a target. "
            "Save them in one file, as numpy.savez('data.npz', x=inputs, y=labels) does."
        )
    parts = group_by_split(arrays)
    training = parts[TRAIN]
    others = {name: find_role(name, training, path, key) for key, name in _named(data).items()}
    targets = [find_role(name, training, path, "target") for name in data.targets]
    free = {role: each for role, each in training.items() if role not in others.values()}
    inputs = _inputs(data, free, targets)
    targets = targets or [_target(free, inputs, path)]
    if len(parts) > 1 and data.split.by:
        raise InputError(f"data.split: {path} is split already, by the names of its arrays.")
    roles = list(dict.fromkeys([*inputs, *targets, *others.values()]))
    complete, findings = _complete_parts(parts, roles, inputs[0], path)
    used = {each.name for part in complete.values() for each in part.values()}
    if unused := [each for each in arrays if each.name not in used]:
        findings.append(counting(len(unused), note("arrays-unused", f"Not used: {show(unused)}.")))
    return Layout(complete, inputs, targets, others, findings)


def group_by_split(arrays: list[Array]) -> dict[int, Part]:
    """Group by names such as x_train, trainX and train/x. A plain x beside x_test is training."""
    parts: dict[int | None, Part] = {}
    for array in arrays:
        split, role = _parse_name(array.name)
        if role in parts.setdefault(split, {}):  # such as x_val beside x_dev
            role = array.name
        parts[split][role] = array
    plain = parts.pop(None, {})
    if TRAIN not in parts and any(_alike(plain, part) for part in parts.values()):
        parts[TRAIN], plain = plain, {}
    training = parts.get(TRAIN, {})
    held_out = any(_alike(training, part) for part in parts.values() if part is not training)
    # train_idx beside the data is no split of it, nor is a column such as test_score or std_dev.
    if not _wide(training) and (_wide(plain) or len(training) < 2 or (plain and not held_out)):
        return {TRAIN: {array.name: array for array in arrays}}
    if len(parts) == 1:
        return {TRAIN: plain | training}
    return {split: parts[split] for split in range(len(SPLITS)) if split in parts}


def find_role(name: str, part: Part, path: Path, key: str = "") -> str:
    """The role that `name` refers to. `key` is the spec's key, for the error message."""
    name = name.strip("/")
    exact = [role for role, each in part.items() if name in (role, each.name)]
    folded = name.casefold()
    loose = [role for role, each in part.items() if folded in (role, each.name.casefold())]
    for matches in (exact, loose, named_like(part, [folded])):
        if len(matches) == 1:
            return matches[0]
    setting = key and f"data.{key}: "
    raise InputError(f"{setting}{path} has no array {name!r}. It has {show(part.values())}.")


def named_like(part: Part, names: Iterable[str]) -> list[str]:
    return [role for role in part if role.rpartition("/")[2].casefold() in names]


def show(arrays: Iterable[Array]) -> str:
    return listing(arrays, 12) or "no arrays"


def _parse_name(name: str) -> tuple[int | None, str]:
    name = re.sub(rf"^({_SPLIT})(?=[A-Z])", r"\1_", name).casefold()  # trainImages
    found = _SPLIT_WORD.search(name)
    role = found and re.sub(r"^[\W_]+|[\W_]+$|(?<=[\W_])[\W_]", "", name.replace(found[0], "", 1))
    return (SPLIT_NAMES[found[1]], role) if found and role else (None, name)


def _wide(part: Part) -> Part:
    return {role: each for role, each in part.items() if len(each.shape) > 1}


def _alike(one: Part, other: Part) -> bool:
    shared = one.keys() & other.keys()
    return len(shared) > 1 or bool(shared & _wide(one).keys())


def _named(data: Data) -> dict[str, str]:
    return {".".join(key): name for key, name in data.roles.items()}


def _inputs(data: Data, free: Part, targets: list[str]) -> list[str]:
    path = Path(data.source)
    if data.inputs:
        return [find_role(data.inputs, free, path, "inputs")]
    rest = {role: each for role, each in free.items() if role not in targets}
    labels = [] if targets else named_like(rest, _TARGET_NAMES)
    rest = {role: each for role, each in rest.items() if role not in labels}
    wide = _wide(rest)
    if (goal := targets or labels) and all(each.width == 1 for each in wide.values()):
        rows = free[goal[0]].shape[0]
        columns = [role for role, each in rest.items() if each.shape[0] == rows]
        if columns and len(named_like(wide, INPUT_NAMES)) != 1:
            return columns
    if len(found := named_like(wide, INPUT_NAMES) or list(wide)) == 1:
        return found
    key = "data.inputs: name the array to learn from" if found or targets else _NAME_TARGET
    raise InputError(f"{key}. {path} has {show(free.values())}.")


def _target(free: Part, inputs: list[str], path: Path) -> str:
    rows = free[inputs[0]].shape[0]
    rest = {role: each for role, each in free.items() if role not in inputs}
    fitting = [role for role, each in rest.items() if each.shape[0] == rows]
    if len(found := named_like(rest, _TARGET_NAMES) or fitting) != 1:
        raise InputError(f"{_NAME_TARGET}. {path} has {show(free.values())}.")
    return found[0]


def _complete_parts(
    parts: dict[int, Part], roles: list[str], inputs: str, path: Path
) -> tuple[dict[int, Part], list[Finding]]:
    complete: dict[int, Part] = {}
    findings: list[Finding] = []
    for split, part in parts.items():
        if not (absent := [role for role in roles if role not in part]):
            complete[split] = {role: part[role] for role in roles}
            _require_same_shapes(complete[split], complete[TRAIN], path)
        elif inputs in part:
            rows = part[inputs].shape[0]
            message = f"Left out {counted(rows, 'row')} with no {absent[0]!r}: {part[inputs]}."
            findings.append(counting(rows, warning("split-ignored", message)))
    return complete, findings


def _require_same_shapes(part: Part, training: Part, path: Path) -> None:
    if len({each.shape[0] for each in part.values()}) > 1:
        raise InputError(
            f"In {path}, {show(part.values())} differ in length. The first axis must count the "
            "examples. Transpose them, or name others in data.inputs and data.target."
        )
    for role, each in part.items():
        if each.shape[1:] != training[role].shape[1:]:
            raise InputError(f"In {path}, the rows of {each} and {training[role]} differ in shape.")
