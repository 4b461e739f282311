"""One whole run with several targets, weights and a split by time, as a user types it."""

import numpy as np
import pandas as pd

import stepwell
from support import TINY, as_flags, cli_json, houses, save

SETTINGS = ["--set=data.weight=w", "--set=data.split.time=day", "--set=train.epochs=30"]


def test_each_target_is_predicted_in_its_own_units_without_the_weight_or_the_time():
    table = houses().assign(rooms=lambda each: each.area / 25, w=[1, 2] * 150, day=range(300))
    flags = ["--target=price", "--target=rooms", "--trials=0", *as_flags(TINY), *SETTINGS]
    summary = cli_json(
        "run", save(table), *flags, "--set=train.params.lr=0.03", "--until=preprocess"
    )
    assert summary["data"]["rows"] == {"train": 210, "validation": 45, "test": 45}
    stepwell.resume("last", quiet=True)
    model, rows = stepwell.load("table"), table.drop(columns=["price", "rooms", "w", "day"])
    predicted = model.predict(rows)
    errors = np.abs(predicted - table[model.targets]).mean() / table[model.targets].std()
    assert (errors < 0.5).all()
    frame = pd.concat(model.predict_frames(rows))
    assert list(frame) == ["house_id", "prediction_price", "prediction_rooms"]
    np.testing.assert_array_equal(frame.iloc[:, 1:], predicted)
