"""The report in a real browser, and the table of trials."""

import csv
import io
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from stepwell import InputError
from stepwell.reporting.html.charts import Axis
from stepwell.text import percent
from support import (
    TINY,
    cli,
    command_spec,
    from_benchmarks,
    houses,
    last_run,
    run_command,
    save,
)

SCRIPT, FORMULA = "<script>alert(1)</script>", "=cmd()"


def column(page, place):
    return page.locator(f"#trials td:nth-child({place})").all_inner_texts()


TRAIN = """
    import os, sys
    from PIL import Image
    x = float(sys.argv[1])
    print("\\x1b[31m</pre><script>alert(2)</script>")
    for epoch in (9, 10):
        print(f"loss={x * 10 / epoch}")
        picture = Image.new("RGB", (epoch, 8))
        picture.save(os.environ["LOG_DIR"] + f"/<img src=x>-{epoch}.png")
    assert x != 3, "three is refused"
    open(os.environ["RESULT_DIR"] + "/model/weights", "w").write("1")
"""


def test_the_table_sorts_and_a_users_words_stay_text(opened):
    space = {"x": [100, 9, 3, 20], SCRIPT: [FORMULA], FORMULA: [SCRIPT]}
    settings = {"tune.space": space, "tune.algorithm": "grid", "train.params.x": 50}
    summary = run_command("python train.py {x}", settings, train=TRAIN)
    page = opened(summary["report"])
    assert page.locator("h1").inner_text() == "own@1 became the champion"
    assert page.locator(".value").first.inner_text() == "unconfirmed"
    heading = page.locator("#trials").get_by_role("button", name="loss")
    heading.click()
    assert column(page, 4) == ["9", "20", "50", "100", ""]
    heading.click()
    assert column(page, 4) == ["100", "50", "20", "9", ""]
    page.get_by_role("button", name="state").click()
    assert column(page, 3)[0] == "crashed"
    page.locator("summary", has_text="three is refused").click()
    assert "</pre><script>alert(2)</script>" in page.locator("details[open] pre").inner_text()
    assert (column(page, 6)[0], column(page, 7)[0]) == (FORMULA, SCRIPT)
    assert page.locator("svg[aria-label=x] path.failed").count() == 1
    assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)") == [10] * 5

    rows = list(csv.DictReader(io.StringIO(cli("trials").stdout)))
    assert {row[f"params.{SCRIPT}"] for row in rows} == {f"'{FORMULA}"}
    table = stepwell.trial_table().set_index("params.x")
    assert (table.value[9], table.cause[3], table.trial[50]) == (9, "crashed", "baseline")
    card = (stepwell.export("own") / "README.md").read_text()
    assert r"| \<script\>alert(1)\</script\> | \=cmd() |" in card


def test_test_results_name_columns_and_classes_as_text(opened):
    table = houses().rename(columns={"area": SCRIPT, "town": FORMULA})
    table = table.replace({"Zürich": SCRIPT, "São Paulo": FORMULA})
    summary = stepwell.run(save(table), target=FORMULA, trials=0, set=TINY, quiet=True)
    page = opened(summary["report"])
    classes = page.locator(".confusion thead th").all_inner_texts()[1:]
    assert classes == [SCRIPT, FORMULA, "New York, NY"]
    counts = page.locator(".confusion td").all_inner_texts()
    assert sum(map(int, counts)) == summary["data"]["rows"]["test"]
    assert page.locator("svg[aria-label^=ROC], svg[aria-label^=Calibration]").count() == 2
    assert page.get_by_role("cell", name=SCRIPT, exact=True).count() == 2
    assert "<script" not in (stepwell.export("table") / "README.md").read_text().replace("\\<", "")


def test_a_stopped_and_a_failed_run_say_why_first(opened):
    page = opened(run_command("echo no such luck; exit 4")["report"])
    assert page.locator("h1").inner_text() == "A gate stopped the run at train"
    assert "no such luck" in page.locator("header p").inner_text()
    with pytest.raises(InputError):
        stepwell.run(save(houses(4)), target="price", quiet=True)
    page = opened(stepwell.status()["report"])
    assert page.locator("h1").inner_text() == "The run failed at preprocess"
    assert "too few" in page.locator("header p").inner_text()


def test_it_is_rewritten_after_each_stage():
    look = "grep -om1 'passed . of' $STORE/runs/*/report.html; echo loss={x}"
    settings = {"tune.space.x": [1, 2], "tune.trials": 2, "tune.parallel": 1}
    run_command(look.replace("$STORE", str(Path(".stepwell").resolve())), settings)
    seen = [stepwell.logs(trial=each).splitlines()[-2] for each in ("baseline", 0, 1)]
    assert seen == ["passed 1 of", "passed 2 of", "passed 3 of"]


def test_a_thousand_trials_stay_small_and_show_which_parameter_matters(opened):
    made_up = from_benchmarks("made_up_trials")
    spec = command_spec("echo loss=1", {"tune.space": made_up.SPACE})
    stepwell.run(spec, until="train", quiet=True)
    made_up.record(last_run(), made_up.fake_trials(1000, seed=0))
    path = stepwell.report(output="report.html")
    assert path.stat().st_size < 2_500_000
    page = opened(path)
    assert page.locator("#importance span").first.inner_text() == "c"
    assert page.locator("svg[aria-label=GPU] circle").count() == 1000
    page.get_by_role("button", name="trial").click()
    assert column(page, 1) == ["baseline", *map(str, range(1000))]
    page.get_by_role("searchbox").fill("c < 0.25")
    fewer = sum(each.params["c"] < 0.25 for each in made_up.fake_trials(1000, seed=0))
    assert page.locator("#trials tbody tr:not([hidden])").count() == fewer


def test_a_small_gain_is_not_shown_as_none():
    shown = [percent(share) for share in (0, 0.0004, 0.0006, 0.042)]
    assert shown == ["0.0%", "under 0.1%", "0.1%", "4.2%"]


@pytest.mark.parametrize("verb", [stepwell.report, stepwell.trial_table])
def test_another_kind_of_file_is_not_replaced(verb):
    run_command("echo loss=1")
    with pytest.raises(InputError, match=r"not as \.yaml"):
        verb(output="project/stepwell.yaml")


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-9, 9)), st.booleans()
)
def test_any_values_fit_an_axis_with_a_few_distinct_ticks(values, log):
    axis = Axis.for_values("", values, log)
    assert all(0 <= axis.fraction(value) <= 1 for value in values)
    assert 1 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 8
    assert all(map(math.isfinite, axis.ticks))
