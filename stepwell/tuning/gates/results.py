"""Trainings that succeed, but whose results are of no use, or too good to be true."""

import math

import numpy as np

from stepwell.spec import Objective
from stepwell.spec.objective import words_of
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.trial import Trial, ranked
from stepwell.text import counted, listing, number
from stepwell.tuning.evidence import Evidence

_MIN_CURVE_LENGTH = 5
_CLEAR_GAIN = 2.5  # standard errors
_FLAT_SHARE = 2 / 3
_CHANCE_LEVEL = {"r2": 0.01, "auc": 0.51}
_NEARLY_PERFECT = {"accuracy": 0.999, "acc": 0.999, "f1": 0.999, "auc": 0.9999, "r2": 0.9999}
_MIN_VALIDATION_ROWS = 200


def no_model(evidence: Evidence) -> Finding | None:
    whole = [trial for trial in evidence.healthy if trial.state == "succeeded"]
    if not (empty := [trial for trial in whole if trial.attempt and not trial.attempt.has_model]):
        return _unwritten(whole)
    which = empty[0].name.capitalize()
    if len(whole) > 1:
        which = f"{len(empty):,} of {counted(len(whole), 'training')}"
    unwritten = empty[0].attempt.unwritten if empty[0].attempt else []
    lack = f": nothing was written to {listing(unwritten)}" if unwritten else ""
    return warning(
        "no-model",
        f"{which} left no model to register{lack}. "
        "Save it under $RESULT_DIR/model, or name its files in train.outputs.",
    )


def not_learning(evidence: Evidence) -> Finding | None:
    objective = evidence.objective
    judged = [
        trial
        for trial in ranked(evidence.healthy, objective)
        if len(trial.values(objective.metric)) >= _MIN_CURVE_LENGTH
    ]
    seen = judged and (_flat_curves(judged, evidence) or _at_chance_level(judged[0], evidence))
    if not seen:
        return None
    return warning("not-learning", f"{seen} {evidence.spec.workload.learning_advice}.")


def leak(evidence: Evidence) -> Finding | None:
    rows, best = evidence.validation_rows, ranked(evidence.healthy, evidence.objective)[:1]
    if not best or (rows is not None and rows < _MIN_VALIDATION_ROWS):
        return None
    # A command's other metrics may be of its training data, as the `accuracy` of Keras is.
    metrics = (
        best[0].attempt.metrics if best[0].attempt and evidence.spec.workload.is_network else {}
    )
    scores = {evidence.objective.metric: best[0].value}
    scores |= {name: metrics[name] for name in ("accuracy", "r2") if name in metrics}
    if not (name := next((name for name in scores if _is_perfect(name, scores[name])), None)):
        return None
    return warning(
        "leak",
        f"{best[0].name.capitalize()} has a validation {name} of {number(scores[name], 6)}, which "
        "is rarely true. Check that no input gives the target away, and that no validation row, "
        "or a near copy of one, is trained on.",
    )


def _unwritten(whole: list[Trial]) -> Finding | None:
    for trial in whole:
        if trial.attempt and trial.attempt.unwritten:
            return warning(
                "no-model",
                f"{trial.name.capitalize()} did not write {listing(trial.attempt.unwritten)}, so "
                "its model may lack a part. Check the names in train.outputs.",
            )
    return None


def _flat_curves(judged: list[Trial], evidence: Evidence) -> str | None:
    """While trainings are few, only a curve that shows no gain at all counts."""
    objective, least = evidence.objective, _CLEAR_GAIN if evidence.has_enough_trials else 0
    flat = [trial for trial in judged if not _improves(trial, objective, least)]
    if len(flat) < _FLAT_SHARE * len(judged):
        return None
    values = flat[0].values(objective.metric)
    course = f"went from {number(values[0])} to {number(values[-1])}"
    if len(judged) == 1:
        return f"In {flat[0].name}, {objective.metric} showed no clear gain: it {course}."
    return (
        f"In {len(flat):,} of {counted(len(judged), 'training')}, {objective.metric} showed no "
        f"clear gain: in {flat[0].name} it {course}."
    )


def _improves(trial: Trial, objective: Objective, errors: float) -> bool:
    """Whether a later quarter of the curve beats the first, measured in the curve's own noise."""
    values = [value for value in trial.values(objective.metric) if value is not None]
    if len(values) < _MIN_CURVE_LENGTH or _is_perfect(objective.metric, trial.value):
        return True
    losses = np.array([objective.loss(value) for value in values])
    losses = (losses - losses[0]) / (np.abs(losses).max() or 1)
    first, *later = (part.mean() for part in np.array_split(losses, 4))
    # Second differences leave out the trend. Their median is 1.65 standard deviations of the noise.
    noise = np.median(np.abs(np.diff(losses, 2))) / 1.65
    return bool(first - min(later) > errors * noise * math.sqrt(8 / len(losses)))


def _at_chance_level(best: Trial, evidence: Evidence) -> str | None:
    metrics = best.attempt.metrics if best.attempt and evidence.has_enough_trials else {}
    for name, guess in _CHANCE_LEVEL.items():
        if (value := metrics.get(name)) is not None and value <= guess:
            return f"The best training is no better than a guess: its {name} is {number(value)}."
    return None


def _is_perfect(metric: str, value: float | None) -> bool:
    """As a share or in percent. An error has no scale of its own, so none is too small."""
    words = _NEARLY_PERFECT.keys() & words_of(metric)
    if value is None or not words:
        return False
    share = value / 100 if value > 1 else value
    return max(_NEARLY_PERFECT[word] for word in words) <= share <= 1
