"""Helpers that several test files share."""

import importlib
import json
import os
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from PIL import Image

import stepwell
from rig import warm
from rig.programs import ROOT
from rig.programs import free_port as free_port
from rig.programs import need as need
from rig.programs import python_beside_katib as python_beside_katib
from rig.programs import unavailable as unavailable
from stepwell.data.datasets import prepare
from stepwell.data.shards import Shards
from stepwell.spec import Data, parse_overrides
from stepwell.storage import open_store
from stepwell.storage.records.dataset import SPLITS
from stepwell.storage.records.trial import Attempt, TrialRecord
from stepwell.storage.runs import find_run
from stepwell.storage.trial import Trial

COMMAND = [sys.executable, "-m", "stepwell"]
TINY = {"train.epochs": 2, "train.params": {"width": 8, "depth": 1}, "train.resources.gpu": 0}
TINY["register.export"] = []  # it takes seconds
# No client may fall back on a cloud's address, its metadata service, or the user's own settings.
NO_DEFAULT_HOSTS = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:1",
    "NO_GCE_CHECK": "true",
    "KUBECONFIG": os.devnull,
    "KF_PIPELINES_SA_TOKEN_PATH": os.devnull,
}


def cli(*arguments, **options):
    """Run `stepwell` in a process of its own, which is a fork of the warm one."""
    return warm.run([*COMMAND, *arguments], **options)


def cli_json(*arguments, status=0, **options):
    result = cli(*arguments, "--json", **options)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def as_flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def from_benchmarks(name):
    """Their folder is on the path only meanwhile, since both have a module `sweeps`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return importlib.import_module(name)


def real_data(name):
    return _shared(f"data/{name}")


def upstream(name):
    """One of Kubeflow's own schemas."""
    return _shared(f"upstream/{name}")


def _shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"shared/{name} is not beside this checkout")
    return path


def houses(rows=300, seed=0):
    """A table with an id, numbers, blanks, a category and a date, and a price that follows."""
    random = np.random.default_rng(seed)
    area = random.uniform(30, 200, rows).round(1)
    town = random.choice(["Zürich", "São Paulo", "New York, NY"], rows)
    age = random.integers(0, 80, rows).astype(float)
    sold = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D")
    price = 3000 * area + 200_000 * (town == "Zürich") + random.normal(0, 5000, rows)
    return pd.DataFrame(
        {
            "house_id": [f"H{seed}-{row:05}" for row in range(rows)],
            "area": area,
            "age": np.where(random.random(rows) < 0.1, np.nan, age),
            "town": town,
            "sold": sold.strftime("%Y-%m-%d"),
            "price": price.round(),
        }
    )


def save(frame, name="table.csv", **options):
    path = Path(name).resolve()
    if path.suffix == ".parquet":
        frame.to_parquet(path, index=False)
    else:
        frame.to_csv(path, index=False, **options)
    return path


def pictures(folder, each=30, colours=("red", "blue"), size=(20, 16), seed=0):
    """Class folders of noisy pictures, each class in the colour that it is named after."""
    random = np.random.default_rng(seed)
    for colour in colours:
        Path(folder, colour).mkdir(parents=True)
        for number in range(each):
            plain = np.asarray(Image.new("RGB", size, colour), dtype=float)
            noisy = (plain * 0.6 + random.uniform(0, 100, plain.shape)).astype(np.uint8)
            Image.fromarray(noisy).save(Path(folder, colour, f"{number}.png"))
    return Path(folder).resolve()


class Prepared:
    """A dataset, preprocessed into the working directory's store."""

    def __init__(self, source, target=None, **settings):
        self.store = open_store("store")
        data = Data(source=str(source), target=target, **settings)
        self.manifest, self.reused = prepare(data, self.store, lambda *_: None)
        self.inputs, self.target = self.manifest.transform.inputs, self.manifest.transform.target

    def shards(self, split):
        return Shards(self.store, self.manifest.splits[split])

    def array(self, split, name):
        import h5py

        parts = []
        for shard in self.manifest.splits[split].shards:
            with h5py.File(self.store.path(shard.key)) as file:
                parts.append(file[name][:])
        return np.concatenate(parts)

    @property
    def split_of_row(self):
        return {int(row): split for split in SPLITS for row in self.array(split, "row")}

    @property
    def columns(self):
        return {column.name: column for column in self.inputs.columns}

    def message(self, code):
        return " ".join(f.message for f in self.manifest.findings if f.code == code)

    def assert_equals(self, other):
        for split in SPLITS:
            for name in ("x", "y", "key"):
                np.testing.assert_allclose(self.array(split, name), other.array(split, name))


def trial_record(number, outcome, params=None, stage=1):
    """A trial that exists in memory only. `outcome` is a value, a cause, or None while it runs."""
    if outcome is None:
        attempt = Attempt(number=1)
    elif isinstance(outcome, str):
        attempt = Attempt(number=1, state="failed", cause=outcome, error="the reason")
    else:
        attempt = Attempt(number=1, state="succeeded", value=outcome)
    record = TrialRecord(
        kind="baseline" if number is None else "search",
        number=number,
        stage=stage,
        params=params or {"lr": 0.1},
    )
    return Trial(open_store("store"), f"runs/r/trials/{number}", record, attempt)


def form_and_spec(path):
    """A compiled pipeline's defaults, and the spec inside it."""
    pipeline, *_ = yaml.safe_load_all(Path(path).read_text())
    fields = pipeline["root"]["inputDefinitions"]["parameters"]
    form = {name: field["defaultValue"] for name, field in fields.items()}
    form = {name: int(value) if isinstance(value, float) else value for name, value in form.items()}
    spec = pipeline["root"]["dag"]["tasks"]["finish"]["inputs"]["parameters"]["spec"]
    return form, spec["runtimeValue"]["constant"]


def shown(task, artifact):
    """The file of what a task of the last run under kfp.local shows in the UI."""
    [path] = Path("kfp").glob(f"*/{task}/{artifact}")
    return path


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def command_spec(command, settings=(), **files):
    """Write project/, with a spec for this command and a Python file for each keyword."""
    write({f"project/{name}.py": text for name, text in files.items()})
    keys = {"name": "own", "train": {"command": command}, "tune": {"metric": "loss"}}
    for override in parse_overrides(dict(settings)):
        override.apply(keys)
    write({"project/stepwell.yaml": json.dumps(keys)})
    return "project"


def run_command(command, settings=(), **files):
    return stepwell.run(command_spec(command, settings, **files), quiet=True)


def last_run():
    return find_run(open_store(".stepwell"), "last")


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
