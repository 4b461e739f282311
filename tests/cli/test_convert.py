"""Bringing a sweep: the commands, the files that they take, and the page's examples."""

import json
import random
import re
import runpy
import sys
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import stepwell
from stepwell import InputError
from stepwell.spec import load_spec
from support import ROOT, cli, write
from support.foreign import LR, converted, experiment, parameter, sweep

PAGE = (ROOT / "docs/coming-from.md").read_text()
[SCRIPT, OPTUNA, _] = re.findall(r"```python\n(.*?)```", PAGE, re.S)
KATIB, FROM_KATIB, WANDB, FROM_WANDB, *BY_HAND = re.findall(r"```yaml\n(.*?)```", PAGE, re.S)


def test_the_page_shows_what_convert_prints():
    write({"experiment.yaml": KATIB, "sweep.yaml": WANDB})
    assert stepwell.convert("experiment.yaml") == FROM_KATIB
    result = cli("convert", "sweep.yaml")
    assert (result.returncode, result.stdout, result.stderr) == (0, FROM_WANDB, "")


@pytest.mark.parametrize("text", [KATIB, WANDB, *BY_HAND], ids=["katib", "wandb", "optuna", "ray"])
def test_the_pages_examples_run(text):
    write({"train.py": SCRIPT, "search.yaml": text})
    result = cli("run", "search.yaml", "--trials=1", "--until=tune", "--set=train.image=null")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Warning: Not all of search.yaml") == (text == KATIB)
    best = stepwell.status()["best"]
    lr, layers = best["params"]["lr"], best["params"]["layers"]
    assert best["value"] == pytest.approx((lr - 0.01) ** 2 + 1 / layers)


def test_the_pages_optuna_script_runs(monkeypatch):
    write({"train.py": SCRIPT, "search.py": OPTUNA})
    monkeypatch.setitem(sys.modules, "train", SimpleNamespace(**runpy.run_path("train.py")))
    assert len(runpy.run_path("search.py")["study"].trials) == 12


TO_A_FILE = """
    echo "{metricName: loss, metricValue: 0.$2}" >"$1"
    echo "{metricName: loss, metricValue: 9}" >>"$1"
"""
TO_EVENTS = """
    import sys
    from tensorboard.summary import Writer

    for split, loss in {"train": 0.0, "held": int(sys.argv[2]) / 10, "valid": 5.0}.items():
        writer = Writer(f"{sys.argv[1]}/{split}")
        writer.add_scalar("loss", loss, step=1)
        writer.close()
"""
FORMAT = r"{metricName: ([\w|-]+), metricValue: ((-?\d+)(\.\d+)?)}"


@pytest.mark.parametrize(
    ("command", "kind", "path"),
    [
        (["bash", "file.sh", "/katib/m.log", LR], "File", "/katib/m.log"),
        (["python", "events.py", "/katib", LR], "TensorFlowEvent", "/katib/held"),
    ],
)
@pytest.mark.filterwarnings("ignore:Not all of")
def test_a_trial_is_ranked_by_the_best_value_that_its_collector_would_see(command, kind, path):
    write({"file.sh": TO_A_FILE, "events.py": TO_EVENTS})
    source = {"fileSystemPath": {"path": path}, "filter": {"metricsFormat": [FORMAT]}}
    changes = {
        "metricsCollectorSpec": {"collector": {"kind": kind}, "source": source},
        "parameters": [parameter("int", min="5", max="5")],
    }
    given = experiment({"command": command, "image": None}, changes=changes)
    assert stepwell.run(given, until="train", quiet=True)["baseline"]["value"] == 0.5


@pytest.mark.parametrize(("changes", "value"), [({}, 1), ({"tune.metric": "val_loss"}, 2)])
def test_a_sweep_is_ranked_by_the_very_metric_that_it_names(changes, value):
    given = sweep(program=None, command=["echo", "loss=1", "val_loss=2", "${args}"])
    assert stepwell.run(given, set=changes, until="train", quiet=True)["baseline"]["value"] == value


@pytest.mark.filterwarnings("ignore:Not all of")
def test_check_and_compile_take_an_experiment():
    write({"experiment.yaml": KATIB})
    checks = stepwell.check("experiment.yaml", set={"train.image": None})
    assert "failed" not in {each["result"] for each in checks}
    compiled = stepwell.compile("experiment.yaml", set={"kubeflow.volumes.home": str(Path.cwd())})
    assert "--lr={lr}" in Path(compiled).read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WANDB.replace("[2, 3, 4]", "2"), "a.yaml, line 7: parameters.layers.values: should be a"),
        (KATIB.replace("python:3.12", "a b"), r"a.yaml, line 30: .*\[main\].image: should name"),
        (KATIB.replace("v1beta1", "v1alpha3"), "line 1: apiVersion: Stepwell reads"),
        (f"{KATIB}---\n{KATIB}", "'Experiment depth', and a run is one search"),
        (f"{WANDB}---\n{WANDB}", "several documents"),
        ("apiVersion: batch/v1\nkind: Job", "no Katib Experiment in it, only 'Job'"),
        (f"{WANDB}method: grid", "line 8: this is not valid YAML"),
        (f"{WANDB}x: &x [*x]", "refers to itself"),
        (KATIB.replace("kind: Experiment", ""), "a.yaml: kind: is required"),
        (FROM_WANDB, "a.yaml is neither a Katib Experiment"),
    ],
    ids=range(10),
)
def test_a_wrong_file_is_refused_with_its_line(text, message):
    Path("a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        stepwell.convert("a.yaml")


def test_broken_json_is_not_taken_for_a_table():
    Path("a.json").write_text(json.dumps(sweep()).replace("}}}", "}},}"))
    with pytest.raises(InputError, match=r"a\.json, line 1: this is not valid JSON"):
        load_spec("a.json")


def test_a_table_in_json_with_a_sweeps_columns_is_still_data():
    Path("t.json").write_text(json.dumps({"method": {"0": "a"}, "parameters": {"0": 1}}))
    assert load_spec("t.json", stepwell.spec.parse_overrides(["data.target=method"])).has_shards


def test_no_key_can_end_the_comment_that_names_it():
    spec, _ = converted(sweep(**{"x\nseed: 5\u2028seed: 6": 1}))
    assert spec.seed == 0


def places_in(value):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(each, dict | list):
            yield from places_in(each)


JUNK = [None, True, -1, 0, 1e308, 10**400, float("nan"), "", "a b", "\0", LR, [], [[1]], [None], {}]
JUNK += [{"name": []}, [{"name": {}}], {"a": 1}]


@pytest.mark.parametrize("text", [KATIB, WANDB], ids=["katib", "wandb"])
def test_junk_in_any_place_gives_a_spec_or_a_message(text):
    whole, rng, specs = yaml.safe_load(text), random.Random(0), 0
    for _ in range(150):
        section, key = rng.choice(list(places_in(changed := deepcopy(whole))))
        section[key] = rng.choice(JUNK)
        try:
            specs += "tune:" in stepwell.convert(changed)
        except InputError:
            continue
    assert specs
