"""Preprocess as one would write it for this very table: with_pandas.py ORDERS.csv OUT.h5 ENGINE"""

import sys

import h5py
import numpy as np
import pandas as pd

source, output, engine = sys.argv[1:]
categories, amounts = ["channel", "region", "brand"], [f"amount_{n}" for n in range(8)]
table = pd.read_csv(
    source,
    engine=engine,
    usecols=["day", *categories, *amounts, "price"],
    dtype=dict.fromkeys(categories, "category") | dict.fromkeys(amounts, "float32"),
    parse_dates=["day"],
)
split = np.searchsorted([0.7, 0.85], np.random.default_rng(0).random(len(table)))
day = table["day"].dt
days = (table["day"] - pd.Timestamp(0)).dt.days
numbers = (
    table[amounts].assign(time=days, month=day.month, weekday=day.day_of_week).astype("float32")
)
training, blank = numbers[split == 0], numbers.isna()
scaled = ((numbers - training.mean()) / training.std()).fillna(0)
inputs = pd.concat([scaled, blank.loc[:, blank.any()], pd.get_dummies(table[categories])], axis=1)
with h5py.File(output, "w") as file:
    for number, name in enumerate(["train", "validation", "test"]):
        file[f"{name}/x"] = inputs[split == number].to_numpy("float32")
        file[f"{name}/y"] = table["price"][split == number].to_numpy()
