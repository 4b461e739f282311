"""A file in raw data's test folder that is a copy of a training file."""

import pytest

import stepwell
from stepwell.data import raw_copies
from stepwell.data.raw import scan
from stepwell.spec import Data
from stepwell.storage import open_store
from support import command_spec, write

ROWS = "1,2\n" * 3000
FILES = {
    "data/train/a.csv": ROWS,
    "data/test/a.csv": ROWS,
    "data/test/b.csv": ROWS,
    "data/test/c.csv": f"3{ROWS[1:]}",
    **{f"data/{split}/README.md": "About. " * 20 for split in ("train", "test")},
    **{f"data/{split}/label.txt": "cat" for split in ("train", "test")},
}


def test_preprocess_warns_of_copies_only():
    write(FILES)
    project = command_spec("true", {"data.source": "../data"})
    findings = stepwell.run(project, until="preprocess", quiet=True)["findings"]
    said = "a copy of 2 test files: test/a.csv is the same as train/a.csv."
    assert [(f["code"], said in f["message"]) for f in findings] == [("duplicates", True)]


def test_of_very_many_files_of_one_size_those_of_one_name_are_compared(monkeypatch):
    write(FILES)
    monkeypatch.setattr(raw_copies, "_MAX_FILES", 3)
    [finding] = raw_copies.copies_in_test(scan(Data(source="data")))
    assert "a copy of 1 test file:" in finding.message


def table(numbers, end="\n"):
    return end.join(["a,long,header,that,all,share", *(f"{n},{n / 7:.20f}" for n in numbers), ""])


@pytest.mark.parametrize(
    ("trained_on", "said"),
    [
        (range(1050), "holds 50 of 200 test rows, as in train.csv."),
        (range(1001), None),
        (range(1000), None),
    ],
)
def test_rows_of_a_test_table_are_found_in_other_tables(trained_on, said):
    write(
        {"data/train.csv": table(trained_on), "data/test/a.csv": table(range(1000, 1200), "\r\n")}
    )
    findings = raw_copies.copies_in_test(scan(Data(source="data")))
    assert [said in each.message for each in findings] == [True] * bool(said)


def test_copies_in_a_bucket_are_found_by_their_checksums(bucket):
    for name, text in FILES.items():
        open_store(bucket).write(name, text.encode())
    [finding] = raw_copies.copies_in_test(scan(Data(source=f"{bucket}/data")))
    assert "a copy of 2 test files: test/a.csv is the same as train/a.csv." in finding.message
