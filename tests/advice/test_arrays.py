"""The advice about NPZ and HDF5 files, and about arrays to predict from."""

import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

from support.data_advice import Case, attempt, clean_data, follow, limit, predict, way

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 3)), np.arange(60) % 2
PHOTOS = RNG.random((60, 4, 4, 3))
FRAME = pd.DataFrame(X, columns=["x0", "x1", "x2"]).assign(y=Y)
NAMES = np.array(["cat", "bär"])[Y]
CLEAN = {"a.npz": {"x": X, "y": Y}}
AS_TABLE = "To take each value as a column, set data.format to (table)"
UNCOMPRESSED = "save its arrays uncompressed"


def npz(**arrays):
    return {"a.npz": {"x": X, "y": Y} | arrays}


def in_splits(train, test):
    parts = {"x_train": train, "y_train": Y[: len(train)], "x_test": test, "y_test": Y[: len(test)]}
    return {"a.npz": parts}


def hdf5(add_x):
    def write(path):
        with h5py.File(path, "w") as file:
            file["y"] = Y
            add_x(file)

    return {"a.h5": write}


def compressed(compression, x=X):
    return hdf5(lambda file: file.create_dataset("x", data=x, compression=compression))


def with_unknown_filter(file):
    options = {"chunks": X.shape, "compression": 32015, "allow_unknown_filter": True}  # Zstandard
    file.create_dataset("x", X.shape, X.dtype, **options).id.write_direct_chunk((0, 0), b"x")


def as_pandas_saves(file):
    file.create_group("frame").attrs["pandas_type"] = "frame"


def with_bzip2(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", b"")


def columns(count):
    return {f"x{at}": "numeric" for at in range(count)}


SPARSE = np.pad(X, ((0, 0), (0, 100)))
ANY_EXPANSION = [limit("archives.RATIO_EXEMPT_BYTES", 0), limit("archives.MAX_RATIO", 2)]
FILES = [
    Case(
        [{"x.npy": lambda path: np.save(path, X)}],
        r"needs both inputs and a target.* numpy.savez\('(.*)', x=inputs, y=labels\)",
        way(lambda: np.savez("data.npz", x=X, y=Y), "data.source={1}"),
    ),
    Case([CLEAN, "data.source=*.npz"], "read from one file. Name it", way("data.source=a.npz")),
    Case(
        [{"all.h5/a.npz": CLEAN["a.npz"]}],
        "from one file. Name it",
        way("data.source=all.h5/a.npz"),
    ),
    Case([{"a.npz": b"PK\x03\x04"}], "If it is cut short, copy or download it again", way(CLEAN)),
    Case(
        [{"a.npz": lambda path: np.savez_compressed(path, x=SPARSE, y=Y)}, *ANY_EXPANSION],
        f"a.npz expands to over 2 times its size.* If you trust it, {UNCOMPRESSED}",
        way(npz(x=SPARSE), inputs=columns(3)),
    ),
    Case(
        [compressed("gzip", SPARSE), *ANY_EXPANSION],
        f"a.h5 expands to over 2 times its size.* If you trust it, {UNCOMPRESSED}",
        way(compressed(None, SPARSE), inputs=columns(3)),
    ),
    Case(
        [{"a.npz": with_bzip2}],
        f"not compressed with Deflate.* Pack it again with that, or {UNCOMPRESSED}",
        way({"a.npz": lambda path: np.savez_compressed(path, x=X, y=Y)}),
        way(CLEAN),
    ),
    Case(
        [hdf5(with_unknown_filter)],
        "Save it with gzip, lzf or no compression",
        *(way(compressed(each)) for each in ("gzip", "lzf", None)),
    ),
    Case(
        [hdf5(as_pandas_saves), "data.target=y"],
        "is in pandas's own format. Save the table with to_parquet",
        way({"a.parquet": FRAME}, "data.source=a.parquet"),
    ),
    Case(
        [{"a.h5": {"x": h5py.ExternalLink("b.h5", "x"), "y": Y}, "b.h5": {"x": X}}],
        "leads to another file.* Save the arrays themselves in one file",
        way(compressed(None)),
    ),
    Case(
        [npz(y=NAMES.astype(object))],
        r"holds Python objects.* Save it as numbers of one shape, or as text with .astype\(str\)",
        way(CLEAN),
        way(npz(y=NAMES.astype(object).astype(str)), labels=["bär", "cat"]),
    ),
    Case(
        [npz(y=np.char.encode(np.char.replace(NAMES, "ä", "ü"), "cp850"))],
        "is not cp1252. Save it as UTF-8 or, to train, name its encoding in data.encoding",
        way(npz(y=np.char.encode(NAMES, "utf-8")), labels=["bär", "cat"]),
        way("data.encoding=cp850", labels=["bür", "cat"]),
    ),
]

ROLES = [
    Case(
        [{"a.npz": {"raw": X * 9, "scaled": X, "y": Y}}],
        r"data.inputs: name the array to learn from.* has 'raw' \(60, 3\), '(\w+)'",
        way("data.inputs={1}"),
    ),
    Case(
        [{"a.npz": {"x": X, "kind": Y, "size": X[:, 0]}}],
        r"name the array to predict, here or with --target.* has 'x' \(60, 3\), '(\w+)'",
        way("data.target={1}"),
    ),
    Case(
        [{"a.npz": {"kind": Y, "x0": X[:, 0], "x1": X[:, 1], "x2": X[:, 2]}}],
        r"name the array to predict, here or with --target.* has '(\w+)' \(60,\)",
        way("data.target={1}"),
    ),
    Case([CLEAN, "data.target=z"], r"has no array 'z'. It has .*, '(\w+)'", way("data.target={1}")),
    Case(
        [npz(x=X.T, rows=X, per_row=Y[:3])],
        "differ in length.* Transpose them, or name others in data.inputs and data.target",
        way(CLEAN),
        way("data.inputs=rows", "data.target=y"),
    ),
    Case([CLEAN, "data.format=images"], r"data.format: should be (\w+)", way("data.format={1}")),
    Case(
        [CLEAN, "data.drop=x3"],
        r"has no column 'x3'.* They go from 'x0' to '(\w+)'",
        way("data.drop={1}", inputs=columns(2)),
    ),
    Case(
        [npz(x0=Y), "data.target=x0"],
        "'x0' has the name of an input's column. Rename it",
        way(CLEAN, "data.target=y"),
    ),
    Case(
        [npz(w=X), "data.weight=w"],
        "'w' .* should have one value for each example",
        way(npz(w=Y + 1), rows=60),
    ),
    Case(
        [npz(y=PHOTOS)],
        "should have a class or a few values for each example",
        way(CLEAN),
        way(npz(y=X[:, :2] ** 2), values=["y0", "y1"]),
    ),
    Case(
        [npz(y=X**2), "data.task=classification"],
        "is not one-hot, so it can only be a (regression)",
        way("data.task={1}", values=["y0", "y1", "y2"]),
    ),
    Case(
        [npz(y=np.arange(60) % 25)],
        "taken as classes. If they are amounts, set data.task to (regression)",
        way("data.task={1}", values=["y"]),
    ),
    Case(
        [npz(x=np.c_[X, np.arange(60)], key=np.arange(60) * 2), "data.id=key"],
        r"left out as ids: '(\w+)'. To use one, give it a type in data.types",
        way("data.types.{1}=numeric", inputs=columns(4)),
    ),
    Case(
        [npz(x=SPARSE), limit("reading.names.MAX_COLUMNS", 50)],
        "'x' has over 50 columns.* Save fewer values for each example",
        way(CLEAN),
    ),
    Case(
        [in_splits(X[:2], X[50:])],
        "too few different rows.* Add rows to the training arrays",
        way(in_splits(X[:50], X[50:]), test_rows=range(50, 60)),
    ),
    Case(
        [in_splits(X[:50], X[50:].astype(str))],
        "These should all be numbers, or all text",
        way(in_splits(X[:50], X[50:]), inputs=columns(3)),
        way(in_splits(X[:50].astype(str), X[50:].astype(str)), inputs=columns(3)),
    ),
]

OFF_SCALE = "not on training's scale of 0 to 1.* Scale it as the training pictures are"
IMAGES = [
    Case(
        [npz(x=RNG.random((60, 2, 2, 5)))],
        f"holds no pictures. Those are numbers, .* 1, 3 or 4 channels .* {AS_TABLE}",
        way(npz(x=PHOTOS), inputs="images"),
        way("data.format={1}", inputs=columns(20)),
    ),
    Case(
        [npz(x=RNG.random((60, 2, 2, 5))), limit("arrays.images.MAX_COLUMNS", 19)],
        r"holds no pictures.* channels after the count or at the end\.$",
        way(npz(x=PHOTOS.transpose(0, 3, 1, 2)), inputs="images"),
    ),
    Case(
        [npz(x=RNG.random((60, 9, 4)))],
        f"cropped to their central square. That loses most of each. {AS_TABLE}",
        way("data.format={1}", inputs=columns(36)),
    ),
    Case(
        [npz(x=RNG.random((60, 5, 5))), limit("arrays.images.MAX_PIXELS", 16)],
        "Each picture of 'x' .* Shrink or remove it",
        way(npz(x=PHOTOS), inputs="images"),
    ),
    Case(
        [in_splits(PHOTOS[:50], PHOTOS[50:] * 255)],
        f"'x_test' is {OFF_SCALE}",
        way(in_splits(PHOTOS[:50], PHOTOS[50:]), rows=60),
    ),
    Case(
        [in_splits(PHOTOS[:50], (PHOTOS[50:] * 255).astype(np.uint8))],
        "The splits' pixels should be on one scale",
        way(in_splits(PHOTOS[:50], PHOTOS[50:]), rows=60),
    ),
]

PREDICTIONS = [
    Case([npz(x=PHOTOS), predict(PHOTOS * 255)], f"The input is {OFF_SCALE}", way(predict(PHOTOS))),
    Case([CLEAN, predict(X.T)], "This model takes rows of 3 values", way(predict(X))),
    Case(
        [CLEAN, {"b.npz": {"raw": X * 9, "scaled": X}}, predict("b.npz")],
        "b.npz should have one array of 3 columns",
        way({"b.npz": {"scaled": X}}),
    ),
]

clean = clean_data(CLEAN)


@pytest.mark.parametrize("case", [*FILES, *ROLES, *IMAGES, *PREDICTIONS], ids=str)
def test_the_advice_works(case, clean):
    follow(case, clean)


def test_arrays_are_not_told_to_set_what_only_a_table_of_paths_can_have():
    paths = np.array([f"{number}.png" for number in range(60)])
    for arrays in ({"a": X[:, 0]}, {}):
        outcome = attempt([{"a.npz": arrays | {"path": paths, "y": Y}}, "data.target=y"])
        assert "'path'" in outcome.said
        assert "data.images" not in outcome.said
