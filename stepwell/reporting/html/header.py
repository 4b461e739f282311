"""The top of the report: the run's outcome and its key figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwell.reporting.messages import unchanged_message
from stepwell.reporting.outcome import objective_name
from stepwell.storage.ranking import winner
from stepwell.storage.records.base import now
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial
from stepwell.text import duration, number, percent, settings


class Verdict(NamedTuple):
    tone: str
    headline: str
    reasons: list[str]


class KeyFigure(NamedTuple):
    label: str
    value: str
    detail: str


def verdict(run: Run, state: RunState) -> Verdict:
    last = next(reversed(state.steps), "preprocess")
    if state.status == "stopped":
        stops = [each.message for each in state.findings if each.level == "stop"]
        return Verdict("bad", f"A gate stopped the run at {last}", stops)
    if state.status in ("failed", "cancelled"):
        ending = "failed" if state.status == "failed" else "was cancelled"
        return Verdict("bad", f"The run {ending} at {last}", [state.error or "Resume it to go on."])
    if state.status == "running":
        done = sum(step.state == "succeeded" for step in state.steps.values())
        steps = f"It had passed {done} of its {len(run.record.steps)} steps."
        return Verdict("open", "The run was still going when this was written", [steps])
    if earlier := state.unchanged_since:
        return Verdict("open", "Nothing has changed", [unchanged_message(earlier)])
    if (registration := state.registration) is None:
        asked = "register" not in run.record.steps
        reason = f"It was asked to end after {last}." if asked else "The best training saved none."
        return Verdict("open", "The run succeeded, and registered no model", [reason])
    reasons = [f"Why: {registration.reason}."]
    if best := state.evaluation and run.trials.training(state.evaluation.trial):
        searched = {k: v for k, v in sorted(best.record.params.items()) if k in run.spec.space}
        reasons.insert(
            0, f"It comes from {best.name}{', with ' * bool(searched)}{settings(searched)}."
        )
    model = f"{registration.name}@{registration.version}"
    if registration.promoted:
        return Verdict("good", f"{model} became the champion", reasons)
    return Verdict("kept", f"{model} is registered, but not promoted", reasons)


def key_figures(run: Run, state: RunState, trainings: Sequence[Trial]) -> Iterator[KeyFigure]:
    if trainings and (best := winner(run, trainings)):
        yield _gain(run, state, best, trainings[0])
    if (evaluation := state.evaluation) and evaluation.test:
        metric = run.spec.evaluate.objective(run.objective).metric
        interval = (evaluation.intervals or {}).get(metric)
        detail = "95% interval {} to {}".format(*map(number, interval)) if interval else ""
        yield KeyFigure(f"Test {metric}", number(evaluation.test.get(metric)), detail)
    current_time = now() if state.status == "running" else None
    spans = (
        (step.ended or current_time or step.started) - step.started for step in state.steps.values()
    )
    every = [*trainings, *(run.trials.confirmations() if run.spec.tune.confirm else [])]
    training = sum(trial.seconds or 0 for trial in every if trial.finished)
    detail = f"{duration(training)} of training, added up" if training else ""
    yield KeyFigure("Time spent", duration(sum(span.total_seconds() for span in spans)), detail)
    if trials := [trial for trial in trainings if trial.kind == TrialKind.SEARCH]:
        states = Counter(shown_state(trial, state.status) for trial in trials)
        planned = "" if len(trials) >= run.spec.trials else f" of {run.spec.trials:,}"
        counts = ", ".join(f"{count:,} {name}" for name, count in states.most_common())
        yield KeyFigure("Trials", f"{len(trials):,}{planned}", counts)


def _gain(run: Run, state: RunState, best: Trial, baseline: Trial) -> KeyFigure:
    """By the means of the confirmation, if that has picked the winner."""
    label, metric = "Gain over the baseline", run.objective.metric
    value, before, name = best.value, baseline.value, objective_name(run)
    if (confirmed := state.confirmation) and confirmed.has_winner:
        means = {each.trial: each.mean for each in confirmed.candidates}
        value, before, name = means.get(best.record.number), means.get(None), f"mean {name}"
        metric = f"mean {metric}"
    if best is baseline or value is None or before is None:
        return KeyFigure(label, "none", f"{best.name} is best, at {metric} {number(value)}")
    gain = percent(abs(value / before - 1)) if before > 0 else number(abs(value - before))
    # A baseline that misses a constraint may have the better value.
    is_better = run.objective.loss(value) <= run.objective.loss(before)
    return KeyFigure(
        label, gain if is_better else "none", f"{name} {number(before)} → {number(value)}"
    )
