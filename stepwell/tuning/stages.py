"""Running the baseline, or one stage of the search, up to its gate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwell.progress import Watcher
from stepwell.records.base import Finding, note
from stepwell.records.run import Run
from stepwell.records.trial import Trial
from stepwell.spec import BUILTINS, Spec
from stepwell.trials.launcher import Launcher
from stepwell.tuning.gates import baseline_gate, stage_gate, stop_finding
from stepwell.tuning.search import Search


class Verdict(NamedTuple):
    trials: int
    findings: list[Finding]


def run_baseline(run: Run, launcher: Launcher, watcher: Watcher) -> list[Finding]:
    rows = run.manifest.splits["train"].rows
    params = BUILTINS[run.spec.model].baseline(run.spec.train.params, rows)
    baseline = run.trial(None) or run.add_trial(None, 0, params)
    if not baseline.finished:
        launcher.start(baseline)
        watcher.trial_started(run, baseline)
        baseline = launcher.wait()
        watcher.trial_ended(run, baseline)
    return baseline_gate(baseline)


def run_stage(run: Run, stage: int, launcher: Launcher, watcher: Watcher) -> Verdict:
    """Run what the stage still lacks, beginning with the trials that were interrupted."""
    spec, trials = run.spec, run.trials()
    search = Search(spec, run.objective, trials)
    unfinished = [trial for trial in trials if not trial.finished]

    def note_end(trial: Trial) -> None:
        assert trial.record.number is not None
        trials[trial.record.number] = trial
        search.tell(trial)
        watcher.trial_ended(run, trial)

    while not (stop := stop_finding(trials, spec.trials, spec.tune.max_failed)):
        while (unfinished or needs_another(spec, stage, trials)) and launcher.has_room:
            if unfinished:
                trial = unfinished.pop(0)
            else:
                trial = run.add_trial(len(trials), stage, search.ask())
                trials.append(trial)
            launcher.start(trial)
            watcher.trial_started(run, trial)
        if not launcher.busy:
            break
        note_end(launcher.wait())
    # The gate judges the records that stopped the stage, not what ends while it is cancelled.
    findings = stage_gate(trials, stage, spec.trials, spec.tune.max_failed)
    if stop:
        for trial in launcher.cancel_all():
            note_end(trial)
    notes = list(_budget_notes(spec)) if stage == 1 else []
    return Verdict(sum(trial.record.stage == stage for trial in trials), notes + findings)


def needs_another(spec: Spec, stage: int, trials: Sequence[Trial]) -> bool:
    """Whether the stage is short of its size or, with no healthy trial, has to draw again."""
    if len(trials) >= spec.trials:
        return False
    if stage > len(spec.tune.ramp):
        return True
    own = [trial for trial in trials if trial.record.stage == stage]
    return len(own) < spec.tune.ramp[stage - 1] or all(trial.state == "failed" for trial in own)


def _budget_notes(spec: Spec) -> Iterator[Finding]:
    asked = spec.tune.trials or 0
    if spec.points and asked > spec.points:
        outcome = "each runs once" if spec.trials < asked else "some will repeat"
        yield note(
            "small-space",
            f"The space has only {spec.points:,} points for {asked:,} trials: {outcome}.",
        )
