"""Small datasets to train on, and what preprocessing makes of them."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from stepwell.data.datasets import prepare
from stepwell.data.shards import Shards
from stepwell.spec import Data
from stepwell.storage import open_store
from stepwell.storage.records.dataset import SPLITS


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


def save_in_parts(frame, cuts, **options):
    """Into the folder sales, with a new file from each of these rows on."""
    Path("sales").mkdir()
    for number, (start, stop) in enumerate(pairwise([0, *cuts, None])):
        save(frame[start:stop], f"sales/{number}.csv", **options)
    return Path("sales").resolve()


def checksums(manifest):
    return [shard.sha256 for shard in manifest.shards]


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
