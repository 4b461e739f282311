"""A user's own HDF5 and NPZ files."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from stepwell import InputError
from stepwell.data.arrays import files as array_files
from stepwell.data.arrays import images as array_images
from stepwell.data.arrays.inputs import array_batches
from stepwell.data.checks import check_data
from stepwell.data.images.inputs import image_batches
from stepwell.data.tables.encoding import TableEncoder
from stepwell.spec import load_spec
from support import Prepared, save

RNG = np.random.default_rng(0)
PHOTOS = RNG.integers(0, 256, (60, 8, 8, 3), np.uint8)
ROWS = RNG.normal(size=(60, 3))
LABELS = np.arange(60) % 3


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr(array_files, "_BLOCK_BYTES", 3000)
    monkeypatch.setattr(array_files, "_BLOCK_CELLS", 50)


def npz(arrays, write=np.savez):
    write("data.npz", **arrays)
    return Path("data.npz").resolve()


def hdf5(arrays, **options):
    with h5py.File("data.h5", "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)
    return Path("data.h5").resolve()


def prepared(path, **data):
    """With what loading finds out."""
    keys = load_spec({"data": {"source": path, **data}}, check_data=check_data).data
    return Prepared(**keys.model_dump(exclude_defaults=True))


def in_order(found, name):
    rows, values = (
        np.concatenate([found.array(split, each) for split in found.manifest.splits])
        for each in ("row", name)
    )
    return values[np.argsort(rows)]


@pytest.fixture(scope="module")
def as_csv(prepare_once):
    frame = pd.DataFrame(ROWS, columns=["x0", "x1", "x2"]).assign(y=LABELS)
    return prepare_once(lambda: save(frame), "y")


@pytest.mark.parametrize(
    "written",
    [
        lambda: npz({"X": ROWS, "y": LABELS}),
        lambda: npz({"arr_0": np.asfortranarray(ROWS), "arr_1": LABELS}, np.savez_compressed),
        lambda: npz({"X": ROWS, "y": LABELS, "train_idx": [0, 1], "test_idx": [2]}),
        lambda: npz({"spectra": ROWS.astype(">f8"), "labels": np.eye(3)[LABELS]}),
        lambda: hdf5({"lab/data": ROWS, "lab/target": LABELS[:, None]}, compression="gzip"),
        lambda: npz({"x0": ROWS[:, 0], "x1": ROWS[:, 1], "x2": ROWS[:, 2], "y": LABELS}),
    ],
    ids=["plain", "by column", "with indices", "one-hot", "in a group", "an array for each column"],
)
def test_rows_give_the_shards_of_the_same_table(written, as_csv):
    found = prepared(written())
    found.assert_equals(as_csv)
    assert found.target.labels == [0, 1, 2]


def test_a_structured_array_is_a_table_with_its_own_names():
    records = np.rec.fromarrays(
        [ROWS[:, 0], np.array([b"a", b"b"] * 30), ROWS[:, 1]], names="u,v,w"
    )
    found = prepared(hdf5({"table": records}), target="w")
    assert [column.kind for column in found.columns.values()] == ["numeric", "categorical"]
    np.testing.assert_allclose(in_order(found, "y")[:, 0], ROWS[:, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.transpose(0, 3, 1, 2),
        lambda x: (x / 255).astype(np.float32),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.int64),
    ],
    ids=["NHWC", "NCHW", "0 to 1", "0 to 255", "int64"],
)
@pytest.mark.parametrize(
    "write", [npz, lambda arrays: hdf5(arrays, chunks=True, compression="lzf")]
)
def test_images_keep_their_pixels_in_any_form(form, write):
    found = prepared(write({"images": form(PHOTOS), "labels": LABELS}))
    np.testing.assert_array_equal(in_order(found, "x"), PHOTOS.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(in_order(found, "y"), LABELS)
    assert found.manifest.counts.get("pixels-rescaled", 0) == 60 * (form(PHOTOS).dtype != np.uint8)


def test_prediction_sees_floats_as_training_did_and_refuses_another_scale():
    found = prepared(npz({"x": PHOTOS / 255, "y": LABELS}))
    for given in (PHOTOS / 255, PHOTOS, "data.npz"):
        x = np.concatenate([batch.x for batch in image_batches(given, found.inputs, 25)])
        np.testing.assert_array_equal(x, in_order(found, "x"))
    with pytest.raises(InputError, match="not on training's scale of 0 to 1"):
        next(image_batches(PHOTOS * 1.0, found.inputs, 25))


def test_greys_are_resized_as_files_are_and_holes_are_counted():
    greys = PHOTOS[:, :, :6, 0]
    for at, grey in enumerate(greys):
        Path(f"files/{at // 30}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(grey).save(f"files/{at // 30}/{at:02}.png")
    found = prepared(npz({"x": greys, "y": LABELS}), image_size=4)
    expected = in_order(Prepared("files", image_size=4), "x")
    np.testing.assert_array_equal(in_order(found, "x"), expected)
    holes = np.where(greys == 7, np.nan, greys / 50 - 2)
    found = prepared(npz({"x": holes, "y": LABELS}))
    assert found.inputs.levels == (-2, pytest.approx(3.1))
    assert found.manifest.counts["unreadable-values"] == (greys == 7).sum()


@pytest.mark.parametrize("x", [ROWS, PHOTOS], ids=["rows", "pictures"])
@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test y_test",
        "train/images train/labels test/images test/labels",
        "trainX trainY testX testY",
        "train_set_x train_set_y test_set_x test_set_y",
        "x y x_test y_test",
    ],
)
def test_names_give_the_splits(x, names):
    parts = (x[:50], LABELS[:50], x[50:], LABELS[50:])
    splits = prepared(hdf5(dict(zip(names.split(), parts, strict=True)))).split_of_row
    assert sorted(row for row in splits if splits[row] == "test") == list(range(50, 60))
    assert {splits[row] for row in range(50)} == {"train", "validation"}


def test_what_is_not_used_is_counted():
    arrays = {"x_train": PHOTOS, "y_train": np.where(np.arange(60) == 4, np.nan, LABELS)}
    found = prepared(npz(arrays | {"x_test": PHOTOS[:7], "names": np.array([{}, None])}))
    counts = {"split-ignored": 7, "arrays-unused": 2, "rows-without-target": 1}
    assert found.manifest.counts == counts
    np.testing.assert_array_equal(in_order(found, "x")[4], PHOTOS[5].transpose(2, 0, 1))


@pytest.mark.parametrize("kind", ["S8", h5py.string_dtype()])
def test_labels_in_bytes_are_text(kind):
    names = np.array([b"cat", "bär".encode(), b"a/b"], kind)[LABELS]
    assert prepared(hdf5({"x": PHOTOS, "y": names})).target.labels == ["a/b", "bär", "cat"]


@pytest.mark.parametrize("x", [ROWS, PHOTOS], ids=["rows", "pictures"])
def test_other_arrays_are_targets_weights_and_groups(x):
    arrays = {"a": x, "b": x, "c": ROWS[:, :2], "w": LABELS + 1, "site": np.arange(60) % 30}
    found = prepared(
        npz(arrays), inputs="b", target="c", weight="w", split={"group": "site", "seed": 1}
    )
    assert found.target.columns == ["c0", "c1"]
    np.testing.assert_allclose(in_order(found, "weight"), LABELS + 1)
    splits = found.split_of_row
    assert all(split == splits[row % 30] for row, split in splits.items())


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("arrays", "data", "reason"),
    [
        ({"x": ROWS * 1j, "y": LABELS}, {}, "holds complex128"),
        ({"x": ROWS, "y": np.array([Trap()] * 60)}, {}, "holds Python objects"),
        ({"x": ROWS, "y": LABELS * 0}, {}, "only one value"),
        ({}, {}, "has no arrays"),
    ],
)
def test_a_mistake_names_its_cause(arrays, data, reason):
    with pytest.raises(InputError, match=reason):
        prepared(npz(arrays), **data)
    assert not Path("sprung").exists()


@pytest.mark.parametrize("write", [npz, hdf5])
def test_a_file_that_is_cut_short_is_refused(write):
    path = write({"x": PHOTOS, "y": LABELS})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot be read as arrays"):
        prepared(path)


@pytest.mark.parametrize("way", ["link", "virtual", "storage"])
def test_hdf5_never_reaches_another_file(way):
    other = str(hdf5({"x": ROWS}).rename("other.h5"))
    with h5py.File(hdf5({"y": LABELS}), "a") as file:
        if way == "link":
            file["x"] = h5py.ExternalLink(other, "x")
        elif way == "storage":
            file.create_dataset("x", (60, 3), "u1", external=other)
        else:
            layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
            layout[:] = h5py.VirtualSource(other, "x", ROWS.shape)
            file.create_virtual_dataset("x", layout)
    with pytest.raises(InputError, match=r"'x' in .* leads to another file"):
        prepared("data.h5")


def test_limits_are_met_from_the_header(monkeypatch):
    with h5py.File(hdf5({"y": LABELS}), "a") as file:
        file.create_dataset("x", (60, 10_000, 10_000), "u1", chunks=True)
    with pytest.raises(InputError, match="200 times its size"):
        prepared("data.h5")
    monkeypatch.setattr(array_images, "MAX_PIXELS", 63)
    with pytest.raises(InputError, match="pixels, which is the limit"):
        prepared(npz({"x": PHOTOS, "y": LABELS}))


def test_a_file_that_is_locked_is_read():
    path = hdf5({"x": ROWS, "y": LABELS})
    hold = f"import fcntl; fcntl.flock(f := open({str(path)!r}), fcntl.LOCK_EX); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold], **pipes) as holder:
        holder.stdout.readline()
        assert len(prepared(path).split_of_row) == 60
        holder.communicate(b"\n")


@pytest.mark.parametrize("write", [npz, hdf5])
def test_an_array_is_never_in_memory_whole(write):
    path = write({"x": np.ones((2000, 32, 32), np.float32)})
    tracemalloc.start()
    [array] = array_files.list_arrays(path)
    total = sum(float(block.sum()) for block in array.blocks())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (total, peak < 10**6) == (2000 * 32 * 32, True)


def encoded(path, found):
    batches = array_batches(path, found.inputs, TableEncoder(found.inputs))
    return np.concatenate([batch.x for batch in batches])


def test_prediction_takes_the_matrix_that_training_did():
    path = npz({"X": ROWS * 100, "scaled": ROWS, "y": LABELS})
    found = prepared(path, inputs="scaled")
    np.testing.assert_allclose(encoded(path, found), in_order(found, "x"))


@pytest.mark.parametrize("shape", [(-1, 1), (1, -1)])
def test_vectors_with_two_axes_are_columns(shape):
    columns = {"a": ROWS[:, 0], "b": np.array([b"caf\xe9", b"tea"] * 30), "y": LABELS}
    clean = prepared(npz(columns), encoding="cp1252")
    path = hdf5({name: values.reshape(shape) for name, values in columns.items()})
    found = prepared(path, encoding="cp1252")
    found.assert_equals(clean)
    np.testing.assert_allclose(encoded(path, found), in_order(found, "x"))


@pytest.mark.parametrize(
    "names",
    [
        ["age", "score", "test_score"],
        ["std", "std_dev", "y"],
        ["train_hours", "training_cost", "test_score", "y"],
    ],
)
def test_a_column_with_a_splits_word_in_its_name_is_no_split(names):
    columns = {name: ROWS[:, at % 3] + at for at, name in enumerate(names)}
    found = prepared(npz(columns), target=names[-1])
    assert list(found.columns) == names[:-1]
    np.testing.assert_allclose(in_order(found, "y").ravel(), columns[names[-1]], rtol=1e-6)


def test_a_short_series_keeps_every_value():
    series = prepared(npz({"x": RNG.normal(size=(60, 10, 3)), "y": LABELS}))
    assert len(series.columns) == 30


@pytest.mark.parametrize(("train", "test"), [(255, 1), (1, 255)])
def test_a_split_on_another_scale_is_refused(train, test):
    images = {"trainImages": PHOTOS[:50] / train, "testImages": PHOTOS[50:] / test}
    with pytest.raises(InputError, match="'testImages' is not on training's scale"):
        prepared(npz(images | {"trainLabels": LABELS[:50], "testLabels": LABELS[50:]}))
