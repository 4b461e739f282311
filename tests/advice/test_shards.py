"""The advice that `stepwell.shards` gives to a user's own script."""

import pytest

import stepwell
from support import houses, pictures, run_command, save, write

COUNT = """
    import pathlib, sys, stepwell
    pathlib.Path("model.txt").write_text("a model")
    stepwell.log(1, loss=1, rows=sum(len(stepwell.shards(split)) for split in sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("folder", "split", "advice"),
    [
        ("", "train", r"given to a spec's train\.command"),
        ("raw", "train", r"data\.source, and set data\.format to images or, with .* to table"),
        ("trial", "val", "Choose 'train', 'validation' or 'test'"),
        ("trial", "test", r"It is given to evaluate\.command"),
    ],
)
def test_a_script_is_told_how_to_get_its_shards(folder, split, advice, monkeypatch):
    write({"trial/manifest.json": '{"record": "dataset", "splits": {}}'})
    monkeypatch.setenv("DATA_DIR", folder)
    with pytest.raises(stepwell.InputError, match=advice):
        stepwell.shards(split)


@pytest.mark.parametrize("format", ["images", "table"])
def test_a_script_that_does_all_that_gets_them(format):
    source, target = (pictures("photos"), None) if format == "images" else (save(houses()), "price")
    settings = {
        "data": {"source": str(source), "format": format, "target": target},
        "train.outputs": "model.txt",
        "evaluate.command": "python count.py test",
    }
    summary = run_command("python count.py train validation", settings, count=COUNT)
    assert summary["test"]["rows"] == summary["data"]["rows"]["test"]
