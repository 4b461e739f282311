"""Which columns of the new rows are unlike those that the champion learnt from."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2_contingency

from stepwell.data.datasets import are_stored
from stepwell.data.keys import among, dataset_keys
from stepwell.data.shards import Rows, Shards
from stepwell.data.splitting import Keys, mix
from stepwell.storage import Store
from stepwell.storage.records.dataset import Manifest, Shard, SplitContents
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import Drift, Shift
from stepwell.storage.records.transform import Categorical, Classes, Numeric, TableInputs, Transform
from stepwell.text import number

Array = NDArray[Any]
Mask = NDArray[np.bool_]
_MIN_DISTANCE, _ALPHA = 0.1, 0.001
_BINS = 10
_SAMPLE_VALUES, _MIN_ROWS, _MAX_ROWS = 8_000_000, 500, 20_000
_BLANK, _OTHER = "(blank)", "(other)"


def drift(store: Store, manifest: Manifest, champion: VersionRecord) -> Drift | None:
    """None if no row is new, or the champion's shards are gone."""
    theirs = champion.manifest(store)
    if theirs is None or theirs.id == manifest.id or not are_stored(theirs.shards, store):
        return None
    known = dataset_keys(store, theirs)
    new, count = _sample(store, manifest.shards, lambda keys: ~among(keys, known))
    if not count:
        return None
    # All its splits, because a split by time has put its newest rows aside.
    old, _ = _sample(store, theirs.shards, lambda keys: np.ones(len(keys), np.bool_))
    before, now = dict(_columns(old, theirs.transform)), dict(_columns(new, manifest.transform))
    both = (n for n in before if n in now and _is_text(before[n]) == _is_text(now[n]))
    shifts = filter(None, (_shift(name, before[name], now[name]) for name in both))
    largest_first = sorted(shifts, key=lambda shift: -shift.distance)
    return Drift(version=champion.version, rows=count, shifts=largest_first)


def _sample(store: Store, shards: list[Shard], wanted: Callable[[Keys], Mask]) -> tuple[Rows, int]:
    """The wanted rows whose keys hash lowest, and how many were wanted in all."""
    sample: list[Rows] = []
    count = 0
    for shard in shards:
        alone = Shards(store, SplitContents(shards=[shard]))
        size = _SAMPLE_VALUES // alone.inputs(np.arange(1)).size
        size = min(max(size, _MIN_ROWS), _MAX_ROWS)
        rows = np.flatnonzero(wanted(alone.keys))
        count += len(rows)
        joined = Rows.join([*sample, alone.rows(rows[_lowest(alone.keys[rows], size)])])
        sample = [joined.take(_lowest(joined.key, size))]
    return sample[0], count


def _lowest(keys: Keys, size: int) -> Array:
    return np.sort(np.argsort(mix(keys), kind="stable")[:size])


def _columns(rows: Rows, transform: Transform) -> Iterator[tuple[str, Array]]:
    """Numbers in their own units, or text. Dates are left out: they always move on."""
    inputs, target = transform.inputs, transform.target
    if isinstance(inputs, TableInputs):
        yield from _decoded(rows.x, inputs)
    else:
        yield "(brightness)", rows.x.mean(axis=(1, 2, 3)) / 255
    if isinstance(target, Classes):
        yield target.column or "(class)", np.array(list(map(str, target.labels)), object)[rows.y]
    else:
        yield from zip(target.columns, rows.y.T, strict=True)


def _decoded(x: Array, inputs: TableInputs) -> Iterator[tuple[str, Array]]:
    places = {key: at for at, key in enumerate(inputs.scales)}
    flag = len(places)
    for column in inputs.features:
        levels = column.levels if isinstance(column, Categorical) else []
        flags, flag = x[:, flag : flag + len(levels)], flag + len(levels)
        blank = x[:, flag] > 0 if column.flag_missing else np.zeros(len(x), np.bool_)
        flag += column.flag_missing
        if isinstance(column, Categorical):
            # The first that is set, and the last always is.
            first = np.column_stack([flags, blank, np.ones(len(x))]).argmax(axis=1)
            yield column.name, np.array([*levels, _BLANK, _OTHER], object)[first]
        elif isinstance(column, Numeric):
            distance = np.sinh(x[:, places[column.name, None]].astype(np.float64))
            values = distance * column.scale.spread + column.scale.median
            # To a step above the noise of 32 bits, so that equal values stay equal.
            step = 10.0 ** np.floor(np.log10(column.scale.spread) - 3)
            yield column.name, np.where(blank, np.nan, np.round(values / step) * step + 0.0)


def _shift(name: str, before: Array, now: Array) -> Shift | None:
    """Total variation over a few bins, if a G-test rules out chance."""
    bins = (_level_bins if _is_text(before) else _number_bins)(before)
    counts = np.array([np.bincount(bins(each), minlength=_BINS + 2) for each in (before, now)])
    shares = counts / counts.sum(axis=1, keepdims=True)
    distance = float(np.abs(shares[0] - shares[1]).sum() / 2)
    if distance < _MIN_DISTANCE:
        return None
    # Pearson's statistic would take one rare value in a single new row for proof.
    tested = chi2_contingency(counts[:, counts.any(axis=0)], lambda_="log-likelihood")
    if tested.pvalue > _ALPHA:
        return None
    was, has_become = (
        _levels_in_words(before, now) if _is_text(before) else map(_range, (before, now))
    )
    return Shift(column=name, distance=distance, before=was, now=has_become)


def _is_text(values: Array) -> bool:
    return bool(values.dtype == object)


def _level_bins(before: Array) -> Callable[[Array], Array]:
    levels, counts = np.unique(before, return_counts=True)
    common = {level: at for at, level in enumerate(levels[np.argsort(-counts)][:_BINS])}
    return lambda values: np.array([common.get(value, _BINS) for value in values])


def _number_bins(before: Array) -> Callable[[Array], Array]:
    """Each ends halfway between two values, and blanks have the last."""
    known = before[~np.isnan(before)]
    distinct = np.unique(known)
    if len(distinct) > _BINS:
        tenths = np.quantile(known, np.linspace(0, 1, _BINS + 1)[1:-1], method="lower")
        lower = np.unique(distinct.searchsorted(tenths).clip(max=len(distinct) - 2))
    else:
        lower = np.arange(max(len(distinct) - 1, 0))
    edges = distinct[lower] / 2 + distinct[lower + 1] / 2
    return lambda values: np.where(np.isnan(values), _BINS + 1, edges.searchsorted(values))


def _levels_in_words(before: Array, now: Array) -> tuple[str, str]:
    """Of the level whose share has changed most."""
    levels, codes = np.unique(np.concatenate([before, now]), return_inverse=True)
    was, has_become = (
        np.bincount(part, minlength=len(levels)) / len(part)
        for part in np.split(codes, [len(before)])
    )
    most = np.abs(was - has_become).argmax()
    return f"{was[most]:.0%} {levels[most]!r}", f"{has_become[most]:.0%} {levels[most]!r}"


def _range(values: Array) -> str:
    if (blank := np.isnan(values)).all():
        return "all blank"
    low, median, high = map(number, np.nanquantile(values, [0.25, 0.5, 0.75]).tolist())
    blanks = f", {blank.mean():.0%} blank" if blank.mean() >= 0.005 else ""
    return f"median {median} (quartiles {low} and {high}){blanks}"
