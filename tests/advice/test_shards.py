"""The advice that `stepwell.shards` gives to a user's own script."""

import pytest

import stepwell
from support import houses, pictures, run_command, save

COUNT = """
    import sys, stepwell
    for split in sys.argv[1:]:
        try:
            stepwell.log(1, loss=1, **{f"rows_{split}": len(stepwell.shards(split))})
        except stepwell.InputError as error:
            print(error, file=open(NOTES, "a"))
"""


def run(tmp_path, data):
    """What the script was told, and the run's summary."""
    notes = tmp_path / "notes.txt"
    notes.write_text("")
    script = COUNT.replace("NOTES", repr(str(notes))) + "    stepwell.log(1, loss=1)"
    settings = {"data": data, "evaluate.command": "python count.py test"}
    summary = run_command("python count.py train validation val test", settings, count=script)
    return notes.read_text(), summary


def test_outside_a_run_it_names_the_command(monkeypatch):
    monkeypatch.delenv("DATA_DIR", raising=False)
    with pytest.raises(stepwell.InputError, match=r"given to a spec's train\.command"):
        stepwell.shards()


def test_a_run_without_shards_names_the_settings(tmp_path):
    said, _ = run(tmp_path, {})
    assert "data.source, and set data.format to images or, with a data.target, to table" in said


@pytest.mark.parametrize("format", ["images", "table"])
def test_with_those_settings_each_command_gets_its_splits(format, tmp_path):
    source, target = (pictures("photos"), None) if format == "images" else (save(houses()), "price")
    said, summary = run(tmp_path, {"source": str(source), "format": format, "target": target})
    assert said.splitlines() == [
        "There is no split 'val'. Choose 'train', 'validation' or 'test'.",
        "Trials never see the test split. It is given to evaluate.command.",
    ]
    assert summary["test"]["rows_test"] == summary["data"]["rows"]["test"]
