"""Running the baseline, or one stage of the search, up to its gate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwell.registry.versions import Versions
from stepwell.spec import Params, Spec
from stepwell.spec.space import holds
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.model import MODEL_FILE, ModelRecord
from stepwell.storage.records.run import Run
from stepwell.storage.records.step import Forecast
from stepwell.storage.records.trial import Trial, stage_step
from stepwell.tuning.evidence import Evidence, is_healthy
from stepwell.tuning.executor import Searcher
from stepwell.tuning.forecast import forecast
from stepwell.tuning.gates import gate, must_stop
from stepwell.tuning.gates.budget import seconds_left
from stepwell.tuning.gates.new_findings import news


class Verdict(NamedTuple):
    findings: list[Finding]
    forecast: Forecast | None
    trials: int | None = None


def run_baseline(run: Run, searcher: Searcher) -> Verdict:
    baseline = run.trial(None) or run.add_trial(None, 0, _baseline_params(run))
    if not baseline.finished:
        baseline = searcher.train(baseline)
    evidence = _evidence(run, searcher, 0, baseline, [])
    findings = [*_origin_notes(run.spec), *_champion_notes(run, baseline), *gate(evidence)]
    return Verdict(findings, forecast(evidence) if is_healthy(baseline) else None)


def run_stage(run: Run, stage: int, searcher: Searcher) -> Verdict:
    """Run what the stage still lacks. The gate looks whenever a trial ends."""
    spec, baseline, trials = run.spec, run.trial(None), run.trials()
    while True:
        evidence = _evidence(run, searcher, stage, baseline, trials)
        wanted, seconds = trials_wanted(spec, stage, trials), seconds_left(evidence)
        complete = len(trials) >= wanted and all(trial.finished for trial in trials)
        if complete or not seconds or must_stop(evidence):
            break
        trials = searcher.advance(stage, wanted, seconds)
    # The gate judges the records that ended the stage, not what ends while it is cancelled.
    steps = filter(None, (run.step(stage_step(earlier)) for earlier in range(stage)))
    said = [each for step in steps for each in step.findings]
    findings = news([*_space_notes(spec), *gate(evidence)], said, evidence)
    if not complete:
        searcher.cancel()
    return Verdict(
        findings,
        forecast(evidence) if complete else None,
        sum(trial.record.stage == stage for trial in (trials if complete else run.trials())),
    )


def trials_wanted(spec: Spec, stage: int, trials: Sequence[Trial]) -> int:
    """How many the search has at the end of this stage. With no healthy trial it draws again."""
    if stage > len(spec.tune.ramp):
        return spec.trials
    own = [trial for trial in trials if trial.record.stage == stage]
    redraw = all(trial.finished and not is_healthy(trial) for trial in own)
    return min(len(trials) + max(spec.tune.ramp[stage - 1] - len(own), redraw), spec.trials)


def _baseline_params(run: Run) -> Params:
    _, searched = _champions_params(run)
    return (
        run.spec.command_params | searched if run.spec.train.command else run.loop_params(searched)
    )


def _champions_params(run: Run) -> tuple[str, Params]:
    """A recurring run starts from those that it still searches, if it trains the same model."""
    spec = run.spec
    champion = Versions(run.store, spec.name).champion_record() if spec.recurring else None
    if champion is None or bool(champion.lineage.command) != bool(spec.train.command):
        return "", {}
    if spec.model:
        theirs = ModelRecord.read(run.store, f"{champion.files}/{MODEL_FILE}")
        if (theirs.architecture, theirs.entry) != (run.spec.builtin.architecture, spec.entry):
            return "", {}
    shared = ((name, value) for name, value in champion.params.items() if name in spec.space)
    return champion.reference, {
        name: value for name, value in shared if holds(spec.space[name], value)
    }


def _champion_notes(run: Run, baseline: Trial) -> Iterator[Finding]:
    champion, params = _champions_params(run)
    if params and baseline.record.params | params == baseline.record.params:
        yield note("from-champion", f"The baseline has the parameters of {champion}.")


def _evidence(
    run: Run, searcher: Searcher, stage: int, baseline: Trial | None, trials: Sequence[Trial]
) -> Evidence:
    rows = run.manifest.splits["validation"].rows if run.spec.has_shards else None
    return Evidence(
        run.spec, run.objective, baseline, trials, stage, searcher.parallel(), rows, run.resumes
    )


def _origin_notes(spec: Spec) -> Iterator[Finding]:
    if origin := spec.train.start_from:
        cure = "To start afresh: --set train.start_from=null"
        yield note("started-from", f"Every training starts from what {origin} has left. {cure}")


def _space_notes(spec: Spec) -> Iterator[Finding]:
    asked = spec.tune.trials or 0
    if spec.points and asked > spec.points:
        outcome = "each runs once" if spec.trials < asked else "some will repeat"
        yield note(
            "small-space",
            f"The space has only {spec.points:,} points for {asked:,} trials: {outcome}.",
        )
