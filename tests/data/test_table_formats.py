"""Compressed files, JSON, workbooks and several files give the shards of one plain CSV file."""

import bz2
import gzip
import lzma
from pathlib import Path

import pyarrow as pa
import pytest

import stepwell
from rig.programs import with_servers
from stepwell import InputError
from stepwell.data import archives, raw
from stepwell.data.reading.table import Table
from stepwell.engines.kubeflow.staging import for_cluster
from stepwell.spec import Data, load_spec
from stepwell.spec.globs import key_matches, matching
from stepwell.storage import open_store
from stepwell.storage.snapshots.selection import files_for_network
from support import Prepared, houses, save
from support.workbooks import ods, sheet, xlsx, zipped

TABLE = houses(60)
CSV = TABLE.to_csv(index=False).encode()


@pytest.fixture
def assert_same_shards(clean_60):
    def check(source, **settings):
        found = Prepared(source, "price", **settings)
        found.assert_equals(clean_60)
        return found

    return check


def in_parts(folder="parts", suffix="csv"):
    Path(folder).mkdir()
    save(TABLE[:20], f"{folder}/part-0.{suffix}")
    save(TABLE[20:].iloc[:, ::-1], f"{folder}/part-1.{suffix}")
    for junk in ("_SUCCESS", ".part-0.crc", "README.md"):
        Path(folder, junk).write_text("junk")
    return Path(folder)


def test_an_opendocument_sheet_is_read_as_its_csv_equivalent(assert_same_shards):
    assert_same_shards(ods(sheet(TABLE)))


@pytest.mark.parametrize(
    "compress",
    [gzip.compress, bz2.compress, lzma.compress, lambda b: pa.compress(b, "zstd", asbytes=True)],
)
def test_a_compressed_file_is_read_whole_or_not_at_all(compress, monkeypatch, assert_same_shards):
    Path("packed").write_bytes(compress(CSV[:999]) + compress(CSV[999:]))
    assert_same_shards("packed")
    Path("packed").write_bytes(compress(CSV)[:-30])
    with pytest.raises(InputError, match=r"cut short|Truncated"):
        Prepared("packed", "price")
    monkeypatch.setattr(archives, "RATIO_EXEMPT_BYTES", 1000)
    Path("packed").write_bytes(compress(b"a,y\n" + b"1,2\n" * 150_000))
    with pytest.raises(InputError, match="expands to over 200 times"):
        Prepared("packed", "y")


def test_a_zip_may_hold_one_table_of_any_format(assert_same_shards):
    for name, content in {"t.csv": CSV, "t.xlsx": xlsx({"a": sheet(TABLE)}).read_bytes()}.items():
        members = {f"d/{name}": content, "d/Readme.txt": "hello", f"__MACOSX/._{name}": "x"}
        assert assert_same_shards(zipped("t.zip", members)).manifest.counts["files-ignored"] == 1


@pytest.mark.parametrize("options", [{"lines": True}, {"indent": 2}])
def test_json_records(options, assert_same_shards):
    TABLE.to_json("t.json", orient="records", **options)
    assert_same_shards("t.json")


def test_json_keys_may_be_nested_or_come_late():
    Path("t.jsonl").write_text('{"a": 1.50}\n\n{"b": {"c": true}, "a": "x"}\n')
    [(chunk, _)] = Table(Path("t.jsonl")).chunks()
    assert chunk.table.to_pydict() == {"a": ["1.50", "x"], "b.c": [None, "True"]}


def test_one_sheet_is_read_and_named(assert_same_shards):
    total = ["Total", TABLE.area.sum(), None, None, None, TABLE.price.sum()]
    sheets = {
        "cover": [["Notes"]],
        "2024": [["Sales"], [], *sheet(TABLE), total],
        "old": sheet(houses(70)),
    }
    found = assert_same_shards(xlsx(sheets))
    assert "Read sheet '2024', and not 'cover', 'old'" in found.message("sheets-ignored")
    assert found.columns["sold"].kind == "datetime"


def test_numbers_in_a_sheet_may_be_text_with_decimal_commas():
    rows = [["a", "b"], ["1,5", 1.25], ["2,5", 2]]
    [(chunk, _)] = Table(xlsx({"a": rows})).chunks()
    assert (chunk["a"].numbers.tolist(), chunk["b"].numbers.tolist()) == (
        [1.5, 2.5],
        [1.25, 2],
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("source", ["[1]", "[1]/*", "**/part-?.*"])
def test_several_files_are_one_table(source, suffix, assert_same_shards):
    in_parts("[1]", suffix).joinpath("part-2.csv").touch()
    assert assert_same_shards(source).manifest.counts["files-joined"] == 2


def test_a_file_that_is_named_like_a_glob_is_that_file(assert_same_shards):
    save(houses(seed=1), "t1.csv")
    for name in ("t[1].csv", "t*.csv"):
        assert_same_shards(save(TABLE, name))


def test_another_file_is_another_dataset():
    table = Table(in_parts() / "*.csv")
    save(TABLE[:1], "parts/part-2.csv")
    assert table.changed()
    assert Table(table.path).fingerprint() != table.fingerprint()


def test_partitions_are_columns_and_types_are_widened(assert_same_shards):
    TABLE.to_parquet("by_town", partition_cols=["town"])
    found = Prepared("by_town", "price")
    assert found.split_of_row.keys() == set(range(60))
    assert found.columns["town"].levels == sorted(set(TABLE.town))
    save(
        TABLE[:20].astype({"price": int, "town": "category"}),
        in_parts("p", "parquet") / "part-0.parquet",
    )
    assert_same_shards("p")


def test_a_full_stop_that_ends_each_row_of_one_file_makes_no_new_classes():
    save(TABLE[:40].assign(price=["a", "b"] * 20), "t.data")
    save(TABLE[40:].assign(price=["a.", "b."] * 10), "t.test")
    found = Prepared("t.*", "price")
    assert (found.target.labels, found.manifest.counts["full-stops"]) == (["a", "b"], 20)


@pytest.mark.parametrize("pattern", ["*", "*.csv", "*/*.csv", "**/b.*", "d/**", "[ad]*", "d?"])
def test_a_glob_matches_the_same_in_a_bucket(pattern):
    keys = ["a.csv", ".h.csv", "d/b.csv", "d/e/b.csv"]
    for key in keys:
        open_store(".").write(key, b"")
    found = set(matching(pattern))
    expected = [key for key in keys if found & {Path(key), *Path(key).parents}]
    assert [key for key in keys if key_matches(key, pattern)] == expected


@pytest.mark.parametrize("service", with_servers("s3", "gs"))
def test_globs_and_folders_in_a_bucket(service, request, assert_same_shards):
    bucket = request.getfixturevalue(service).bucket
    open_store(bucket).upload("parts", in_parts())
    open_store(bucket).write("t[1].csv", CSV)
    for source in ("parts", "parts/*.csv", "t[1].csv"):
        assert_same_shards(f"{bucket}/{source}")
    with pytest.raises(InputError, match=f"There is nothing at {bucket}/parts/"):
        stepwell.run(f"{bucket}/parts/*.tsv", target="price")


@pytest.mark.parametrize("source", ["parts", "parts/*.csv"])
def test_several_files_are_uploaded_for_a_cluster(s3, source, assert_same_shards):
    in_parts()
    keys = {"store": s3.bucket, "kubeflow": {"image": "image"}}
    spec = for_cluster(load_spec(keys | {"data": {"source": source, "target": "price"}}))
    assert spec.name == "parts"
    assert_same_shards(spec.data.source)


def test_a_glob_is_data_and_not_code():
    source = str(in_parts(suffix="txt").resolve() / "*.txt")
    assert {path.name for path in files_for_network(Path.cwd(), [source])} == {
        "README.md",
        "_SUCCESS",
    }
    found = raw.listing(Data(source=source, format="raw"))
    assert [entry.key for entry in found] == ["part-0.txt", "part-1.txt"]
