"""A table in several files is read part by part, in any order, and gives the same shards."""

import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwell
from stepwell import InputError
from stepwell.data.checks import check_data
from stepwell.data.datasets import prepare
from stepwell.data.parts import keeping, readers
from stepwell.data.parts.readers import read_share, readers_needed
from stepwell.data.tables.parsed import read_cells
from stepwell.errors import StorageError
from stepwell.spec import Data
from stepwell.storage import open_store
from support import Prepared, checksums, houses, save, save_in_parts

DATA = Data(source="sales", target="price")


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that have been parsed."""
    names, open_part = [], keeping.open_part

    def noting(file, hints):
        names.append(file.name)
        return open_part(file, hints)

    monkeypatch.setattr(keeping, "open_part", noting)
    return names


def quietly(*_):
    pass


@settings(max_examples=8)
@given(
    cuts=st.sets(st.integers(20, 280), min_size=1, max_size=4),
    cores=st.integers(1, 4),
    shares=st.lists(st.integers(0, 2), max_size=3),
    interrupted_at=st.integers(0, 10),
)
def test_any_files_readers_cores_and_interruption_give_the_shards_of_one_file(
    clean, monkeypatch, cuts, cores, shares, interrupted_at
):
    for folder in "sales", "store":
        shutil.rmtree(folder, ignore_errors=True)
    save_in_parts(houses(), sorted(cuts))
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    calls = iter(range(1000))

    def interrupting(*_):
        if next(calls) == interrupted_at:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        for reader in shares:
            read_share(DATA, open_store("store"), reader, 3, interrupting)
        prepare(DATA, open_store("store"), interrupting)
    joined = Prepared("sales", "price").manifest
    assert checksums(joined) == checksums(clean.manifest)
    assert joined.transform == clean.manifest.transform


def test_an_interrupted_preprocess_goes_on_with_the_files_that_are_left(monkeypatch, opened):
    def interrupt(*_):
        raise KeyboardInterrupt

    save_in_parts(houses(), [50, 100, 150, 200, 250])
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    with pytest.raises(KeyboardInterrupt):
        prepare(DATA, open_store("store"), interrupt)
    done = len(list(Path("store").glob("parts/*/part.json")))
    opened.clear()
    Prepared("sales", "price")
    assert 0 < done == 6 - len(opened) < 6


def test_only_added_or_edited_files_are_parsed(opened):
    save_in_parts(houses(), [100, 200])
    Prepared("sales", "price")
    opened.clear()
    save(houses(40, seed=1).assign(town="Oslo"), "sales/0a.csv")
    Path("sales/2.csv").write_text(Path("sales/2.csv").read_text().replace("New", "Old"))
    grown = Prepared("sales", "price", split={"seed": 1})
    assert sorted(opened) == ["0a.csv", "2.csv"]
    assert {"Oslo", "Old York, NY"} < set(grown.columns["town"].levels)
    shutil.rmtree("store")
    afresh = Prepared("sales", "price", split={"seed": 1}).manifest
    assert (checksums(afresh), afresh.findings) == (
        checksums(grown.manifest),
        grown.manifest.findings,
    )


def test_only_added_objects_are_downloaded(s3, clean):
    folder, store = save_in_parts(houses(), [100, 200]), open_store(f"{s3.bucket}/store")
    data = Data(source=f"{s3.bucket}/sales/*.csv", target="price")
    for names in ("0.csv", "1.csv"), ("2.csv",):
        open_store(s3.bucket).upload_files({f"sales/{name}": folder / name for name in names})
        s3.seen.clear()
        manifest, _ = prepare(data, store, quietly)
        fetched = {Path(path).name for verb, path in s3.seen if verb == "GET" and "?" not in path}
        assert {name for name in fetched if name.endswith(".csv")} == set(names)
    assert checksums(manifest) == checksums(clean.manifest)
    with pytest.raises(InputError, match=r"no column 'agee'. Did you mean 'age'"):
        prepare(data.model_copy(update={"types": {"agee": "numeric"}}), store, quietly)


def test_a_file_that_changes_while_it_is_parsed_leaves_no_part(monkeypatch):
    save_in_parts(houses(), [100])
    open_part = keeping.open_part

    def editing(file, hints):
        file.write_text(file.read_text().replace("New", "Newer"))
        return open_part(file, hints)

    monkeypatch.setattr(keeping, "open_part", editing)
    with pytest.raises(InputError, match=r"\.csv changed while it was being read"):
        Prepared("sales", "price")
    assert not list(Path("store").glob("parts/*/part.json"))


def test_a_file_that_the_check_passes_over_is_compared_in_preprocess():
    save_in_parts(houses(), [100, 140, 180, 220, 260])
    save(houses(30).drop(columns="age"), "sales/5.csv")
    assert not list(check_data(DATA))
    with pytest.raises(InputError, match=r"5\.csv lacks 'age'"):
        Prepared("sales", "price")


def test_a_damaged_part_is_parsed_again(clean):
    save_in_parts(houses(), [100])
    read_share(DATA, open_store("store"), 0, 1, quietly)
    cut, spoilt = Path("store").glob("parts/*/*.arrows")
    cut.write_bytes(b"cut")
    spoilt.write_bytes(spoilt.read_bytes()[::-1])
    with pytest.raises(StorageError, match=r"was damaged, and has been removed\. Run again"):
        Prepared("sales", "price")
    assert checksums(Prepared("sales", "price").manifest) == checksums(clean.manifest)


def test_a_dropped_column_never_reaches_the_store():
    save_in_parts(houses().assign(patient="Erika"), [100])
    Prepared("sales", "price", drop=["patient"])
    for part in Path("store/parts").iterdir():
        assert "Erika" not in (part / "part.json").read_text()
        [piece] = part.glob("*.arrows")
        cells, _ = read_cells(pa.BufferReader(piece.read_bytes()))
        assert set(cells["patient"].to_pylist()) == {None}


def test_a_file_without_a_decimal_mark_takes_that_of_the_others():
    frame = pd.DataFrame({"a": [f"{n},5" for n in range(100)] + ["7"] * 2100 + ["1.234"]})
    save_in_parts(frame.assign(b=range(2201), y=range(2201)), [100], sep=";")
    joined = Prepared("sales", "y")
    assert checksums(joined.manifest) == checksums(
        Prepared(save(frame.assign(b=range(2201), y=range(2201)), sep=";"), "y").manifest
    )


def test_readers_are_planned_only_for_much_that_is_unread(monkeypatch):
    size = (save_in_parts(houses(), [60, 120, 180, 240]) / "0.csv").stat().st_size
    store, many = open_store("store"), DATA.model_copy(update={"readers": 9})
    assert (readers_needed(DATA, store), readers_needed(many, store)) == (0, 5)
    monkeypatch.setattr(readers, "BYTES_PER_READER", size * 3 // 2)
    assert readers_needed(DATA, store) == 3
    assert readers_needed(many.model_copy(update={"source": str(save(houses()))}), store) == 0
    read_share(DATA, store, 0, 2, quietly)
    assert (readers_needed(DATA, store), readers_needed(many, store)) == (0, 2)


def test_clean_keeps_the_parts_of_kept_datasets_and_takes_what_a_kill_has_left():
    def kept(pattern):
        stepwell.clean(yes=True)
        return len(list(Path(".stepwell").glob(pattern)))

    spec = {"name": "m", "data": {"source": "sales", "target": "price"}, "tune": {"trials": 0}}
    spec["train"] = {"command": "echo w > $RESULT_DIR/model/w; echo loss=1"}
    spec["tune"]["metric"] = "loss"
    save_in_parts(houses(), [100, 200])
    dataset = stepwell.run(spec, quiet=True)["data"]["dataset"]
    open_store(".stepwell").write(f"datasets/{dataset}/killed/0.arrows", b"left")
    open_store(".stepwell").write("parts/killed/0.arrows", b"left")
    assert (kept("parts/*"), kept("datasets/*/*/")) == (3, 1)
    assert stepwell.run(spec, quiet=True)["data"]["reused"]
    stepwell.clean(yes=True, all=True)
    assert not kept("parts/*")
