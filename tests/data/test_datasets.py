import fcntl
import hashlib
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from stepwell import InputError
from stepwell.data import shard_writer, shards
from stepwell.data.datasets import prepare
from stepwell.data.tables import scan as scan
from stepwell.spec import Data
from stepwell.storage import open_store
from stepwell.storage.records.dataset import Shard, SplitContents
from support import Prepared, houses, save


def stored_files():
    return sorted(path for path in Path("store").rglob("*") if path.is_file())


def test_shards_are_plain_contiguous_hdf5_as_the_manifest_describes(clean):
    [shard] = clean.manifest.splits["train"].shards
    path = clean.store.path(shard.key)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == shard.sha256
    with h5py.File(path) as file:
        assert file.attrs["format"] == 1
        assert {name: (data.shape, data.dtype.name) for name, data in file.items()} == {
            "x": ((shard.rows, len(clean.manifest.input_names)), "float32"),
            "y": ((shard.rows, 1), "float64"),
            "key": ((shard.rows,), "uint64"),
            "row": ((shard.rows,), "int64"),
        }
        assert all(data.chunks is None and data.compression is None for data in file.values())
        assert file["y"][:, 0].tolist() == houses().price[file["row"][:]].tolist()


def test_nothing_is_learnt_from_rows_outside_training():
    before = Prepared(save(houses()), "price", id="house_id")
    held_out = [row for row, split in before.split_of_row.items() if split != "train"]
    changed = houses()
    changed.loc[held_out, ["area", "age", "town", "sold", "price"]] = [1e9, None, "Oslo", "?", -1]
    after = Prepared(save(changed), "price", id="house_id")
    assert after.manifest.transform == before.manifest.transform
    assert f"{len(held_out)} in 'town'" in after.message("other-categories")


def test_a_large_table_is_fitted_on_a_sample_from_all_through_it(monkeypatch):
    monkeypatch.setattr(scan, "SAMPLE_CELLS", 0)
    monkeypatch.setattr(scan, "_MIN_SAMPLE_ROWS", 300)
    monkeypatch.setattr("stepwell.data.reading.csv_blocks.BLOCK_BYTES", 10_000)
    prepared = Prepared(save(houses(4000).sort_values("area")), "price")
    assert prepared.columns["area"].scale.median == pytest.approx(115, abs=15)
    assert len(prepared.split_of_row) == 4000


def test_shards_are_reused_until_content_or_settings_change():
    first = Prepared(save(houses()), "price")
    assert not first.reused
    assert Prepared(save(houses(), "moved.csv"), "price").reused
    assert not Prepared(save(houses()), "price", drop=["age"]).reused
    assert not Prepared(save(houses().replace("Zürich", "Zurich")), "price").reused


def test_a_damaged_dataset_is_rebuilt():
    first = Prepared(save(houses()), "price")
    expected = first.array("test", "x")
    first.store.path(first.manifest.splits["test"].shards[0].key).write_bytes(b"cut")
    again = Prepared(save(houses()), "price")
    assert not again.reused
    np.testing.assert_array_equal(again.array("test", "x"), expected)


def test_racing_builders_agree_and_leave_one_copy():
    path = save(houses())
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: Prepared(path, "price").manifest, range(4)))
    assert all(manifest == results[0] for manifest in results)
    assert len(stored_files()) == 5  # three splits, the test rows and the manifest


@pytest.mark.parametrize("error", [KeyboardInterrupt, InputError])
def test_an_interrupt_or_a_changing_source_leaves_nothing(monkeypatch, error):
    def progress(activity, _):
        if activity == "writing shards":
            assert stored_files()
            if error is KeyboardInterrupt:
                raise KeyboardInterrupt
            path.write_text(path.read_text() + "\n")

    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 2000)
    path = save(houses())
    with pytest.raises(error):
        prepare(Data(source=str(path), target="price"), open_store("store"), progress)
    assert stored_files() == []


def test_an_epoch_over_many_shards_yields_every_row_once_with_its_own_inputs(monkeypatch):
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 2000)
    prepared = Prepared(save(houses()), "price")
    assert len(prepared.manifest.splits["train"].shards) > 5
    train, x = prepared.shards("train"), prepared.array("train", "x")
    batches = list(train.shuffled(7, np.random.default_rng(0)))
    assert sorted(np.concatenate(batches)) == list(range(len(x)))
    assert np.ptp(batches[0]) > len(x) / 2
    for rows in batches:
        np.testing.assert_array_equal(train.inputs(rows), x[rows])


def test_200_gb_are_read_in_place_under_the_usual_limit_on_open_files():
    rows = shard_writer.SHARD_BYTES // (3 * 256 * 256)
    Path("store").mkdir()
    with h5py.File("store/shard.h5", "w") as file:  # sparse, so it takes no disk
        file.create_dataset("x", (rows, 3, 256, 256), "u1")[-1] = 7
        for name in ("y", "key", "row"):
            file[name] = np.arange(rows)
    shard = Shard(key="shard.h5", rows=rows, bytes=Path("store/shard.h5").stat().st_size, sha256="")
    contents = SplitContents(shards=[shard] * (200 * 10**9 // shard.bytes + 1))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        split = shards.Shards(open_store("store"), contents)
        assert split.inputs(np.array([0, rows - 1, len(split) - 1])).max(
            axis=(1, 2, 3)
        ).tolist() == [0, 7, 7]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("split", [{}, {"time": "sold"}], ids=str)
def test_shards_and_findings_do_not_depend_on_cores_or_chunks(monkeypatch, split):
    path, manifests = save(houses(3000)), []
    monkeypatch.setattr(shard_writer, "SHARD_BYTES", 50_000)
    monkeypatch.setattr(scan, "SAMPLE_CELLS", 0)
    monkeypatch.setattr(scan, "_MIN_SAMPLE_ROWS", 300)
    for cores, values in (1, 1 << 20), (5, 700):
        monkeypatch.setattr("joblib.cpu_count", lambda cores=cores: cores)
        monkeypatch.setattr("stepwell.data.tables.encoding._PIECE_VALUES", values)
        manifests.append(Prepared(path, "price", split=split).manifest)
        monkeypatch.setattr("stepwell.data.reading.csv_blocks.BLOCK_BYTES", 10_000)
        shutil.rmtree("store")
    one, many = ([s.sha256 for each in m.splits.values() for s in each.shards] for m in manifests)
    assert one == many
    assert manifests[0].findings == manifests[1].findings


def test_a_column_name_is_never_a_path_in_a_shard():
    names = {"area": "m/2", "town": "../x", "age": ".", "price": "€/m²"}
    prepared = Prepared(save(houses().rename(columns=names)), "€/m²")
    assert {"m/2", ".", "../x=Zürich"} <= set(prepared.manifest.input_names)
    assert prepared.target.columns == ["€/m²"]
    with h5py.File(prepared.store.path(prepared.manifest.splits["test"].shards[0].key)) as file:
        assert set(file) == {"x", "y", "key", "row"}


def test_shards_are_read_where_they_cannot_be_locked():
    prepared = Prepared(save(houses()), "price")
    expected = prepared.array("test", "y")
    with prepared.store.path(prepared.manifest.splits["test"].shards[0].key).open("rb") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="lock"):
            h5py.File(other.name, locking=True)
        np.testing.assert_array_equal(prepared.shards("test").y, expected)
