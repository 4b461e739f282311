"""What a training gains over the baseline, by evidence that did not choose it."""

from typing import Literal

from stepwell.storage.advice import command_for
from stepwell.storage.ranking import is_chosen_by_hand
from stepwell.storage.records.base import Part
from stepwell.storage.records.trial import Interval
from stepwell.storage.run import Run
from stepwell.storage.status import RunState
from stepwell.text import number, span

TO_CONFIRM = "To tell a gain over the baseline from luck, train both with new seeds:"


class Gain(Part):
    trial: int
    evidence: Literal["test", "confirmation"]
    metric: str
    value: float
    baseline: float
    gain: float  # in the metric's units, and negative for a loss
    interval: Interval


def gain_of(run: Run, state: RunState, trial: int | None) -> Gain | None:
    """The test split comes first, since new seeds still meet the rows that chose the trial."""
    if trial is None or run.spec.searches_only_seeds:
        return None
    return _on_test(run, state, trial) or _with_new_seeds(run, state, trial)


def _test_values(run: Run, state: RunState, trial: int | None) -> tuple[str, float, float] | None:
    """The metric, the trial's score and the baseline's."""
    scored = state.evaluation
    if not (scored and scored.baseline and scored.trial == trial):
        return None
    metric = run.spec.evaluate.objective(run.objective).metric
    value, baseline = scored.test.get(metric), scored.baseline.test.get(metric)
    return None if value is None or baseline is None else (metric, value, baseline)


def _on_test(run: Run, state: RunState, trial: int) -> Gain | None:
    values = _test_values(run, state, trial)
    by_row = state.evaluation and state.evaluation.baseline and state.evaluation.baseline.by_row
    if not (values and by_row and by_row.interval and by_row.lead is not None):
        return None
    metric, value, baseline = values
    return Gain(
        trial=trial,
        evidence="test",
        metric=metric,
        value=value,
        baseline=baseline,
        gain=by_row.lead,
        interval=by_row.interval,
    )


def _with_new_seeds(run: Run, state: RunState, trial: int) -> Gain | None:
    candidates = state.confirmation.candidates if state.confirmation else []
    ours, theirs = (next((c for c in candidates if c.trial == n), None) for n in (trial, None))
    if not (ours and theirs and ours.interval) or ours.mean is None or theirs.mean is None:
        return None
    return Gain(
        trial=trial,
        evidence="confirmation",
        metric=run.objective.metric,
        value=ours.mean,
        baseline=theirs.mean,
        gain=run.objective.loss(theirs.mean - ours.mean),
        interval=ours.interval,
    )


def gain_sentence(run: Run, state: RunState, trial: int | None) -> str | None:
    """Without an interval it gives the two test scores, if there are any, and claims nothing."""
    gain, found, sentences = gain_of(run, state, trial), _test_values(run, state, trial), []
    if gain and gain.evidence == "confirmation":
        means = _values(f"mean {gain.metric}", gain.value, gain.baseline)
        sentences.append(f"With new seeds it has {means}: {verdict(gain.gain, gain.interval)}.")
    if found:
        judged = f": {verdict(gain.gain, gain.interval)}" if gain and not sentences else ""
        sentences.append(f"On the test split it has {_values(*found)}{judged}.")
    return " ".join(sentences) or None


def confirming(run: Run, state: RunState, trial: int | None) -> list[str] | None:
    """The arguments of the command that would tell a gain from luck, where one is needed."""
    is_open = trial is not None and not gain_of(run, state, trial) and run.spec.tune.confirm < 2
    baseline = run.trials.baseline() if is_open and state.evaluation else None
    if not (baseline and baseline.state == "succeeded" and baseline.attempt):
        return None
    if run.spec.searches_only_seeds or is_chosen_by_hand(run):
        return None
    is_cleaned = baseline.attempt.has_model and not baseline.has_stored_model()
    return ["rerun" if is_cleaned else "resume", run.id, "--set", "tune.confirm=3"]


def claim(run: Run, state: RunState, trial: int | None) -> str:
    """In one paragraph, for a page."""
    sentences = [gain_sentence(run, state, trial)]
    if not sentences[0] and trial is not None and not run.spec.searches_only_seeds:
        ours, theirs = (t.value if t else None for t in map(run.trials.training, (trial, None)))
        if ours is not None and theirs is not None:
            sentences = [f"In the search it had {_values(run.objective.metric, ours, theirs)}."]
    if arguments := confirming(run, state, trial):
        sentences.append(f"{TO_CONFIRM} {command_for(run.store, *arguments)}")
    return " ".join(filter(None, sentences))


def _values(name: str, value: float, baseline: float) -> str:
    return f"{name} {number(value)}, against the baseline's {number(baseline)}"


def verdict(gain: float, interval: Interval) -> str:
    low, high = interval
    if low > 0:
        return f"a gain of {number(gain, 3)} (95% interval {span(interval)})"
    if high < 0:
        return f"a loss of {number(-gain, 3)} (95% interval {span((-high, -low))})"
    return f"no clear difference (95% interval of the gain: {span(interval)})"
