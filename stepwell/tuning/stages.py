"""Running the baseline, or one stage of the search, up to its gate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwell.records.base import Finding, note
from stepwell.records.run import Run
from stepwell.records.trial import Trial
from stepwell.spec import Params, Spec
from stepwell.tuning.gates import baseline_gate, stage_gate, stop_finding
from stepwell.tuning.searcher import Searcher


class Verdict(NamedTuple):
    trials: int
    findings: list[Finding]


def run_baseline(run: Run, searcher: Searcher) -> list[Finding]:
    baseline = run.trial(None) or run.add_trial(None, 0, _baseline_params(run))
    return baseline_gate(baseline if baseline.finished else searcher.train(baseline))


def _baseline_params(run: Run) -> Params:
    spec = run.spec
    if spec.train.command:
        return spec.command_params
    return spec.builtin.baseline(spec.train.params, run.manifest.splits["train"].rows)


def run_stage(run: Run, stage: int, searcher: Searcher) -> Verdict:
    """Run what the stage still lacks. The gate looks whenever a trial ends."""
    spec, trials = run.spec, run.trials()
    while not (stop := stop_finding(trials, spec.trials, spec.tune.max_failed)):
        wanted = trials_wanted(spec, stage, trials)
        if len(trials) >= wanted and all(trial.finished for trial in trials):
            break
        trials = searcher.advance(stage, wanted)
    # The gate judges the records that stopped the stage, not what ends while it is cancelled.
    findings = stage_gate(trials, stage, spec.trials, spec.tune.max_failed)
    if stop:
        searcher.cancel()
    notes = list(_budget_notes(spec)) if stage == 1 else []
    return Verdict(sum(trial.record.stage == stage for trial in trials), notes + findings)


def trials_wanted(spec: Spec, stage: int, trials: Sequence[Trial]) -> int:
    """How many the search has at the end of this stage. With no healthy trial it draws again."""
    if stage > len(spec.tune.ramp):
        return spec.trials
    own = [trial for trial in trials if trial.record.stage == stage]
    redraw = all(trial.state == "failed" for trial in own)
    return min(len(trials) + max(spec.tune.ramp[stage - 1] - len(own), redraw), spec.trials)


def _budget_notes(spec: Spec) -> Iterator[Finding]:
    asked = spec.tune.trials or 0
    if spec.points and asked > spec.points:
        outcome = "each runs once" if spec.trials < asked else "some will repeat"
        yield note(
            "small-space",
            f"The space has only {spec.points:,} points for {asked:,} trials: {outcome}.",
        )
