"""The difference between two models' scores, from test rows that neither has learnt from.

It is the comparison that a run makes with the champion. Where that cannot be made, no difference
is stated.
"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn

from stepwell.errors import InputError, StorageError
from stepwell.registry.evaluation.commands import PREDICTIONS
from stepwell.registry.evaluation.evaluator import IncomparableError
from stepwell.registry.registration import draft_version
from stepwell.reporting.comparing.changes import have_same_data, whose
from stepwell.reporting.comparing.obstacles import (
    ObstacleError,
    ask_for_predictions,
    ask_for_same_data,
    require_test_rows,
    require_test_scores,
    require_two_models,
)
from stepwell.reporting.comparing.sides import Side, names
from stepwell.reporting.summary import Json
from stepwell.spec import Objective
from stepwell.storage.advice import command_for
from stepwell.storage.records.base import Part
from stepwell.storage.records.step import ChampionScore, RowComparison, Unit
from stepwell.storage.records.trial import Interval
from stepwell.storage.trial import Trial

if TYPE_CHECKING:
    from stepwell.registry.evaluation.clusters import Clusters


class Paired(Part):
    """Either a difference and its interval, or the obstacle and how to get past it."""

    metric: str | None = None
    a: float | None = None
    b: float | None = None
    difference: float | None = None  # B's score less A's
    interval: Interval | None = None
    better: Literal["a", "b"] | None = None
    rows: int | None = None
    left_out: int = 0
    unit: Unit | None = None
    units: int | None = None
    obstacle: str | None = None
    advice: str | None = None
    commands: tuple[str, ...] = ()


class _Match(NamedTuple):
    """Of a model on its own run's test rows, at home, against a guest."""

    host: Side
    objective: Objective
    ours: float | None
    theirs: float | None
    by_row: RowComparison
    left_out: int = 0


def paired_scores(a: Side, b: Side) -> Json:
    """The newer model is the host, so the order of A and B changes only the sign."""
    older, newer = sorted((a, b), key=lambda side: side.created)
    try:
        require_two_models(a, b)
        require_test_scores(a, b)
        compute = _of_networks if a.is_network else _of_commands
        match = _stored(newer, older) or _stored(older, newer) or compute(newer, older)
        paired = _as_b_less_a(match, b)
    except ObstacleError as error:
        paired = Paired(obstacle=error.obstacle, advice=error.advice, commands=error.commands)
    return paired.model_dump(mode="json")


def _as_b_less_a(match: _Match, b: Side) -> Paired:
    by_row, hosts_b = match.by_row, match.host is b
    paired = Paired(
        metric=match.objective.metric,
        a=match.theirs if hosts_b else match.ours,
        b=match.ours if hosts_b else match.theirs,
        rows=by_row.rows,
        left_out=match.left_out,
        unit=by_row.unit,
        units=by_row.units,
    )
    if not (by_row.better or by_row.worse):
        return paired.replace(obstacle="the two do equally well on every row")
    if by_row.interval is None or by_row.lead is None:
        obstacle = f"these rows count as too few independent {by_row.unit}s for {paired.metric}"
        return paired.replace(obstacle=obstacle, advice="Train both with a larger test split.")
    sign = match.objective.loss(-1 if hosts_b else 1)
    is_decided = by_row.is_clear or by_row.is_behind
    return paired.replace(
        difference=sign * by_row.lead,
        interval=sorted(sign * end for end in by_row.interval),
        better=("b" if by_row.is_clear == hosts_b else "a") if is_decided else None,
    )


def _stored(host: Side, guest: Side) -> _Match | None:
    """If the host's run has met the guest as the champion. The first release kept no interval."""
    state, version = host.state, guest.version
    if not (host.run and host.trial and state and state.evaluation and version):
        return None
    score = state.champion_score
    is_of_host = state.evaluation.trial == host.trial.record.number
    is_of_guest = score and version.reference == f"{host.run.spec.name}@{score.version}"
    has_interval = score and score.by_row and score.by_row.units
    return (
        _from_score(host, score) if score and is_of_host and is_of_guest and has_interval else None
    )


def _from_score(host: Side, score: ChampionScore) -> _Match:
    assert host.run is not None
    assert score.by_row is not None
    objective = host.run.spec.evaluate.objective(host.run.objective)
    ours, theirs = (each.get(objective.metric) for each in (score.ours or host.test, score.test))
    return _Match(host, objective, ours, theirs, score.by_row, score.left_out)


def _of_networks(newer: Side, older: Side) -> _Match:
    obstacles = []
    for host, guest in ((newer, older), (older, newer)):
        try:
            return _on_test_rows_of(host, guest)
        except ObstacleError as error:
            obstacles.append(error)
    raise next((each for each in obstacles if each.commands), obstacles[0])


def _on_test_rows_of(host: Side, guest: Side) -> _Match:
    from stepwell.registry.evaluation.networks import NetworkEvaluator

    if not (host.run and host.trial and host.trial.has_stored_model()):
        raise ObstacleError(f"the training of {host.name} is gone, and with it its test split")
    require_test_rows(host)
    if (version := guest.version) is None:  # the draft's files go no further than the overlay
        assert guest.run and guest.trial and guest.state and guest.state.evaluation  # noqa: PT018
        version = draft_version(guest.run, guest.trial, guest.state.evaluation, image=None)
    try:
        return _from_score(host, NetworkEvaluator(host.run, host.trial, _launch).compare(version))
    except (IncomparableError, StorageError) as error:
        ask_for_same_data(str(error).replace("the champion", guest.name).rstrip("."), host, guest)
    except Exception as error:  # a project's own network may need a library that is not here
        reason = host.masked(str(error)).rstrip(".")
        raise ObstacleError(f"{host.name} fails to run: {reason}") from error


def _launch(trial: Trial) -> NoReturn:
    raise AssertionError(f"A comparison starts nothing, and so not {trial.name}.")


def _of_commands(newer: Side, older: Side) -> _Match:
    """By the predictions that their test scripts have left."""
    from stepwell.registry.evaluation.predictions import Predictions, compare_predictions

    sides, objective = (newer, older), newer.test_objective
    if gone := whose(older, newer, lambda side: not (side.run and side.trial)):
        raise ObstacleError(f"the training of {gone} is gone, and with it its predictions")
    if not have_same_data(newer, older):
        ask_for_same_data(
            "they had different data, so each may have learnt from the other's test rows",
            newer,
            older,
        )
    scorings = [_scoring(side) for side in sides]
    if lacking := [side for side, scoring in zip(sides, scorings, strict=True) if scoring is None]:
        ask_for_predictions(
            f"the test script of {names(lacking)} wrote no {PREDICTIONS}",
            lacking,
        )
    if objective is None or objective != older.test_objective:
        ask_for_predictions(
            "their test scripts report different metrics",
            [older],
            f"evaluate.metric={objective and objective.metric}",
        )
    with ExitStack() as stack:
        ours, theirs = (
            Predictions(
                stack.enter_context(each.store.fetched(_predictions(each))), each.value or 0.0
            )
            for each in filter(None, scorings)
        )
        first, second = _columns(ours.file), _columns(theirs.file)
        if ("id" in first) != ("id" in second):  # one's rows would be sorted, and not the other's
            ask_for_predictions(
                f"only one {PREDICTIONS} has ids", [older if "id" in first else newer]
            )
        if not (newer.fingerprint or first & {"id", "target"}):
            ask_for_predictions("nothing shows that both had the same test rows", [older, newer])
        try:
            by_row = compare_predictions(ours, theirs, objective, _clusters(newer, older))
        except InputError as error:
            ask_for_predictions(
                f"{PREDICTIONS} is of no use: {str(error).rstrip('.')}", [older, newer]
            )
    return _Match(newer, objective, ours.reported, theirs.reported, by_row)


def _scoring(side: Side) -> Trial | None:
    """The last of its model on the whole test split, if that has left predictions."""
    assert side.run is not None
    assert side.trial is not None
    wanted = (side.trial.model_key, None, "succeeded")
    own = (
        t for t in side.run.trials.scorings() if (t.record.model, t.record.data, t.state) == wanted
    )
    last = max(own, key=lambda scoring: scoring.record.created, default=None)
    return last if last and side.store.size(_predictions(last)) else None


def _predictions(scoring: Trial) -> str:
    return f"{scoring.result_key}/{PREDICTIONS}"


def _columns(file: Path) -> set[str]:
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        return {name.strip().strip('"') for name in re.split(r"[,;|\t]", lines.readline())}


def _clusters(newer: Side, older: Side) -> "Clusters | None":
    """Of the test shards that both had, if any. One may stem from a model that has seen them."""
    from stepwell.data.keys import among, learnt_keys
    from stepwell.data.shards import Shards
    from stepwell.registry.evaluation.clusters import Clusters

    if not (newer.manifest and newer.run and older.run):
        return None
    require_test_rows(newer)
    test = Shards(newer.store, newer.run.manifest.splits["test"])
    for run in (newer.run, older.run):
        if run.spec.train.start_from and among(test.keys, learnt_keys(run)).any():
            obstacle = f"{run.id} started from a model that has learnt from some of the test rows"
            afresh = command_for(run.store, "rerun", run.id, "--set", "train.start_from=null")
            raise ObstacleError(obstacle, "Train it afresh, and compare that run:", afresh)
    return Clusters.of_split(test, newer.run.spec.data.split)
