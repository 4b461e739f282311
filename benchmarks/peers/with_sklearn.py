"""Preprocess with scikit-learn's encoders: with_sklearn.py ORDERS.csv OUT.h5"""

import sys

import h5py
import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

table = pd.read_csv(sys.argv[1], parse_dates=["day"]).drop(columns="order_id")
day = table.pop("day").dt
table = table.assign(year=day.year, month=day.month, weekday=day.day_of_week)
scaler = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
encoder = make_column_transformer(
    (scaler, make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32),
)
train, held_out = train_test_split(table, test_size=0.3, random_state=0)
with h5py.File(sys.argv[2], "w") as file:
    for name, part in ("train", train), ("held-out", held_out):
        file[f"{name}/y"] = part.pop("price")
        encode = encoder.fit_transform if part is train else encoder.transform
        file[f"{name}/x"] = encode(part).astype(np.float32)
