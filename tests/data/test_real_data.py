"""Published data sets, as their publishers saved them."""

import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error

import stepwell
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.inputs import table_batches
from support import Prepared, as_flags, cli, cli_json, real_data, save

NO_GRAPHS = {"register.export": []}  # one of these tests makes them
trains = pytest.mark.servers  # a whole training on shared/data is left to `make test-all`


@trains
def test_one_training_on_housing_beats_gradient_boosting_on_unseen_rows():
    target = "median_house_value"
    table = pd.read_csv(real_data("housing/housing.csv"), dtype={"ocean_proximity": "category"})
    unseen = table.sample(frac=0.15, random_state=0)
    seen = table.drop(unseen.index)
    stepwell.run(save(seen, "housing.csv"), target=target, trials=0, set=NO_GRAPHS, quiet=True)

    rows = unseen.drop(columns=target)
    peer = HistGradientBoostingRegressor(random_state=0).fit(
        seen.drop(columns=target), seen[target]
    )
    ours = root_mean_squared_error(unseen[target], stepwell.load("housing").predict(rows))
    assert ours < root_mean_squared_error(unseen[target], peer.predict(rows))


@trains
def test_telco():
    table = real_data("telco/Telco-Customer-Churn.csv")
    summary = cli_json("run", table, "--target", "Churn", "--trials", 0, *as_flags(NO_GRAPHS))
    columns = summary["data"]["columns"]
    assert (columns["customerID"], columns["TotalCharges"]) == ("ignored", "numeric")
    assert summary["data"]["classes"] == ["No", "Yes"]
    assert summary["test"]["auc"] > 0.8


@trains
def test_titanic_predicts_its_test_file():
    folder = real_data("titanic")
    cli_json("run", folder / "train.csv", "--target=Survived", "--trials=0", "--set=name=titanic")
    assert cli("predict", "titanic", folder / "test.csv", "-o", "out.csv").returncode == 0
    passengers, out = pd.read_csv(folder / "test.csv"), pd.read_csv("out.csv")
    assert out.PassengerId.equals(passengers.PassengerId)
    assert set(out.prediction) == {0, 1}
    assert (out.prediction == (passengers.Sex == "female")).mean() > 0.75


@pytest.mark.parametrize(
    ("name", "target", "rows", "said"),
    [
        ("adult/adult.test", "last", 16_281, "title-rows"),
        ("air_quality/AirQualityUCI.csv", "Time", 9_357, "placeholder-values"),
        ("bank/bank.csv", "y", 4_521, "imbalanced-classes"),
        ("ecoli/ecoli.csv", "last", 336, "no-header"),
        ("penguins/penguins_raw.csv", "Species", 344, "column-ignored"),
        ("power_plant/Folds5x2_pp.xlsx", "PE", 9_568, "sheets-ignored"),
        ("wine/winequality-red.csv", "quality", 1_599, "task-inferred"),
    ],
)
def test_every_row_is_read_to_train_and_to_predict(name, target, rows, said):
    found = Prepared(real_data(name), target)
    assert len(found.split_of_row) == rows
    assert found.message(said)
    batches = table_batches(real_data(name), found.inputs, TableEncoder(found.inputs))
    assert sum(len(batch.x) for batch in batches) == rows


def test_a_placeholder_in_every_column_is_one_in_the_target_and_a_cap_is_none():
    air = Prepared(real_data("air_quality/AirQualityUCI.csv"), "CO(GT)")
    assert len(air.split_of_row) == 7_674
    assert not Prepared(real_data("adult/adult.data"), "last").inputs.spelling.placeholders


def test_adults_two_files_have_two_classes():
    found = Prepared(real_data("adult") / "adult.*", "last")
    assert (found.target.labels, len(found.split_of_row)) == (["<=50K", ">50K"], 48_842)
    assert found.manifest.counts["full-stops"] == 16_281


@trains
def test_hymenoptera():
    folder = real_data("hymenoptera")
    summary = cli_json(
        "run", folder, "--trials=0", "--set=data.image_size=32", "--set=train.epochs=2"
    )
    table = stepwell.predict("hymenoptera", folder / "val")
    assert summary["data"]["classes"] == sorted(set(table.prediction)) == ["ants", "bees"]
    assert len(table) == summary["data"]["rows"]["validation"]
    assert summary["best"]["value"] < 0.69  # the log loss of a coin
