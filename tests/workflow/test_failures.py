"""Real trials that really crash and diverge."""

from pathlib import Path

import stepwell
from support import TINY, as_flags, cli, cli_json, houses, run_command, save

TOO_WIDE = 10**15  # beyond any address space, so the allocation fails at once


def sweep(trials, status, **settings):
    flags = as_flags(TINY | {key.replace("_", "."): value for key, value in settings.items()})
    table = save(houses())
    return cli_json("run", table, "--target", "price", "--trials", trials, *flags, status=status)


def findings(summary):
    return {f["code"]: f for f in summary["findings"] if f["level"] != "note"}


def test_a_failing_baseline_stops_the_run_before_any_trial():
    summary = sweep(10, 3, train_params={"width": TOO_WIDE})
    assert (summary["status"], summary["baseline"]["cause"]) == ("stopped", "out-of-memory")
    assert (summary["trials"], summary["stages"], summary["model"]) == ([], [], None)
    message = findings(summary)["out-of-memory"]["message"]
    assert "RuntimeError" in message
    assert "Traceback" in Path(message.split("Its log is ")[1]).read_text()


def test_a_broken_sweep_is_stopped_after_six_trials_of_a_hundred():
    space = {"lr": {"min": 1e3, "max": 1e6, "log": True}}
    summary = sweep(100, 3, tune_space=space, tune_parallel=1)  # so that no stage opens early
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
        assert trial["cause"] == (
            "out-of-memory" if trial["params"]["width"] == TOO_WIDE else diverges
        )
    assert (
        f"4 of 4 trials with width ≥ {TOO_WIDE} ran out"
        in findings(summary)["out-of-memory"]["message"]
    )
    assert "lr ≥ 10,000" in findings(summary)["diverged"]["message"]
    assert "small-space" in {finding["code"] for finding in summary["findings"]}
    assert summary["model"]["promoted"]


def test_a_stop_in_the_last_stage_cancels_what_still_runs():
    # The first trial crashes, while the other two go on.
    tune = {"algorithm": "grid", "ramp": [], "parallel": 3, "max_failed": 0, "metric": "loss"}
    settings = {"tune": tune | {"space": {"x": [1, 2, 3]}}}
    command = "case $SUBID in baseline) echo loss=1;; 0) false;; *) sleep 600;; esac"
    summary = run_command(command, settings)
    assert [trial["state"] for trial in summary["trials"]] == ["failed", "cancelled", "cancelled"]
