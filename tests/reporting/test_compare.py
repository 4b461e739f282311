"""`compare`: what differed, and a difference in score only where paired test rows give one."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stepwell
from stepwell import InputError
from stepwell.storage import index, open_store
from stepwell.storage.runs import find_run
from support import ROOT, TINY, command_spec, houses, pictures, run_command, save, write
from support.advice import typed
from support.comparing import SAVE, SCORED, scored

SCRIPT = "<script>alert(1)</script>"


def changes(comparison, part):
    return {each["key"]: (each["a"], each["b"]) for each in comparison[part]}


def contents(folder=".stepwell"):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


@pytest.fixture(scope="module")
def three_networks(tmp_path_factory):
    """The first has hardly learnt. The third has more rows, and was never registered."""
    folder = tmp_path_factory.mktemp("networks")
    table = pd.concat([houses(), houses(100, seed=1)])

    def run(rows, lr, **options):
        settings = TINY | {"train.epochs": 8, "train.params.lr": lr, "register.promote": "never"}
        given = {"target": "price", "trials": 0, "store": folder / "store", "quiet": True}
        source = save(table[:rows], folder / "table.csv")
        return stepwell.run(source, set=settings, **given, **options)["run"]

    return folder, [run(300, 1e-5), run(300, 0.03), run(400, 0.02, until="evaluate")]


@pytest.fixture
def networks(three_networks):
    folder, runs = three_networks
    shutil.copytree(folder / "store", ".stepwell")
    return runs


def test_two_networks_are_paired_on_their_test_rows_and_the_store_is_only_read(
    networks, monkeypatch
):
    monkeypatch.setattr(index, "_MIN_RUNS", 1)
    shutil.rmtree(".stepwell/index", ignore_errors=True)
    for keys in Path(".stepwell").glob("datasets/*/keys.safetensors"):
        keys.unlink()
    before, tests = contents(), [stepwell.status(run)["test"]["rmse"] for run in networks[:2]]
    found = stepwell.compare("table@1", networks[1])
    paired, (low, high) = found["paired"], found["paired"]["interval"]
    assert [paired["a"], paired["b"]] == pytest.approx(tests)
    assert low < paired["difference"] == pytest.approx(tests[1] - tests[0])
    assert (high < 0, paired["better"], paired["left_out"]) == (True, "b", 0)
    assert changes(found, "spec") == {"train.params.lr": (1e-5, 0.03)}
    assert changes(found, "params") == {"lr": (1e-5, 0.03)}
    assert [found[part] for part in ("code", "data", "environment")] == [[], [], []]
    assert [point["step"] for point in found["b"]["curve"]] == list(range(1, 9))
    turned = stepwell.compare(networks[1], "table@1")["paired"]
    assert (turned["better"], turned["interval"]) == ("a", [-high, -low])

    grown = stepwell.compare("table@2")
    assert changes(grown, "data")["rows not in the other"] == (0, 100)
    assert grown["paired"]["rows"] == stepwell.status(networks[2])["data"]["rows"]["test"]
    assert grown["paired"]["interval"]
    assert contents() == before


def test_the_terminal_and_the_page_tell_the_same(networks, opened):
    shown = typed("compare", "table@1", "table@2", "-o", "both.html")
    assert json.loads(typed("compare", "table@1", "table@2", "--json")) == stepwell.compare(
        "table@1", "table@2"
    )
    assert re.search(r"train.params.lr +1e-05 +0.03", shown)
    assert re.search(r"│[*a]+\n(.*\n)+.*│ +b+\n +└─+\n +epoch 1 +8\n", shown)
    page = opened("both.html")
    assert page.locator("h1").inner_text().startswith("B is better")
    assert all(line in shown for line in page.locator("h1, header p").all_inner_texts())
    lines = page.locator("svg[aria-label=rmse] polyline")
    assert [len(each.get_attribute("points").split()) for each in lines.all()] == [8, 8]


def test_a_version_outlives_its_run_and_an_unregistered_model_is_a_guest_too(networks):
    stepwell.rerun(networks[2], set={"seed": 1}, until="evaluate", quiet=True)
    before = contents()
    assert stepwell.compare(networks[2], "last")["paired"]["interval"]
    assert contents() == before
    shutil.rmtree(f".stepwell/runs/{networks[1]}")
    found = stepwell.compare("table@1", "table@2")
    assert (found["paired"]["better"], found["b"]["curve"]) == ("b", [])
    assert found["unknown"]["spec"] == "The run of table@2 has been deleted."
    shutil.rmtree(f".stepwell/runs/{networks[0]}")
    assert "is gone" in stepwell.compare("table@1", "table@2")["paired"]["obstacle"]


def test_rows_that_one_has_learnt_from_are_left_out(networks):
    summary = stepwell.rerun(networks[2], set={"data.split.seed": 5}, quiet=True)
    paired = stepwell.compare("table@2", "last")["paired"]
    assert paired["left_out"] > paired["rows"]
    assert paired["left_out"] + paired["rows"] == summary["data"]["rows"]["test"]


def test_pictures_of_another_size_are_read_again_outside_the_store():
    source, settings = pictures("photos", each=20), {"train.epochs": 1, "register.export": []}
    for size in (8, 16):
        own = settings | {"name": f"size-{size}", "data.image_size": size}
        summary = stepwell.run(source, trials=0, set=own, quiet=True)
        if size == 8:
            shutil.rmtree(f".stepwell/datasets/{summary['data']['dataset']}")
    before, found = contents(), stepwell.compare("size-8", "size-16")
    assert changes(found, "data")["images.size"] == (8, 16)
    assert (found["paired"]["rows"], contents()) == (summary["data"]["rows"]["test"], before)


@pytest.mark.parametrize("name", ["own", "other"], ids=["stored by the run", "worked out"])
def test_commands_are_paired_by_their_predictions_and_none_is_started(name):
    first, second = scored(wrong=30), scored(wrong=10, name=name)
    started = Path("started").read_text()
    paired = stepwell.compare(first["run"], second["run"])["paired"]
    assert [paired[key] for key in ("a", "b", "difference")] == pytest.approx([0.7, 0.9, 0.2])
    margin = 1.98 * np.sqrt(0.2 * 0.8 / 99)
    assert paired["interval"] == pytest.approx([0.2 - margin, 0.2 + margin], abs=0.01)
    assert (paired["better"], paired["rows"], Path("started").read_text()) == ("b", 100, started)
    scored(wrong=10, name="third")
    same = stepwell.compare(second["run"])["paired"]
    assert (same["difference"], same["obstacle"]) == (None, "the two do equally well on every row")


def test_rows_without_names_from_data_that_stepwell_never_saw_are_not_paired():
    rows = "printf 'loss\\n1\\n%s\\n' $WRONG > $RESULT_DIR/predictions.csv"
    settings = {"evaluate.command": f"{rows}; echo loss=$((1 + WRONG / 2))"}
    first, _ = scored(1, settings=settings), scored(3, "other", settings)
    assert "nothing shows" in stepwell.compare(first["run"])["paired"]["obstacle"]


def test_networks_that_cannot_be_loaded_here_are_still_compared_in_all_else(networks, monkeypatch):
    monkeypatch.setattr("stepwell.training.networks.build", lambda *_: __import__("no_library"))
    found = stepwell.compare(networks[0], networks[2])
    assert found["paired"]["obstacle"].endswith("fails to run: No module named 'no_library'")
    assert changes(found, "params")["lr"] == (1e-5, 0.02)


def test_code_that_is_not_in_utf8_has_a_diff_too():
    Path("project").mkdir()
    runs = []
    for word in ("père", "pére"):
        Path("project/job.sh").write_bytes(f"\f\necho {word}\n".encode("latin-1"))
        runs.append(run_command("echo loss=1")["run"])
    [change] = stepwell.compare(*runs)["code"]
    assert change["diff"] == ["@@ -1,2 +1,2 @@", " \f", r"-echo p\xe8re", r"+echo p\xe9re"]


def test_a_lead_on_two_rows_is_not_called_clear():
    first, _ = scored(wrong=12), scored(wrong=10)
    assert "Neither is clearly better" in typed("compare", first["run"])


def test_a_model_that_its_test_score_chose_gets_no_interval():
    first = scored(wrong=30)
    run_command(
        f"{SAVE}; echo test_loss=1", SCORED | {"train.env.WRONG": "1", "tune.series": "test_loss"}
    )
    assert "was chosen by its test score" in stepwell.compare(first["run"])["paired"]["obstacle"]


def test_code_is_a_diff_without_data_or_secrets_and_text_stays_text(opened, monkeypatch):
    def run(step, password, rows, **settings):
        write({"project/rows.csv": rows, "project/job.toml": f'db_password = "{password}"\n'})
        source = f"import os\nstep = {step!r}\nprint('done')\n"
        return run_command("echo loss=1", settings, train=source)["run"]

    first = run(1, "first-word", "age\n31337\n")
    write({"project/new.sh": "echo later-Secret-123456\n"})
    second = run(f"\x1b[2J[bold]{SCRIPT}", "second-word", "age\n42424\n", **{"train.env.A": SCRIPT})
    record = find_run(open_store(".stepwell"), second).record  # as the first release allowed
    record.spec["train"]["env"] |= {"HF_TOKEN": "hf-Old-123456", "URL": "pg://bob:hunter2@db"}
    Path(f".stepwell/runs/{second}/run.json").write_bytes(record.encode())
    monkeypatch.setenv("MY_API_KEY", "later-Secret-123456")

    found, shown = stepwell.compare(first, second), typed("compare", first, second, "-o", "c.html")
    code = {
        each["file"]: (each["change"], each["withheld"] or each["diff"]) for each in found["code"]
    }
    assert code["rows.csv"] == ("changed", "it may be data")
    assert code["new.sh"] == ("added", "it seems to hold a secret")
    assert code["train.py"][1][:3] == ["@@ -1,3 +1,3 @@", " import os", "-step = 1"]
    assert changes(found, "spec")["train.env.HF_TOKEN"] == (None, "<masked>")
    everything = json.dumps(found) + shown + Path("c.html").read_text()
    assert not re.search("-word|31337|42424|Old-1|Secret-1|hunter2|\x1b", everything)
    assert f"[bold]{SCRIPT}" in shown
    page = opened("c.html")
    assert SCRIPT in page.locator("#code ins").last.inner_text()
    assert page.get_by_role("cell", name=SCRIPT).count() == 1


def test_raw_data_differs_by_its_files_and_not_by_their_times():
    def run(**files):
        write({f"raw/{name}": text for name, text in files.items()})
        return run_command("echo loss=1", {"data": {"source": "../raw", "format": "raw"}})["run"]

    first, saved_again = run(a="1", b="2"), run(a="1")
    assert stepwell.compare(first, saved_again)["data"] == []
    found = changes(stepwell.compare(first, run(b="3", c="4")), "data")
    assert (found["files"], found["files not in the other"]) == (
        (2, 3),
        ("1 file: 'b'", "2 files: 'b', 'c'"),
    )


def test_a_long_diff_is_whole_with_the_flag_that_it_names():
    first = run_command("echo loss=1", train="")["run"]
    run_command("echo loss=1", train="".join(f"line_{n} = 0\n" for n in range(99)))
    shown = typed("compare", first)
    assert "line_98" not in shown
    assert "line_98" in typed("compare", first, *shlex.split(re.search("add (.*)", shown)[1]))


def test_runs_that_have_hardly_begun_or_have_other_metrics_are_compared_too():
    first = stepwell.run(command_spec("echo loss=1"), until="preprocess", quiet=True)["run"]
    second = run_command("echo acc=0.5; echo acc=0.75", {"tune.metric": "acc"})["run"]
    with pytest.raises(InputError):
        stepwell.run(save(houses(4)), target="price", quiet=True)
    for pair in ((first, second), (second, "last"), ("last", first)):
        assert "Their difference has no interval" in typed("compare", *pair, "-o", "c.html")
    assert re.search(r"acc in the search +0.75\n", typed("compare", first, second))
    assert stepwell.compare(first, second)["unknown"]["params"].startswith("No training of")


def test_what_the_releases_stored_can_be_compared():
    store = ROOT / "tests/stores/format-5/local/store"
    before, runs = contents(store), [row["run"] for row in stepwell.runs(store=store)]
    for a, b in zip(["homes@1", "count@1", *runs], ["homes", "count@2", *runs[1:]], strict=False):
        assert "packages" in typed("compare", a, b, "--store", store, "-o", "c.html")
    assert stepwell.compare("photos", "tuned", store=store)["paired"]["rows"]
    assert contents(store) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("own@7", "own"), "'own' has no version '7'"),
        (("own", "onw"), "no run or model 'onw'. Did you mean 'own'"),
        (("zzz",), "There is no run 'zzz'"),
        (("own", "last", "project/stepwell.yaml"), r"not as \.yaml"),
    ],
)
def test_a_wrong_name_is_refused(arguments, message):
    run_command(f"{SAVE}; echo loss=1")
    with pytest.raises(InputError, match=message):
        stepwell.compare(*arguments)
