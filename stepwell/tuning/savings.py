"""What early stopping would have saved in a run that had it off."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from typing import NamedTuple

from stepwell.spec import Objective, Params, Spec
from stepwell.storage.records.standings import Bar
from stepwell.storage.records.trial import Attempt, TrialKind
from stepwell.storage.trial import Trial, ranked
from stepwell.tuning.pruning import may_set_the_bar
from stepwell.tuning.pruning.lengths import is_longer, longest_settings
from stepwell.tuning.pruning.prediction import EXAMPLES, Predictor, examples_among
from stepwell.tuning.pruning.progress import Progress

_AT_ONCE = timedelta(seconds=0.1)  # a harness reads such reports together, too late to stop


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
    longest: dict[str, float]


def would_have_saved(
    spec: Spec, objective: Objective, trainings: Sequence[Trial]
) -> Savings | None:
    """By `predicted`, with what was known at each moment. None if there are no curves to judge."""
    ended = [(t.attempt.ended, t, t.attempt) for t in trainings if t.attempt and t.attempt.ended]
    rules: list[_Rule] = []
    whole: list[Trial] = []
    leaders: list[Trial] = []
    saved: dict[str, float] = {}
    length = 0
    for end, trial, attempt in sorted(ended, key=itemgetter(0)):
        progress = Progress.of(trial, objective)
        if trial.kind == TrialKind.SEARCH and (
            stop := _stop(trial.record.params, progress, attempt, rules)
        ):
            saved[trial.label] = (end - stop).total_seconds()
            continue
        if trial.state != "succeeded":
            continue
        before = length, leaders
        whole.append(trial)
        length = max(length, progress.reports)
        if may_set_the_bar(trial, spec):
            leaders = ranked([*leaders, trial], objective)[:EXAMPLES]
        if (length, leaders) != before:
            predictor = Predictor(spec, objective, length)
            bars = predictor.bars(examples_among(leaders, objective))
            rules.append(_Rule(end, predictor, bars, longest_settings(spec, objective, whole)))
    has_trials = any(t.kind == TrialKind.SEARCH and attempt.reported for _, t, attempt in ended)
    if not (has_trials and any(rule.bars for rule in rules)):
        return None
    seconds, total = sum(saved.values()), sum(trial.seconds or 0 for trial in trainings)
    return Savings(len(saved), seconds, seconds / total if total else 0, sorted(saved, key=int))


def _stop(
    params: Params, progress: Progress, attempt: Attempt, rules: Sequence[_Rule]
) -> datetime | None:
    """The reports between the first and the last are taken to have come evenly."""
    if attempt.reported is None:
        return None
    first, last = attempt.reported
    for rung in rules[-1].bars if rules else ():
        if rung >= progress.reports:
            break
        moment = first + (last - first) * (rung - 1) / (progress.reports - 1)
        if last - moment < _AT_ONCE:
            break
        if known := bisect_right(rules, moment, key=lambda rule: rule.since):
            _, predictor, bars, longest = rules[known - 1]
            is_judged = rung in bars and not is_longer(params, longest)
            if is_judged and predictor.falls_short(progress, rung, bars[rung]):
                return moment
    return None
