from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.data.reading.chunks import Chunk
from stepwell.data.splitting import assign, row_keys
from stepwell.spec import Split
from support import Prepared, houses, save


def keys_of(**columns):
    table = pa.table(columns)
    return row_keys(Chunk(table, np.arange(len(table))), columns)


def splits_by_id(frame, **options):
    split_of_row = Prepared(save(frame), "price", **options).split_of_row
    return {frame.house_id.iloc[row]: split for row, split in split_of_row.items()}


def test_keys_and_splits_never_change():
    """Stored models keep their rows' keys, and old test rows must stay out of training."""
    keys = keys_of(a=["x", "Zürich", "", "12345678901234567890"], b=[1, 2.5, -3, None])
    assert keys.tolist() == [
        13197936585984638161,
        2268207357454934393,
        4630640653903833335,
        4422579376909578456,
    ]
    assert (
        "".join(map(str, assign(keys_of(id=range(30)), Split())))
        == "000000000101000100000022001002"
    )


@pytest.mark.parametrize("ids", [range(20_000), [f"user{n}" for n in range(20_000)]], ids=type)
def test_splits_get_their_shares(ids):
    shares = np.bincount(assign(keys_of(id=ids), Split(validation=0.1, test=0.3))) / len(ids)
    np.testing.assert_allclose(shares, [0.6, 0.1, 0.3], atol=0.01)


def test_neighbouring_long_ids_and_swapped_cells_have_different_keys():
    assert len(set(keys_of(id=[2**62 + n for n in range(50)]))) == 50
    assert len(set(keys_of(id=[2**40 + n for n in range(50)]))) == 50
    assert len(set(keys_of(a=[1, 2], b=[2, 1]))) == 2


@settings(max_examples=12)
@given(
    seed=st.integers(1, 1000),
    options=st.sampled_from([{}, {"id": "house_id"}, {"split": {"group": "sold"}}]),
)
def test_new_rows_in_any_order_move_no_old_row(seed, options):
    old = houses(150)
    new = pd.concat([old, houses(100, seed)]).sample(frac=1, random_state=seed)
    before, after = splits_by_id(old, **options), splits_by_id(new.iloc[:, ::-1], **options)
    assert before == {id: after[id] for id in before}


def test_with_an_id_a_corrected_row_stays_where_it_was():
    corrected = houses().assign(area=lambda frame: frame.area + 1)
    assert splits_by_id(houses(), id="house_id") == splits_by_id(corrected, id="house_id")


@pytest.mark.parametrize("label", [None, "id", "Index", "row_number"])
def test_duplicates_stay_together_whatever_their_target_or_saved_row_number(label):
    once = houses().drop(columns="house_id")
    twice = pd.concat([once, once.assign(price=once.price + 1)], ignore_index=True)
    twice.to_csv("table.csv", index_label=label)
    split = Prepared("table.csv", "price").split_of_row
    assert all(split[row] == split[row + len(once)] for row in range(len(once)))


def test_a_group_stays_in_one_split_and_is_no_input():
    frame = houses().assign(owner=np.arange(300) % 40)
    prepared = Prepared(save(frame), "price", split={"group": "owner"})
    pairs = {(row % 40, split) for row, split in prepared.split_of_row.items()}
    assert set(Counter(owner for owner, _ in pairs).values()) == {1}
    assert prepared.columns["owner"].reason == "group"


def test_another_seed_gives_another_split():
    assert splits_by_id(houses()) != splits_by_id(houses(), split={"seed": 1})
