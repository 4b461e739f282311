"""What early stopping would have saved in a run that had it off."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from stepwell.spec import Objective, Spec
from stepwell.storage.records.standings import Bar
from stepwell.storage.records.trial import Attempt, TrialKind
from stepwell.storage.trial import Trial, ranked
from stepwell.tuning.pruning import may_set_the_bar
from stepwell.tuning.pruning.prediction import EXAMPLES, Predictor, examples_among
from stepwell.tuning.pruning.progress import Progress


class Savings(NamedTuple):
    trials: int  # that would have been stopped
    seconds: float
    share: float  # of the time of all trainings
    stopped: list[str]  # their labels


class _Rule(NamedTuple):
    """As it stood from one moment on."""

    since: datetime
    predictor: Predictor
    bars: dict[int, Bar]


def would_have_saved(
    spec: Spec, objective: Objective, trainings: Sequence[Trial]
) -> Savings | None:
    """By `predicted`, with what was known at each moment. None if there are no curves to judge."""
    ended = [(t.attempt.ended, t, t.attempt) for t in trainings if t.attempt and t.attempt.ended]
    rules: list[_Rule] = []
    leaders: list[Trial] = []
    saved: dict[str, float] = {}
    length = 0
    for end, trial, attempt in sorted(ended, key=itemgetter(0)):
        if trial.state != "succeeded":
            continue
        progress = Progress.of(trial, objective)
        if trial.kind == TrialKind.SEARCH and (rung := _stop(progress, attempt, rules)):
            saved[trial.label] = (trial.seconds or 0) * (1 - rung / progress.reports)
            continue
        before = length, leaders
        length = max(length, progress.reports)
        if may_set_the_bar(trial, spec):
            leaders = ranked([*leaders, trial], objective)[:EXAMPLES]
        if (length, leaders) != before:
            predictor = Predictor(spec, objective, length)
            rules.append(_Rule(end, predictor, predictor.bars(examples_among(leaders, objective))))
    has_trials = any(trial.kind == TrialKind.SEARCH for _, trial, _ in ended)
    if not (has_trials and any(rule.bars for rule in rules)):
        return None
    seconds, total = sum(saved.values()), sum(trial.seconds or 0 for trial in trainings)
    return Savings(len(saved), seconds, seconds / total if total else 0, sorted(saved, key=int))


def _stop(progress: Progress, attempt: Attempt, rules: Sequence[_Rule]) -> int | None:
    """After how many reports. They carry no times, so they are taken to have come evenly."""
    assert attempt.ended is not None
    for rung in rules[-1].bars if rules else ():
        if rung >= progress.reports:
            break
        moment = attempt.started + (attempt.ended - attempt.started) * rung / progress.reports
        if known := bisect_right(rules, moment, key=lambda rule: rule.since):
            _, predictor, bars = rules[known - 1]
            if rung in bars and predictor.falls_short(progress, rung, bars[rung]):
                return rung
    return None
