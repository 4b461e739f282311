import numpy as np
import pytest

from stepwell.tuning.gates import baseline_gate, stage_gate, stop_finding
from support import trial_record


def trials(pattern):
    outcomes = {".": 1.0, "0": 0.0, "c": "crashed", "d": "diverged", "?": None}
    return [trial_record(number, outcomes[mark]) for number, mark in enumerate(pattern)]


@pytest.mark.parametrize(
    ("pattern", "max_failed", "code"),
    [
        ("ccccc", 0.5, None),
        ("cccccc", 0.5, "crashed"),
        ("dcdddc", 0.5, "diverged"),
        ("000000", 0.5, None),
        (".c" * 30, 0.5, None),
        ("." + "c" * 9, 0.5, "crashed"),
        ("?" + "c" * 20, 0.5, None),
        ("cccccc??", 0.5, "crashed"),
        ("....c", 0, "crashed"),
        ("c" * 100, 1, None),
    ],
)
def test_a_sweep_stops_once_its_failed_share_is_credibly_too_high(pattern, max_failed, code):
    stop = stop_finding(trials(pattern), 100, max_failed)
    assert (stop and stop.code) == code


def test_a_budget_spent_on_failures_alone_is_a_stop():
    assert stop_finding(trials("ddd"), 3, 0.5).message.startswith("Every trial failed.")


def test_a_sweep_in_which_a_third_fails_is_rarely_stopped():
    random = np.random.default_rng(0)
    stops = 0
    for _ in range(400):
        sweep = trials(random.choice(list("..c"), 40))
        stops += any(stop_finding(sweep[:count], 40, 0.5) for count in range(1, 41))
    assert stops / 400 < 0.02


def test_a_warning_names_the_region_the_evidence_and_the_cure():
    points = [(0.01, 1, 1.0), (0.5, 1, "diverged"), (0.1, 3, 2.0), (0.9, 2, "diverged")]
    sweep = [trial_record(n, v, {"lr": lr, "depth": d}) for n, (lr, d, v) in enumerate(points)]
    [finding] = stage_gate(sweep, 1, 20, 0.5)
    assert (finding.code, finding.level) == ("diverged", "warning")
    assert finding.message.startswith(
        "2 trials diverged, all with lr >= 0.5, where no trial succeeded. "
        "Trial 3 (lr=0.9 depth=2) diverged: the reason. Lower the learning rate in tune.space."
    )
    assert finding.message.endswith("trials/3/attempts/1/log.txt")
    assert stage_gate(sweep, 2, 20, 0.5) == []


def test_any_failure_of_the_baseline_is_a_stop():
    assert baseline_gate(trial_record(None, 0.0)) == []
    [finding] = baseline_gate(trial_record(None, "crashed"))
    assert (finding.code, finding.level) == ("crashed", "stop")


@pytest.mark.parametrize(
    ("outcomes", "code"),
    [
        (["cannot-start"], "cannot-start"),
        ([None, "storage"], "storage"),
        ([1.0, "cannot-start"], None),
        ([1.0, "cannot-start", "cannot-start", 1.0, "cannot-start"], None),
        ([1.0, "storage", None, "storage", "storage"], "storage"),
        ([1.0, "queue-timeout"], "queue-timeout"),
    ],
)
def test_a_fault_of_all_trials_stops_at_once_but_one_bad_node_does_not(outcomes, code):
    trials = [trial_record(number, outcome) for number, outcome in enumerate(outcomes)]
    stop = stop_finding(trials, budget=100, max_failed=1)
    assert (stop and stop.code) == code
