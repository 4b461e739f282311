"""Real trials that really crash and diverge."""

from pathlib import Path

import pytest

import stepwell
from stepwell.spec import Resources
from stepwell.trials import slots
from support import TINY, as_flags, cli, cli_json, houses, save

TOO_WIDE = 10**15  # beyond any address space, so the allocation fails at once


def sweep(trials, status, **settings):
    flags = as_flags(TINY | {key.replace("_", "."): value for key, value in settings.items()})
    table = save(houses())
    return cli_json("run", table, "--target", "price", "--trials", trials, *flags, status=status)


def findings(summary):
    return {f["code"]: f for f in summary["findings"] if f["level"] != "note"}


def test_a_failing_baseline_stops_the_run_before_any_trial():
    summary = sweep(10, 3, train_params={"width": TOO_WIDE})
    assert (summary["status"], summary["baseline"]["cause"]) == ("stopped", "crashed")
    assert (summary["trials"], summary["stages"], summary["model"]) == ([], [], None)
    message = findings(summary)["crashed"]["message"]
    assert "RuntimeError" in message
    assert "Traceback" in Path(message.split("Its log is ")[1]).read_text()


def test_a_broken_sweep_is_stopped_after_six_trials_of_a_hundred():
    summary = sweep(100, 3, tune_space={"lr": {"min": 1e3, "max": 1e6, "log": True}})
    assert summary["stages"] == [{"trials": 6, "verdict": "stop"}]
    assert {trial["cause"] for trial in summary["trials"]} == {"diverged"}
    assert findings(summary)["diverged"]["level"] == "stop"
    assert stepwell.models() == []
    assert "A gate stopped" in cli("status").stdout


def test_a_sweep_that_fails_in_part_goes_on_and_names_the_regions():
    space = {"width": [4, 8, 12, TOO_WIDE], "lr": [0.001, 0.003, 0.01, 1e4]}
    summary = sweep(99, 0, tune_algorithm="grid", tune_space=space)
    assert len(summary["trials"]) == 16
    for trial in summary["trials"]:
        diverges = "diverged" if trial["params"]["lr"] == 1e4 else None
        assert trial["cause"] == ("crashed" if trial["params"]["width"] == TOO_WIDE else diverges)
    assert f"width = {TOO_WIDE}" in findings(summary)["crashed"]["message"]
    assert "lr = 10,000" in findings(summary)["diverged"]["message"]
    assert "small-space" in {finding["code"] for finding in summary["findings"]}
    assert summary["model"]["promoted"]


def test_a_stop_in_the_last_stage_cancels_what_still_runs():
    # With this seed the grid begins with the point that crashes, while the other two train on.
    space = {"width": [TOO_WIDE, 700, 800], "depth": [8]}
    tune = {"algorithm": "grid", "space": space, "ramp": [], "parallel": 3, "max_failed": 0}
    summary = sweep(3, 3, tune=tune, train_epochs=60, seed=1)
    assert [trial["state"] for trial in summary["trials"]] == ["failed", "cancelled", "cancelled"]


@pytest.mark.parametrize(
    ("gpus", "resources", "parallel", "expected"),
    [
        ([], {}, None, ["cpu"] * 8),
        ([], {"cpu": 3}, None, ["cpu"] * 2),
        ([], {"memory": "900Ti"}, None, ["cpu"]),
        (["cuda:0", "cuda:1"], {}, None, ["cuda:0", "cuda:1"]),
        (["cuda:0", "cuda:1"], {}, 3, ["cuda:0", "cuda:1", "cuda:0"]),
        (["mps"], {"gpu": 0}, 2, ["cpu"] * 2),
    ],
)
def test_trials_share_out_what_the_machine_has(monkeypatch, gpus, resources, parallel, expected):
    monkeypatch.setattr(slots, "_gpus", lambda: gpus)
    monkeypatch.setattr(slots.joblib, "cpu_count", lambda: 8)
    assert slots.plan_slots(Resources(**resources), parallel) == expected


def test_a_gpu_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setattr(slots, "_gpus", list)
    with pytest.raises(stepwell.InputError, match="torch finds none"):
        slots.plan_slots(Resources(gpu=1), None)
