"""Choosing the best training on the validation split, and scoring it once on the test split."""

import time
from collections.abc import Callable
from typing import NamedTuple

from stepwell.errors import StepwellError
from stepwell.registry.evaluation.commands import CommandScorer
from stepwell.registry.versions import Versions
from stepwell.spec import METRICS
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.run import Run
from stepwell.storage.records.step import BoostingBaseline, ChampionScore, Evaluation
from stepwell.storage.records.trial import Trial, ranked


class Scored(NamedTuple):
    evaluation: Evaluation | None
    findings: list[Finding]


def evaluate(run: Run, run_to_end: Callable[[Trial], Trial]) -> Scored:
    best, findings = _best(run), list[Finding]()
    if run.spec.train.command:
        scorer = CommandScorer(run, best, run_to_end)
        scored, findings = scorer.evaluate(), scorer.findings
    else:
        from stepwell.registry.evaluation.networks import evaluate_network

        scored = evaluate_network(run, best)
    if not (scored and scored.test):
        return Scored(scored, findings)
    champion = Versions(run.store, run.spec.name).champion_record()
    rival, said = score_champion(run, champion, run_to_end) if champion else (None, [])
    boosting = _boosting(run) if run.spec.data.holds == "table" else None
    beside = {"champion": rival, "boosting": boosting}
    return Scored(scored.model_copy(update=beside), findings + said)


def score_champion(
    run: Run, champion: VersionRecord, run_to_end: Callable[[Trial], Trial]
) -> tuple[ChampionScore | None, list[Finding]]:
    """None if the two are not scored in one way, as a command and a built-in network are not."""
    if bool(champion.lineage.command) != bool(run.spec.train.command):
        return None, []
    best = _best(run)
    scorer = CommandScorer(run, best, run_to_end)
    if run.spec.train.command and not run.spec.has_shards:
        return scorer.compare(champion), scorer.findings
    from stepwell.registry.evaluation.shared_rows import IncomparableError

    try:
        if run.spec.train.command:
            return scorer.compare(champion), scorer.findings
        from stepwell.registry.evaluation.networks import compare_networks

        return compare_networks(run, best, champion), []
    except IncomparableError as error:
        obstacle = str(error).rstrip(".")
    message = (
        f"The model cannot be compared with {champion.reference}: {obstacle}. The champion stays, "
        "unless you move it with stepwell promote."
    )
    rival = ChampionScore(version=champion.version, test={}, obstacle=obstacle)
    return rival, [warning("incomparable", message)]


def _best(run: Run) -> Trial:
    if healthy := ranked(run.trainings(), run.objective):
        return healthy[0]
    raise StepwellError(f"No training of {run.id} has succeeded, so there is nothing to evaluate.")


def _boosting(run: Run) -> BoostingBaseline | None:
    from stepwell.data.shards import Shards
    from stepwell.training.boosting import MOST_OUTPUTS, Boosting
    from stepwell.training.metrics import score

    transform = run.manifest.transform
    if transform.outputs > MOST_OUTPUTS:
        return None
    started = time.monotonic()
    boosting = Boosting(run.store, run.manifest, run.spec.train.balance, run.spec.seed)
    seconds = time.monotonic() - started
    test = Shards(run.store, run.manifest.splits["test"])
    scores = score(test.y, boosting.infer(test), METRICS[transform.target.task], test.weights)
    return BoostingBaseline(test=scores, rows=boosting.rows, seconds=seconds)
