"""What a report says first: the verdict, and the few figures that back it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwell.reporting.messages import duration, unchanged_message
from stepwell.storage.records.base import now
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.status import RunState, shown_state
from stepwell.storage.trial import Trial, ranked
from stepwell.text import number, percent, settings


class Verdict(NamedTuple):
    tone: str
    headline: str
    reasons: list[str]


class Figure(NamedTuple):
    label: str
    value: str
    detail: str


def verdict(run: Run, progress: RunState) -> Verdict:
    last = next(reversed(progress.steps), "preprocess")
    if progress.status == "stopped":
        stops = [each.message for each in progress.findings if each.level == "stop"]
        return Verdict("bad", f"A gate stopped the run at {last}", stops)
    if progress.status in ("failed", "cancelled"):
        ending = "failed" if progress.status == "failed" else "was cancelled"
        return Verdict(
            "bad", f"The run {ending} at {last}", [progress.error or "Resume it to go on."]
        )
    if progress.status == "running":
        done = sum(step.state == "succeeded" for step in progress.steps.values())
        steps = f"It had passed {done} of its {len(run.record.steps)} steps when this was written."
        return Verdict("open", "The run is still going", [steps])
    if earlier := progress.unchanged_since:
        return Verdict("open", "Nothing has changed", [unchanged_message(earlier)])
    if (made := progress.registration) is None:
        asked = "register" not in run.record.steps
        reason = f"It was asked to end after {last}." if asked else "The best training saved none."
        return Verdict("open", "The run succeeded, and registered no model", [reason])
    reasons = [f"Why: {made.reason}."]
    if best := progress.evaluation and run.trials.training(progress.evaluation.trial):
        searched = {k: v for k, v in sorted(best.record.params.items()) if k in run.spec.space}
        reasons.insert(
            0, f"It comes from {best.name}{', with ' * bool(searched)}{settings(searched)}."
        )
    if made.promoted:
        return Verdict("good", f"{made.name}@{made.version} became the champion", reasons)
    return Verdict("kept", f"{made.name}@{made.version} is registered, but not promoted", reasons)


def figures(run: Run, progress: RunState, trainings: Sequence[Trial]) -> Iterator[Figure]:
    if trainings and (best := ranked(trainings, run.objective)):
        yield _gain(run, best[0], trainings[0])
    if (evaluation := progress.evaluation) and evaluation.test:
        metric = run.spec.evaluate.objective(run.objective).metric
        interval = (evaluation.intervals or {}).get(metric)
        detail = "95% interval {} to {}".format(*map(number, interval)) if interval else ""
        yield Figure(f"Test {metric}", number(evaluation.test.get(metric)), detail)
    going = now() if progress.status == "running" else None
    spans = (
        (step.ended or going or step.started) - step.started for step in progress.steps.values()
    )
    training = sum(trial.seconds or 0 for trial in trainings if trial.finished)
    detail = f"{duration(training)} of training, added up" if training else ""
    yield Figure("Time spent", duration(sum(span.total_seconds() for span in spans)), detail)
    if trials := [trial for trial in trainings if trial.kind == TrialKind.SEARCH]:
        states = Counter(shown_state(trial, progress.status) for trial in trials)
        planned = "" if len(trials) >= run.spec.trials else f" of {run.spec.trials:,}"
        tally = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        yield Figure("Trials", f"{len(trials):,}{planned}", tally)


def _gain(run: Run, best: Trial, baseline: Trial) -> Figure:
    label, metric = "Gain over the baseline", run.objective.metric
    if best is baseline or best.value is None or baseline.value is None:
        whose = "the baseline" if best is baseline else best.name
        return Figure(label, "none", f"{whose} is best, at {metric} {number(best.value)}")
    change = best.value - baseline.value
    gain = percent(abs(change / baseline.value)) if baseline.value > 0 else number(abs(change))
    return Figure(
        label, gain, f"validation {metric} {number(baseline.value)} → {number(best.value)}"
    )
