"""A file in raw data's test folder that is a copy of a training file."""

import stepwell
from stepwell.data import raw_copies
from stepwell.data.raw import scan
from stepwell.spec import Data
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
