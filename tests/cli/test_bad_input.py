from pathlib import Path

import pytest

from support import cli, houses, save

HOUSES = ["table.csv", "--target", "price"]
INVERTED = "tune.space.lr={min: 0.1, max: 0.001}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "tabel.csv", "--target", "price"], "Did you mean 'table.csv'?"),
        (["run", "lost.yaml"], "There is no file or folder"),
        (["run", "table.csv", "--target", "prise"], "no column 'prise'. Did you mean 'price'?"),
        (["run", "table.csv"], "name the column to predict"),
        (["run", "table.csv", "--target", "same"], "has only one value"),
        (["run", "empty.csv", "--target", "y"], "is empty"),
        (["run", "header.csv", "--target", "y"], "is empty"),
        (["run", *HOUSES, "--set", INVERTED], "min (0.1) must be below max (0.001)"),
        (["run", *HOUSES, "--set", "tune.metric=auc"], "auc is no metric for regression"),
        (["run", *HOUSES, "--until", "evalute"], "Did you mean 'evaluate'?"),
        (["run", *HOUSES, "--store", "table.csv/store"], "cannot be written to"),
        (["run", "table.csv", "--target", "\x1b[2J"], r"no column '\x1b[2J'"),
        (["run"], "no file or folder 'stepwell.yaml'"),
        (["run", "."], "has no stepwell.yaml"),
        (["run", "~$table.csv"], "Did you mean 'table.csv'?"),
        (["compile", *HOUSES, "--set", INVERTED], "must be below max"),
        (["compile", *HOUSES, "-o", "table.csv"], "would replace"),
        (["status", "last"], "There is no run 'last'"),
        (["predict", "houses", "table.csv"], "There is no model 'houses'"),
    ],
    ids=lambda value: "" if isinstance(value, str) else " ".join(value),
)
def test_bad_input_ends_with_status_2_and_one_line(arguments, message):
    save(houses().assign(same=1))
    Path("empty.csv").touch()
    Path("header.csv").write_text("x,y\n")
    Path("lost.yaml").write_text("data: {source: gone.csv, target: y}")
    result = cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert not list(Path().glob(".stepwell/runs/*/trials"))


def test_a_mistake_in_the_spec_leaves_no_trace():
    save(houses())
    assert cli("run", *HOUSES, "--set", INVERTED).returncode == 2
    assert [path.name for path in Path().iterdir()] == ["table.csv"]


@pytest.mark.parametrize("metric", ["auc", "f1"])
def test_a_metric_that_the_validation_split_leaves_undefined_is_refused(metric):
    save(houses().assign(price=[1] + [0] * 299))
    result = cli("run", *HOUSES, "--set", f"tune.metric={metric}")
    assert result.returncode == 2
    assert f"{metric} is undefined" in result.stderr
