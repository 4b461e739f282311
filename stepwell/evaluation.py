"""Choosing the best training on the validation split, and scoring it once on the test split."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from stepwell.errors import InputError, StepwellError
from stepwell.records.base import Finding, note, warning
from stepwell.records.model import VersionRecord
from stepwell.records.run import Run
from stepwell.records.step import Evaluation, Rival, RowComparison, Yardstick
from stepwell.records.transform import Values
from stepwell.records.trial import Trial, ranked
from stepwell.registry.versions import Versions
from stepwell.snapshots import store_code
from stepwell.spec import METRICS, Params

_VALIDATION_ONLY = "The run has a validation score only."
_PREDICTIONS = "predictions.csv"


class Scored(NamedTuple):
    evaluation: Evaluation | None
    findings: list[Finding]


def evaluate(run: Run, run_to_end: Callable[[Trial], Trial]) -> Scored:
    command = run.spec.train.command
    scored = (
        _evaluate_by_command(run, run_to_end) if command else Scored(_evaluate_network(run), [])
    )
    if run.spec.data.holds != "table" or not (scored.evaluation and scored.evaluation.test):
        return scored
    return scored._replace(
        evaluation=scored.evaluation.model_copy(update={"boosting": _boosting(run)})
    )


def _evaluate_network(run: Run) -> Evaluation:
    from stepwell import networks
    from stepwell.data.shards import Shards
    from stepwell.training.inference import infer_split
    from stepwell.training.metrics import confusion, roc, score

    best = _best(run)
    with run.store.fetched(best.model_key) as folder:
        model, network = networks.load_model(folder)
    test = Shards(run.store, run.manifest.splits["test"])
    outputs = infer_split(network, model.transform, test)
    target = model.transform.target
    scores = score(test.y, outputs, METRICS[target.task], test.weights)
    if isinstance(target, Values):
        by_target = {
            name: score(test.y[:, at], outputs[:, at], METRICS[target.task], test.weights)
            for at, name in enumerate(target.columns if len(target.columns) > 1 else [])
        }
        return Evaluation(trial=best.record.number, test=scores, by_target=by_target or None)
    return Evaluation(
        trial=best.record.number,
        test=scores,
        confusion=confusion(test.y, outputs),
        roc=roc(test.y, outputs),
    )


def _boosting(run: Run) -> Yardstick | None:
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
    return Yardstick(test=scores, rows=boosting.rows, seconds=seconds)


def _evaluate_by_command(run: Run, run_to_end: Callable[[Trial], Trial]) -> Scored:
    """`evaluate.command` scores the best model, and then the champion."""
    best = _best(run)
    assert best.attempt is not None
    unscored = Evaluation(trial=best.record.number, test={})
    if not best.attempt.has_model:
        reason = f"{best.name.capitalize()} is best, but saved no model to score or register."
        return Scored(unscored, [note("validation-only", f"{reason} {_VALIDATION_ONLY}")])
    if not run.spec.evaluate.command:
        cure = "Name an evaluate.command to score it on data that the search has not seen."
        return Scored(unscored, [note("validation-only", f"{_VALIDATION_ONLY} {cure}")])
    code = _code_to_score_with(run)

    def score(whose: str, model: str, params: Params) -> Trial:
        scoring = run.add_scoring(whose, model, params, code)
        return scoring if scoring.finished else run_to_end(scoring)

    ours = score(best.label, best.model_key, best.record.params)
    if not ours.attempt or ours.state != "succeeded":
        cure = (
            f"Mend the script, and stepwell resume {run.id} goes on without training again. "
            "To change the command, add --set evaluate.command=COMMAND."
        )
        if run.record.engine != "local":
            cure += " To upload the mended script, add --set train.code=FOLDER."
        message = f"evaluate.command failed. {cure} The error: {_evidence(ours)}"
        return Scored(None, [Finding(code=ours.cause or "crashed", level="stop", message=message)])
    scored = unscored.model_copy(update={"test": ours.attempt.metrics})
    versions = Versions(run.store, run.spec.name)
    champion = versions.get(number) if (number := versions.champion()) else None
    if champion is None or not _can_be_scored(champion, run):
        return Scored(scored, [])
    theirs = score(f"v{champion.version}", champion.files, champion.params)
    if not theirs.attempt or theirs.state != "succeeded":
        message = f"evaluate.command could not score {champion.reference}: {_evidence(theirs)}"
        return Scored(scored, [warning("champion-unscored", message)])
    by_row, findings = _compare_rows(run, ours, theirs, champion.reference)
    rival = Rival(version=champion.version, test=theirs.attempt.metrics, by_row=by_row)
    return Scored(scored.model_copy(update={"champion": rival}), findings)


def _compare_rows(
    run: Run, ours: Trial, theirs: Trial, champion: str
) -> tuple[RowComparison | None, list[Finding]]:
    by_value = f"The model and {champion} are compared by their values, so luck may decide."
    keys = [f"{scoring.result_key}/{_PREDICTIONS}" for scoring in (ours, theirs)]
    if any(run.store.size(key) is None for key in keys):
        cure = f"To compare them row by row, have evaluate.command write $RESULT_DIR/{_PREDICTIONS}"
        return None, [note("compared-by-value", f"{by_value} {cure}")]
    from stepwell.registry.comparison import compare
    from stepwell.registry.predictions import Predictions, paired_losses

    with ExitStack() as stack:
        mine, other = (
            Predictions(stack.enter_context(run.store.fetched(key)), scoring.value or 0.0)
            for key, scoring in zip(keys, (ours, theirs), strict=True)
        )
        try:
            losses = paired_losses(mine, other, run.spec.evaluate.objective(run.objective))
        except InputError as error:
            message = f"{by_value} {_PREDICTIONS} is of no use: {error}"
            return None, [warning("compared-by-value", message)]
    return compare(*losses, run.spec.seed), []


def _best(run: Run) -> Trial:
    if healthy := ranked(run.trainings(), run.objective):
        return healthy[0]
    raise StepwellError(f"No training of {run.id} has succeeded, so there is nothing to evaluate.")


def _can_be_scored(champion: VersionRecord, run: Run) -> bool:
    """Other shards are scaled and split in another way, so a model would misread them."""
    same_shards = champion.lineage.dataset == run.finished_step("preprocess").dataset
    return bool(champion.lineage.command) and (same_shards or not run.spec.has_shards)


def _code_to_score_with(run: Run) -> str | None:
    """The run's own, unless the test script had to be mended or came with a resume."""
    ours = (each for each in run.scorings() if not each.label.startswith("test-v"))
    last = max(ours, key=lambda scoring: scoring.record.created, default=None)
    is_new = run.spec.evaluate.command != run.first_spec.evaluate.command
    if is_new or (last and last.state == "failed"):
        with suppress(InputError):  # the project is not on this machine
            return store_code(run.spec)
    return last.record.code if last else run.code


def _evidence(scoring: Trial) -> str:
    error = (scoring.attempt and scoring.attempt.error) or f"it was {scoring.state}"
    return f"{error.rstrip('.')}. Its log is {scoring.store.uri(scoring.log_key)}"
