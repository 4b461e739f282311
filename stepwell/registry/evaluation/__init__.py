"""Choosing the best training on the validation split, and scoring it once on the test split."""

import time
from collections.abc import Iterator
from pkgutil import resolve_name

from stepwell.errors import StepwellError
from stepwell.registry.evaluation.evaluator import Evaluator, IncomparableError, RunTrial
from stepwell.registry.versions import Versions
from stepwell.spec import METRICS
from stepwell.spec.workloads import BuiltinLoop, Command
from stepwell.storage.advice import command_for
from stepwell.storage.ranking import winner
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import (
    BoostingBaseline,
    ChampionScore,
    EvaluateResult,
    Evaluation,
)
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial

# Named as strings, so that a command's run does not import torch.
_EVALUATORS = {
    Command: f"{__name__}.commands:CommandEvaluator",
    BuiltinLoop: f"{__name__}.networks:NetworkEvaluator",
}


def evaluate(run: Run, run_trial: RunTrial) -> EvaluateResult:
    evaluator = _evaluator(run, run_trial)
    evaluation = evaluator.evaluate()
    evaluator.findings[:0] = _unfinished_search(run)
    if not (evaluation and evaluation.test):
        return EvaluateResult(evaluation=evaluation, findings=evaluator.findings)
    champion = Versions(run.store, run.spec.name).champion_record()
    score, findings = score_champion(run, champion, run_trial) if champion else (None, [])
    trial = _baseline_to_score(run, evaluation)
    baseline = evaluator.score_baseline(trial) if trial else None
    boosting = _boosting(run, evaluator) if run.spec.data.holds == "table" else None
    evaluation = evaluation.replace(champion=score, baseline=baseline, boosting=boosting)
    return EvaluateResult(evaluation=evaluation, findings=evaluator.findings + findings)


def score_champion(
    run: Run, champion: VersionRecord, run_trial: RunTrial
) -> tuple[ChampionScore | None, list[Finding]]:
    """The score is None if one of the two is a command's model and the other a network."""
    if champion.is_network != run.spec.workload.is_network:
        return None, []
    evaluator = _evaluator(run, run_trial)
    try:
        return evaluator.compare(champion), evaluator.findings
    except IncomparableError as error:
        obstacle = str(error).rstrip(".")
    message = (
        f"The model cannot be compared with {champion.reference}: {obstacle}. The champion stays, "
        "unless you move it with stepwell promote."
    )
    score = ChampionScore(version=champion.version, test={}, obstacle=obstacle)
    return score, [warning("incomparable", message)]


def trial_to_ship(run: Run) -> Trial:
    if (chosen := run.spec.registration.trial) is not None:
        return run.trials.named(chosen)
    if best := winner(run, run.trials.trainings()):
        return best
    raise StepwellError(f"No training of {run.id} has succeeded, so there is nothing to evaluate.")


def _unfinished_search(run: Run) -> Iterator[Finding]:
    if run.spec.registration.trial is None or (step := run.unfinished_training()) is None:
        return
    stops = " ".join(
        f"({each.code}): {each.message}" for each in step.findings if each.level == "stop"
    )
    how = f"A gate stopped it at {step.step} {stops}" if stops else f"It ended at {step.step}."
    resume = command_for(run.store, "resume", run.id)
    yield warning("unfinished-search", f"The search is unfinished, and {resume} takes it up. {how}")


def _evaluator(run: Run, run_trial: RunTrial) -> Evaluator:
    kind: type[Evaluator] = resolve_name(_EVALUATORS[type(run.spec.workload)])
    return kind(run, trial_to_ship(run), run_trial)


def _baseline_to_score(run: Run, evaluation: Evaluation) -> Trial | None:
    baseline = None if evaluation.trial is None else run.trials.baseline()
    return baseline if baseline and baseline.has_stored_model() else None


def _boosting(run: Run, evaluator: Evaluator) -> BoostingBaseline | None:
    from stepwell.data.shards import Shards
    from stepwell.training.boosting import MAX_OUTPUTS, Boosting
    from stepwell.training.metrics import score

    transform = run.manifest.transform
    if transform.outputs > MAX_OUTPUTS:
        return None
    started = time.monotonic()
    train = run.spec.train
    boosting = Boosting(run.store, run.manifest, train.balance, run.spec.seed, train.resources.cpu)
    seconds = time.monotonic() - started
    test = Shards(run.store, run.manifest.splits["test"])
    outputs = boosting.infer(test)
    return BoostingBaseline(
        test=score(test.y, outputs, METRICS[transform.target.task], test.weights),
        rows=boosting.rows,
        seconds=seconds,
        by_row=evaluator.compare_outputs(outputs),
    )
