"""Failures: when they stop a sweep, and what is said of them."""

import numpy as np
import pytest
from sweeps import evidence, findings, levels, training

from stepwell.tuning.gates import must_stop
from stepwell.tuning.gates.regions import failing_regions
from stepwell.tuning.stages import trials_wanted

CAUSES = {"c": "crashed", "d": "diverged", "m": "metric-missing", "n": "cannot-start"}
CAUSES |= {"s": "storage", "q": "queue-timeout", "x": "cancelled", "?": None}


def sweep(pattern):
    """After a sound baseline. "." succeeds, "p" is pruned, and "i" could not pull its image."""
    special = {"p": training(9.0, state="pruned"), "i": training("cannot-start", host=None)}
    marks = enumerate(f".{pattern}")
    return [(CAUSES | special).get(mark, float(place)) for place, mark in marks]


@pytest.mark.parametrize(
    ("pattern", "max_failed", "code"),
    [
        ("ccccc", 0.5, None),
        ("cccccc", 0.5, "crashed"),
        ("dcdddc", 0.5, "diverged"),
        ("pppppp", 0.5, None),
        ("xxxccc", 0.5, None),
        ("cxccxccc", 0.5, "crashed"),
        (".c" * 30, 0.5, None),
        ("." + "c" * 11, 0.5, "crashed"),
        (".cccc" * 12, 0.5, "crashed"),
        ("??????cccccc", 0.5, None),
        ("?" + "c" * 20, 0.5, "crashed"),
        ("cccccc??????", 0.5, "crashed"),
        ("....c", 0, "crashed"),
        ("c" * 100, 1, None),
        ("mmn", 0.5, None),
        (".mmmm", 0.5, None),
        ("mmmmmm", 1, "metric-missing"),
        ("nnnnnn", 1, "cannot-start"),
        ("i", 1, "cannot-start"),
        ("?s", 1, "storage"),
        (".i", 1, None),
        (".ii.i", 1, None),
        (".s?ss", 1, "storage"),
        (".q", 1, "queue-timeout"),
    ],
)
def test_which_failures_stop_a_sweep(pattern, max_failed, code):
    case = sweep(pattern), {"tune.max_failed": max_failed}
    stops = [each for each, level in levels(*case).items() if level == "stop"]
    assert stops == ([code] if code else [])
    assert must_stop(evidence(*case)) == bool(code)


def test_cmaes_may_fail_more_once_its_random_start_has_shown_a_sound_part():
    crowded, cmaes = "..c.c.." + ".cccc" * 18, {"tune.algorithm": "cmaes"}
    assert must_stop(evidence(sweep(crowded)))
    assert not must_stop(evidence(sweep(crowded), cmaes))
    assert must_stop(evidence(sweep(".cccccc" + ".cccc" * 18), cmaes))


def test_a_search_of_failures_alone_is_a_stop():
    message = findings(sweep("ddd"), {"tune.trials": 3})["diverged"].message
    assert message.startswith("Every trial failed. 3 of 3 trials diverged, though the baseline")


@pytest.mark.parametrize(("pattern", "wanted"), [("c", 2), ("x", 2), ("p", 1), ("?", 1), ("c.", 2)])
def test_a_stage_without_a_healthy_trial_draws_again(pattern, wanted):
    known = evidence(sweep(pattern), {"tune.ramp": [len(pattern), 2]})
    assert trials_wanted(known.spec, 1, known.trials) == wanted


def test_any_failure_of_the_baseline_is_a_stop():
    assert levels([0.0]) == levels(["cancelled"]) == {}
    [finding] = findings(["cannot-start"]).values()
    assert (finding.code, finding.level) == ("cannot-start", "stop")
    assert "the reason. Check train.command" in finding.message
    assert finding.message.endswith("trials/baseline/attempts/1/log.txt")


def test_a_full_gpu_is_not_cured_by_more_memory_on_the_host():
    full = training("out-of-memory", error="CUDA out of memory")
    assert "train.resources.memory" not in findings([full])["out-of-memory"].message
    assert "train.resources.memory" in findings(["out-of-memory"])["out-of-memory"].message


def test_what_cannot_start_is_pointed_to_the_image():
    assert "train.image names the image" in findings(["cannot-start"])["cannot-start"].message


def test_an_outage_is_not_blamed_on_a_region_of_the_space():
    sweep = [training("storage" if x > 15 else x, {"x": x / 20}) for x in range(20)]
    assert "tune.space" not in findings(sweep)["storage"].message


def test_an_ignored_stop_warns_and_an_ignored_warning_goes():
    ignore = {"tune.ignore": ["crashed"]}
    for case in (sweep("cccccc"), ["crashed"]):
        [finding] = findings(case, ignore).values()
        assert finding.level == "warning"
        assert finding.message.startswith("tune.ignore overrules")
        assert not must_stop(evidence(case, ignore))
    assert levels(sweep(".c"), ignore) == {}
    assert levels(sweep("dddccd"), ignore) == {"diverged": "warning"}
    assert levels(sweep("c" + "d" * 12), ignore) == {"diverged": "stop"}


@pytest.mark.parametrize("trials", [0, 2])
def test_nothing_overrules_a_run_in_which_nothing_succeeded(trials):
    found = levels(["crashed"] * (trials + 1), {"tune.ignore": ["crashed"], "tune.trials": trials})
    assert found == {"crashed": "warning", "nothing-succeeded": "stop"}


def test_each_cause_gets_its_region_its_error_and_its_cure():
    grid = [{"batch": b, "lr": lr} for b in (64, 128, 256, 512) for lr in (1e-4, 1e-3, 0.01, 1.0)]

    def outcome(place, batch, lr):
        return "out-of-memory" if batch > 300 else "diverged" if lr > 0.1 else float(place)

    trials = [training(outcome(place, **point), point) for place, point in enumerate(grid)]
    found = findings([training(0.5, grid[0]), *trials])
    assert found["out-of-memory"].message.startswith(
        "4 of 4 trials with batch ≥ 512 ran out of memory, and none below did. Lower that bound. "
        "Trial 15 (batch=512 lr=1.0) ran out of memory: the reason."
    )
    assert found["diverged"].message.startswith(
        "3 of 4 trials with lr ≥ 1 diverged, and none below"
    )
    assert found["diverged"].message.endswith("trials/11/attempts/1/log.txt")


def points(random, count):
    return [
        {
            "a": int(random.integers(10)),
            "b": int(random.integers(10)),
            "lr": float(10 ** random.uniform(-9, -1)),
            "kind": [None, "wide", [8, 4], True][random.integers(4)],
        }
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("fails", "noise", "regions"),
    [
        (lambda p: p["a"] >= 7, 0, {"a ≥ 7"}),
        (lambda p: p["a"] <= 2, 0.08, {"a ≤ 2"}),
        (lambda p: p["kind"] == [8, 4], 0, {"kind = [8, 4]"}),
        (lambda p: p["kind"] in (None, "wide"), 0, {"kind = None", "kind = 'wide'"}),
        (lambda p: p["a"] >= 5 and p["b"] <= 3, 0, {"a ≥ 5 and b ≤ 3"}),
        (lambda p: p["a"] >= 5 and p["kind"] == "wide", 0, {"a ≥ 5 and kind = 'wide'"}),
        (lambda p: 3 <= p["a"] <= 5, 0, {"a ≥ 3 and a ≤ 5"}),
        (lambda p: p["a"] == 4, 0, {"a = 4"}),
        (lambda p: p["a"] >= 8 or p["b"] <= 1, 0, {"a ≥ 8", "b ≤ 1"}),
    ],
)
def test_the_region_that_fails_is_found(fails, noise, regions):
    random = np.random.default_rng(0)
    tried = points(random, 100)
    failed = [fails(point) != (random.random() < noise) for point in tried]
    assert set(map(str, failing_regions(tried, failed))) == regions


@pytest.mark.parametrize("count", [7, 40])
def test_failures_by_chance_rarely_get_a_region(count):
    random = np.random.default_rng(0)
    sweeps = ((points(random, count), list(random.random(count) < 1 / 3)) for _ in range(100))
    assert sum(bool(failing_regions(*each)) for each in sweeps) <= 5
