"""The top of the report: the run's outcome and its key figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwell.reporting.gains import claim, gain_of
from stepwell.reporting.messages import unchanged_message
from stepwell.reporting.outcome import mean_and_std, objective_name
from stepwell.reporting.summary import repeats_of
from stepwell.storage.ranking import winner
from stepwell.storage.records.base import now
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial
from stepwell.text import counted, duration, number, settings, span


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
        said = claim(run, state, state.evaluation.trial) if state.evaluation else ""
        reasons = [reason, said] if said else [reason]
        return Verdict("open", "The run succeeded, and registered no model", reasons)
    reasons = [f"Why: {registration.reason}."]
    if best := state.evaluation and run.trials.training(state.evaluation.trial):
        searched = {k: v for k, v in sorted(best.record.params.items()) if k in run.spec.space}
        reasons.insert(
            0, f"It comes from {best.name}{', with ' * bool(searched)}{settings(searched)}."
        )
        reasons[1:1] = filter(None, [claim(run, state, best.record.number)])
    model = f"{registration.name}@{registration.version}"
    if registration.promoted:
        return Verdict("good", f"{model} became the champion", reasons)
    return Verdict("kept", f"{model} is registered, but not promoted", reasons)


def key_figures(run: Run, state: RunState, trainings: Sequence[Trial]) -> Iterator[KeyFigure]:
    shipped = state.evaluation and run.trials.training(state.evaluation.trial)
    if trainings and (shown := shipped or winner(run, trainings)):
        yield _gain(run, state, shown, trainings)
    if (evaluation := state.evaluation) and evaluation.test:
        metric = run.spec.evaluate.objective(run.objective).metric
        interval = (evaluation.intervals or {}).get(metric)
        detail = f"95% interval {span(interval, 4)}" if interval else ""
        yield KeyFigure(f"Test {metric}", number(evaluation.test.get(metric)), detail)
    current_time = now() if state.status == "running" else None
    spans = (
        (step.ended or current_time or step.started) - step.started for step in state.steps.values()
    )
    every = [*trainings, *(run.trials.confirmations() if run.spec.tune.confirm else [])]
    training = sum(trial.seconds or 0 for trial in every if trial.finished)
    detail = f"{duration(training)} of training, added up" if training else ""
    yield KeyFigure("Time spent", duration(sum(each.total_seconds() for each in spans)), detail)
    if trials := [trial for trial in trainings if trial.kind == TrialKind.SEARCH]:
        states = Counter(shown_state(trial, state.status) for trial in trials)
        planned = "" if len(trials) >= run.spec.trials else f" of {run.spec.trials:,}"
        counts = ", ".join(f"{count:,} {name}" for name, count in states.most_common())
        yield KeyFigure("Trials", f"{len(trials):,}{planned}", counts)


def _gain(run: Run, state: RunState, trial: Trial, trainings: Sequence[Trial]) -> KeyFigure:
    label, name = "Gain over the baseline", objective_name(run)
    if repeats := repeats_of(run, trainings):
        detail = f"over {counted(repeats['count'], 'seed')}, with the standard deviation"
        return KeyFigure(f"Mean {name}", mean_and_std(repeats), detail)
    if gain := gain_of(run, state, trial.record.number):
        low, high = gain.interval
        value = number(gain.gain, 3) if low > 0 else "none" if high < 0 else "not clear"
        where = "test" if gain.evidence == "test" else "mean"
        return KeyFigure(label, value, f"{where} {gain.metric}, 95% interval {span(gain.interval)}")
    if trial.kind == TrialKind.BASELINE or (before := trainings[0].value) is None:
        role = "best" if run.spec.registration.trial is None else "chosen"
        return KeyFigure(label, "none", f"{trial.name} is {role}, at {name} {number(trial.value)}")
    return KeyFigure(label, "unconfirmed", f"{name} {number(before)} → {number(trial.value)}")
