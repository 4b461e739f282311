"""Following the advice that preprocessing and prediction give.

A case is a few steps that provoke a message, and each way out that the message offers. A step is

- a setting as `--set` takes it, in which `{1}` stands for a group of the message's pattern,
- a dict of files to write, where None deletes one,
- `predict(...)`, `limit(...)`, or any function.

Unless a setting names the source, it is the first file, or the folder at the top of its path.
"""

import re
import shutil
import warnings
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from stepwell import DataWarning, InputError
from stepwell.data.arrays.inputs import array_batches, is_array_input
from stepwell.data.checks import check_data
from stepwell.data.images.inputs import image_batches
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.inputs import table_batches
from stepwell.spec import load_spec, parse_overrides
from stepwell.storage.records.dataset import SPLITS
from support.datasets import Prepared


class predict(NamedTuple):
    source: Any


class limit(NamedTuple):
    """Lowers a limit in stepwell.data, so that a small file exceeds it."""

    name: str
    value: int


class Way(NamedTuple):
    steps: tuple
    like: list | None
    facts: dict


def way(*steps, like=None, **facts):
    """The facts are attributes of `Outcome`, and `like` is steps that give the same inputs.

    With neither, the outcome must be that of the clean data.
    """
    return Way(steps, like, facts)


class Case:
    def __init__(self, steps, pattern, *ways):
        self.steps, self.pattern, self.ways = steps, pattern, ways

    def __str__(self):
        return re.sub(r"[^\w -]", "", self.pattern)[:60]


def clean_data(*steps):
    """A fixture for what these steps give."""

    @pytest.fixture(scope="module")
    def clean(tmp_path_factory):
        with chdir(tmp_path_factory.mktemp("clean")):
            return attempt(steps).data

    return clean


def follow(case, clean, defaults=()):
    before = attempt([*defaults, *case.steps])
    found = re.search(case.pattern, before.said, re.MULTILINE)
    assert found, before.said
    for number, (steps, like, facts) in enumerate(case.ways):
        after = attempt([*defaults, *case.steps, *steps], found.groups())
        assert not after.error, f"way {number}: {after.error}"
        assert not re.search(case.pattern, after.said, re.MULTILINE), f"way {number}"
        assert before.error or after.warnings <= before.warnings, after.said
        for name, expected in facts.items():
            np.testing.assert_equal(getattr(after, name), expected, f"way {number}: {name}")
        if like:
            np.testing.assert_allclose(after.order, attempt([*defaults, *like]).order)
        elif not facts:
            after.assert_equals(clean)


@dataclass
class Outcome:
    data: Prepared | None = None
    encoded: np.ndarray | None = None
    error: str = ""
    messages: list[str] = field(default_factory=list)
    warnings: set[str] = field(default_factory=set)

    @property
    def said(self):
        return "\n".join([self.error, *self.messages])

    @cached_property
    def _source_rows(self):
        return np.concatenate([self.data.array(split, "row") for split in SPLITS])

    @property
    def rows(self):
        return len(self._source_rows if self.encoded is None else self.encoded)

    @property
    def labels(self):
        return self.data.target.labels

    @property
    def values(self):
        """The target columns of a regression."""
        return self.data.target.columns

    @property
    def inputs(self):
        """The kind of each column that the model gets, or else "images"."""
        inputs = self.data.inputs
        return {c.name: c.kind for c in inputs.features} if inputs.kind == "table" else inputs.kind

    @property
    def order(self):
        """How each input orders the rows, which does not depend on the split or on the scale."""
        x = self._x[np.argsort(self._source_rows)]
        return np.argsort(x, axis=0, kind="stable")

    @property
    def _x(self):
        return np.concatenate([self.data.array(split, "x") for split in SPLITS])

    @property
    def counts(self):
        return self.data.manifest.counts

    @property
    def test_rows(self):
        return self.data.array("test", "row")

    def assert_equals(self, clean):
        """A prediction is of the rows that were trained on, and must encode them alike."""
        if self.encoded is None:
            self.data.assert_equals(clean)
        else:
            np.testing.assert_allclose(self.encoded[self._source_rows], self._x, atol=1e-6)


def attempt(steps, groups=()):
    with chdir(mkdtemp(dir=".")), pytest.MonkeyPatch.context() as patch:
        settings, predictions = [], []
        for step in steps:
            if isinstance(step, str):
                settings.append(step.format(None, *groups))
            elif isinstance(step, predict):
                predictions.append(step)
            elif isinstance(step, limit):
                patch.setattr(f"stepwell.data.{step.name}", step.value)
            elif isinstance(step, dict):
                write(step)
            else:
                step()
        first = next(name for step in steps if isinstance(step, dict) for name in step)
        return _run([f"data.source={Path(first).parts[0]}", *settings], predictions[-1:])


def _run(settings, predictions):
    """What `stepwell run --until preprocess` does, and then perhaps what `predict` does."""
    try:
        spec = load_spec({"store": "store"}, parse_overrides(settings), check_data)
        data = Prepared(**spec.data.model_dump(exclude_defaults=True))
        if predictions:
            return _predicted(data, predictions[0].source)
    except InputError as error:
        return Outcome(error=str(error))
    findings = data.manifest.findings
    codes = {each.code for each in findings if each.level == "warning"}
    codes.discard("unscored-class")  # comes of the data being tiny
    return Outcome(data, messages=[each.message for each in findings], warnings=codes)


def _predicted(data, source):
    inputs, findings = data.inputs, []

    def batches():
        if inputs.kind == "images":
            yield from image_batches(source, inputs, 100)
        elif is_array_input(source, inputs):
            yield from array_batches(source, inputs, TableEncoder(inputs))
        else:
            findings.extend((yield from table_batches(source, inputs, TableEncoder(inputs))))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        encoded = np.concatenate([batch.x for batch in batches()])
    return Outcome(data, encoded, messages=[str(each.message) for each in (*caught, *findings)])


def write(files):
    for name, content in files.items():
        path = Path(name)
        if content is None:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write(path, content)


def _write(path, content):
    """The content and the suffix say how. A dict is a folder, an archive or a file of arrays."""
    match content, path.suffix:
        case str(), _:
            path.write_text(content, encoding="utf-8")
        case bytes(), _:
            path.write_bytes(content)
        case Callable(), _:
            content(path)
        case pd.DataFrame(), ".parquet":
            content.to_parquet(path, index=False)
        case pd.DataFrame(), _:
            content.to_csv(path, index=False)
        case np.ndarray(), _:
            Image.fromarray(content).save(path)
        case dict(), ".npz":
            np.savez(path, **content)
        case dict(), ".h5":
            with h5py.File(path, "w") as file:
                file.update(content)
        case dict(), ".zip" | ".tar":
            _write(packed := Path("packed"), content)
            shutil.make_archive(path.with_suffix(""), path.suffix[1:], packed)
            shutil.rmtree(packed)
        case _:
            path.mkdir(exist_ok=True)
            write({path / name: each for name, each in content.items()})


def unpack(archive, folder="unpacked"):
    return lambda: shutil.unpack_archive(archive, folder)


def move(source, destination):
    return lambda: shutil.move(source, destination)
