"""The loop and the built-in networks, called directly."""

from pathlib import Path

import numpy as np
import pytest
import torch

from loop_support import DEVICES
from stepwell.data.scaling import bin_edges, fit_scale
from stepwell.spec import Objective
from stepwell.spec.builtins import BUILTINS, Problem
from stepwell.storage.records.model import ModelRecord
from stepwell.training import networks
from stepwell.training.inference import infer_split
from stepwell.training.loop import DivergedError, Training
from stepwell.training.metrics import score
from stepwell.training.networks.tabular import ByteDropout
from support import Prepared, houses, pictures, save

RMSE, ACCURACY = Objective("rmse", "minimize"), Objective("accuracy", "maximize")


def train(data, objective, name="tabular", epochs=8, device="cpu", **given):
    problem = Problem(200, "classification", 0)
    params = BUILTINS[name].baseline({"width": 16, "lr": 0.02} | given, problem)
    transform = data.manifest.transform
    model = ModelRecord(
        architecture=BUILTINS[name].architecture, params=params, transform=transform
    )
    torch.manual_seed(0)
    network, curve = networks.build(model).to(device), []
    splits = data.shards("train"), data.shards("validation")
    settings = BUILTINS[name].params.model_validate(params)
    best = Training(network, transform, *splits, settings, objective, epochs, 0).run(curve.append)
    networks.save_model(Path("model"), model, network)
    return best, [point.metrics[objective.metric] for point in curve]


def saved_models_score(data, metric):
    model, network = networks.load_model(Path("model"))
    validation = data.shards("validation")
    return score(validation.y, infer_split(network, model.transform, validation), [metric])[metric]


@pytest.mark.parametrize("device", DEVICES)
def test_regression_learns_in_the_targets_own_units(device):
    data = Prepared(save(houses()), "price")
    best, _ = train(data, RMSE, device=device)
    assert 3000 < best.metrics["rmse"] < 0.3 * houses().price.std()
    assert saved_models_score(data, "rmse") == pytest.approx(best.metrics["rmse"], rel=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("size", "depth"), [(4, 3), (15, 1), (32, 6)])
def test_the_cnn_learns_at_any_size_and_depth(device, size, depth):
    data = Prepared(pictures("photos", colours=["red", "blue", "green"]), image_size=size)
    best, _ = train(data, ACCURACY, "cnn", device=device, width=4, depth=depth)
    assert best.metrics["accuracy"] == 1


def test_the_cnn_takes_one_image_at_a_time():
    best, _ = train(Prepared(pictures("photos")), ACCURACY, "cnn", 1, batch_size=1)
    assert saved_models_score(Prepared("photos"), "log_loss") == best.metrics["log_loss"]


@pytest.mark.parametrize("columns", [["town"], ["area"]])
def test_a_table_of_only_categories_or_only_numbers_learns(columns):
    data = Prepared(save(houses()[["house_id", *columns, "price"]]), "price")
    assert train(data, RMSE)[0].metrics["r2"] > 0.1


def test_the_saved_weights_are_those_of_the_best_epoch_not_the_last():
    data = Prepared(save(houses()), "price")
    best, curve = train(data, Objective("rmse", "maximize"))
    assert best.epoch == 1 + np.argmax(curve) < len(curve)
    assert saved_models_score(data, "rmse") == best.metrics["rmse"] == max(curve)


def test_one_seed_gives_one_result():
    data = Prepared(save(houses()), "price")
    assert train(data, RMSE, epochs=2) == train(data, RMSE, epochs=2)


@pytest.mark.parametrize("lr", [100, 1e30])
def test_a_runaway_loss_is_divergence(lr):
    with pytest.raises(DivergedError, match="epoch 1"):
        train(Prepared(save(houses()), "price"), RMSE, lr=lr)


def test_the_rare_values_in_a_column_of_mostly_zeros_get_bins_of_their_own():
    gains = np.concatenate([np.zeros(9800), np.repeat(np.arange(1.0, 41) * 100, 5)])
    assert len(bin_edges(fit_scale(gains, columns=10), 64)) == 41
    spread = np.concatenate([np.zeros(9000), np.arange(1.0, 1001)])
    assert len(bin_edges(fit_scale(spread, columns=10), 64)) > 50
    assert len(fit_scale(spread, columns=5000).cuts) <= 17


@pytest.mark.parametrize("rate", [0, 0.001, 0.1, 0.5, 0.999])
def test_dropout_drops_its_share_of_units_and_keeps_their_mean(rate):
    torch.manual_seed(0)
    dropout, ones = ByteDropout(rate), torch.ones(1001, 3, 333)
    dropped = dropout(ones)
    assert (dropped == 0).float().mean() == pytest.approx(rate, abs=1 / 256)
    assert dropped.mean() == pytest.approx(1, abs=0.05)
    assert dropout.eval()(ones).equal(ones)


def test_more_rows_get_larger_batches_and_fewer_epochs():
    tabular, sizes = BUILTINS["tabular"], (200, 14_000, 700_000, 10**9)
    assert [tabular.epochs(rows) for rows in sizes] == [60, 46, 7, 4]
    problems = [Problem(rows, "classification", 0) for rows in sizes]
    assert [tabular.baseline({}, each)["batch_size"] for each in problems] == [16, 256, 256, 256]
