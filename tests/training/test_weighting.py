"""Sample weights, balanced classes and several targets, in the loss and in the scores."""

import numpy as np
import pandas as pd
import pytest

import stepwell
from loop_support import NETWORK, Project, assert_same_weights
from stepwell.errors import InputError
from stepwell.reporting.outcome import result_lines
from stepwell.spec import load_spec
from support import TINY, houses, last_run, save

LINEAR = "import torch\ndef build(params, data): return torch.nn.Linear(data.inputs, data.outputs)"


def conflicting_rows():
    """Half of the rows say x and half say -x, but the first half weighs far more."""
    x = np.random.default_rng(0).normal(size=400)
    trusted = np.arange(400) % 2 == 0
    table = {"x": x, "price": np.where(trusted, x, -x), "trust": np.where(trusted, 9000, 1)}
    return save(pd.DataFrame(table))


def test_heavy_rows_decide_what_is_learned_and_how_it_scores():
    weighted = Project(LINEAR, conflicting_rows(), 15, {"data.weight": "trust"}, lr=0.1).train("w")
    plain = Project(LINEAR, conflicting_rows(), 15, {"data.drop": "trust"}, lr=0.1).train()
    assert weighted.outcome.metrics["r2"] > 0.9
    assert plain.outcome.metrics["r2"] < 0.1


def test_two_processes_weigh_rows_as_one_does():
    project = Project(LINEAR, conflicting_rows(), settings={"data.weight": "trust"})
    assert_same_weights(project.train("two", 2), project.train("one"), tolerance=1e-5)


def test_a_loss_of_its_own_gets_the_weights_or_is_refused():
    settings = {"data.weight": "trust"}
    hook = (
        "\nstepwell_loss = lambda out, y, params, weights=None: weights @ (out - y) ** 2 / len(y)"
    )
    own = Project(LINEAR + hook, conflicting_rows(), settings=settings).train("own")
    usual = Project(LINEAR, conflicting_rows(), settings=settings).train("usual")
    assert_same_weights(own, usual, tolerance=1e-5)
    blind = NETWORK + "stepwell_loss = lambda out, y, params: (out - y).abs().mean()"
    refused = Project(blind, conflicting_rows(), settings=settings).train().outcome
    assert refused.cause == "cannot-start"
    assert "would ignore data.weight" in refused.error


def test_balance_finds_the_rare_class():
    rng = np.random.default_rng(0)
    rare = rng.random(1500) < 0.05
    table = save(pd.DataFrame({"x": rng.normal(1.5 * rare), "price": np.where(rare, "a", "b")}))
    plain, balanced = (
        Project(LINEAR, table, 5, {"train.balance": balance}, lr=0.1) for balance in (False, True)
    )
    assert balanced.run.objective.metric == "balanced_accuracy"
    assert plain.train("plain").outcome.metrics["balanced_accuracy"] < 0.6
    assert balanced.train().outcome.value > 0.7


def test_balance_is_refused_for_values_and_for_a_command():
    with pytest.raises(InputError, match=r"train.balance: is for classes"):
        Project(settings={"train.balance": True})
    with pytest.raises(InputError, match=r"train.balance: is for the built-in loop"):
        load_spec({"train": {"command": "true", "balance": True}, "tune": {"metric": "loss"}})


def test_several_targets_count_alike_and_each_is_scored():
    table = save(houses().assign(rooms=lambda rows: rows.area / 30))
    settings = TINY | {"train.epochs": 10, "train.params": {"width": 32, "lr": 0.02}}
    summary = stepwell.run(table, target=["price", "rooms"], trials=0, set=settings, quiet=True)
    each = summary["test_by_target"]
    assert summary["objective"]["metric"] == "r2"
    assert each["rooms"]["rmse"] < 0.6 < 1000 < each["price"]["rmse"]
    assert summary["test"]["r2"] == pytest.approx((each["price"]["r2"] + each["rooms"]["r2"]) / 2)
    assert summary["boosting"]["test"]["r2"] > 0.9
    assert "For 'rooms': test rmse" in " ".join(result_lines(last_run(), summary))
