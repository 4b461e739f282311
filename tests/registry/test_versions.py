"""Numbering versions, and moving the champion by score and by hand."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from registry.versions_support import submit

import stepwell
from rig import warm
from stepwell import InputError
from stepwell.registry.challenges import challenge
from stepwell.registry.versions import Versions, resolve
from stepwell.spec.schema import Register
from stepwell.storage import open_store
from support import ROOT, cli


@pytest.fixture
def versions():
    return Versions(open_store("store"), "m")


def test_only_a_better_version_replaces_the_champion(versions):
    results = [submit(versions, f"run{n}", r2) for n, r2 in enumerate([0.0, -1, 0.0, 0.5])]
    assert [result[:2] for result in results] == [(1, True), (2, False), (3, False), (4, True)]
    found = [resolve(versions.store, name).version for name in ("m", "m@champion", "m@2")]
    assert found == [4, 4, 2]


def test_champions_that_are_each_no_worse_do_not_slip_away_from_the_best(versions):
    def night(n, r2):
        return submit(versions, f"run{n}", r2, promote="not-worse", luck=0.1)

    results = [night(*each) for each in enumerate([0.8, 0.83, 0.81, 0.79, 0.77, 0.75, 0.82])]
    assert [promoted for _, promoted, _ in results] == [True] * 4 + [False, False, True]
    assert "an earlier champion: its test r2 does not beat the 0.83 of m@2" in results[4][2]
    assert versions.last_promotion().unbeaten == [1, 2]
    assert (night(7, 0.95)[1], versions.last_promotion().unbeaten) == (True, [])


def test_scores_on_other_data_are_not_compared(versions):
    submit(versions, "a", 0.1)
    _, promoted, reason = submit(versions, "b", 0.9, dataset="other")
    assert not promoted
    assert "cannot be compared" in reason


def test_a_version_that_misses_a_requirement_is_kept_but_not_promoted(versions):
    _, promoted, reason = submit(versions, "a", 0.5, require={"r2": "> 0.5"})
    assert not promoted
    assert "r2 > 0.5" in reason
    with pytest.raises(InputError, match=r"has been promoted.*'m@1'"):
        resolve(versions.store, "m")
    assert submit(versions, "b", 0.5, require={"r2": ">= 0.5"})[1]


def test_registering_twice_changes_nothing(versions):
    first = submit(versions, "a", 0.1)
    submit(versions, "b", 0.2)
    assert submit(versions, "a", 0.1) == first
    assert (versions.numbers(), versions.champion()) == ([1, 2], 2)


def test_racing_runs_get_their_own_numbers_and_the_best_is_champion(versions):
    with ThreadPoolExecutor(12) as threads:
        results = list(threads.map(lambda n: submit(versions, f"run{n}", n * 5 % 12), range(12)))
    assert sorted(result[0] for result in results) == list(range(1, 13))
    assert resolve(versions.store, "m").test == {"r2": 11}


@pytest.mark.parametrize(
    ("name", "reason"),
    [("M", "Did you mean 'm'"), ("m@7", "Choose from 'm@1'"), ("..", "no model")],
)
def test_an_unknown_reference_says_what_there_is(versions, name, reason):
    submit(versions, "a", 0.1)
    with pytest.raises(InputError, match=reason):
        resolve(versions.store, name)


def history(name="m"):
    listed = stepwell.promotions(name, store="store")
    return [(promotion["version"], promotion["by"], promotion["pinned"]) for promotion in listed]


def test_each_rollback_goes_one_champion_further_back(versions):
    for run, r2 in enumerate([0.1, 0.2, 0.0]):
        submit(versions, f"run{run}", r2)
    assert stepwell.promote("m@3", reason="fairer", store="store")["reason"] == "fairer"
    stepwell.promote("m@3", pin=True, store="store")
    back = [stepwell.promote("m", rollback=True, store="store")["version"] for _ in range(2)]
    assert back == [2, 1]
    assert history()[2:] == [
        *[(3, "hand", False), (3, "hand", True)],
        *[(2, "rollback", True), (1, "rollback", True)],
    ]
    with pytest.raises(InputError, match="no earlier champion"):
        stepwell.promote("m", rollback=True, store="store")


def test_a_pin_holds_against_runs_but_not_against_a_person(versions):
    submit(versions, "a", 0.1)
    assert cli("promote", "m", "--pin", "--store=store").stdout.startswith("m@1 is the champion.")
    _, promoted, reason = submit(versions, "b", 0.9)
    assert not promoted
    assert reason.startswith("m@1 is pinned, although its test r2 beats the 0.1 of m@1, by more")
    for _ in range(2):
        stepwell.promote("m@2", pin=False, store="store")
    assert submit(versions, "c", 0.95)[1]
    shown = cli("promote", "m", "--history", "--store=store").stdout
    assert len(shown.splitlines()) == 1 + len(history()) == 5


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("m", {}, "such as m@1"),
        ("m@1", {"rollback": True}, "Name only the model"),
        ("m@4", {}, "no version '4'"),
        ("n@1", {}, "no model 'n'"),
    ],
)
def test_a_promotion_that_is_unclear_moves_nothing(versions, model, options, reason):
    submit(versions, "a", 0.1)
    with pytest.raises(InputError, match=reason):
        stepwell.promote(model, **options, store="store")
    assert history() == [(1, "run", False)]


def test_a_champion_that_moves_during_the_comparison_is_compared_again(versions):
    for run, r2 in enumerate([0.1, 0.9, 0.5]):
        submit(versions, f"run{run}", r2, require={"r2": "< 0.2"})
    compared = []

    def compare(champion):
        compared.append(champion.version)
        stepwell.promote("m@2", store="store")

    assert not challenge(versions, versions.get(3), Register(promote="not-worse"), compare).promoted
    assert compared == [1, 2]


REGISTER = """
import sys
from stepwell.registry.versions import Versions
from stepwell.storage import open_store
from registry.versions_support import submit
versions = Versions(open_store(sys.argv[1]), "m")
versions.numbers()
print(flush=True)
sys.stdin.read()
print(submit(versions, f"run{sys.argv[2]}", float(sys.argv[2]))[0])
"""


def test_eight_processes_get_eight_versions_on_minio(bucket):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT / "tests"}
    racers = [
        warm.Popen([sys.executable, "-c", REGISTER, bucket, str(score)], **pipes)
        for score in range(8)
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    numbers = []
    for racer in racers:
        with racer:
            numbers.append(int(racer.stdout.read()))
    assert sorted(numbers) == list(range(1, 9))
    assert Versions(open_store(bucket), "m").champion_record().test == {"r2": 7}
