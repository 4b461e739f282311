"""Scoring a command's model, and the champion beside it, with `evaluate.command`."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from stepwell.errors import Cause, InputError
from stepwell.registry.evaluation.evaluator import Evaluator
from stepwell.spec import Params
from stepwell.storage.jobs import submitted_spec
from stepwell.storage.records.base import note, stop, warning
from stepwell.storage.records.dataset import Manifest, SplitContents
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Evaluation, RowComparison
from stepwell.storage.run import Run
from stepwell.storage.snapshots import store_code
from stepwell.storage.trial import Trial

if TYPE_CHECKING:
    from stepwell.data.shards import Rows

_VALIDATION_ONLY = "The run has a validation score only."
_PREDICTIONS = "predictions.csv"


class CommandEvaluator(Evaluator):
    def evaluate(self) -> Evaluation | None:
        """None if the script fails."""
        run, best = self._run, self._best
        assert best.attempt is not None
        unscored = Evaluation(trial=best.record.number, test={})
        if not best.attempt.has_model:
            reason = f"{best.name.capitalize()} is best, but saved no model to score or register."
            self.findings.append(note("validation-only", f"{reason} {_VALIDATION_ONLY}"))
            return unscored
        if not run.spec.evaluate.command:
            cure = "Name an evaluate.command to score it on data that the search has not seen."
            self.findings.append(note("validation-only", f"{_VALIDATION_ONLY} {cure}"))
            return unscored
        ours = self._score_ours()
        if ours.attempt and ours.state == "succeeded":
            return unscored.replace(test=ours.attempt.metrics)
        cure = (
            f"Mend the script, and stepwell resume {run.id} goes on without training again. "
            "To change the command, add --set evaluate.command=COMMAND."
        )
        if not Path(run.spec.train.code or "").is_dir():  # the run has a copy, for a cluster
            cure += " To upload the mended script, add --set train.code=FOLDER."
        message = f"evaluate.command failed. {cure} The error: {_evidence(ours)}"
        self.findings.append(stop(ours.cause or Cause.CRASHED, message))
        return None

    def compare(self, champion: VersionRecord) -> ChampionScore | None:
        """None if the script cannot score it."""
        whose, left_out = f"v{champion.version}", 0
        our_data = their_data = None
        if self._run.spec.has_shards:
            our_data, their_data, left_out = self._share_rows(champion)
        ours = self._score_ours(f"-{whose}", our_data) if our_data else self._score_ours()
        theirs = self._score(whose, champion.files, champion.params, their_data)
        if failed := [each for each in (theirs, ours) if each.state != "succeeded"]:
            evidence = _evidence(failed[0])
            message = f"evaluate.command could not score {champion.reference}: {evidence}"
            self.findings.append(warning("champion-unscored", message))
            return None
        assert ours.attempt is not None
        assert theirs.attempt is not None
        return ChampionScore(
            version=champion.version,
            test=theirs.attempt.metrics,
            ours=ours.attempt.metrics if our_data else None,
            left_out=left_out,
            by_row=self._compare_rows(ours, theirs, champion.reference),
        )

    def _score_ours(self, suffix: str = "", data: str | None = None) -> Trial:
        best = self._best
        return self._score(best.label + suffix, best.model_key, best.record.params, data)

    def _score(self, whose: str, model: str, params: Params, data: str | None) -> Trial:
        scoring = self._run.trials.add_scoring(
            whose, model, params, _code_to_score_with(self._run), data
        )
        return scoring if scoring.finished else self._run_trial(scoring)

    def _share_rows(self, champion: VersionRecord) -> tuple[str | None, str | None, int]:
        """A manifest for each of the two, unless the run's own test shards will do for it."""
        from stepwell.registry.evaluation.shared_rows import shared_rows

        run, shared = self._run, shared_rows(self._run, champion)
        prefix = f"{run.comparisons_key}/v{champion.version}"
        ours = theirs = None
        if not shared.is_whole_split:
            ours = _store_test_rows(run, f"{prefix}/ours", run.manifest, shared.ours())
        if ours or shared.manifest.id != run.manifest.id:
            theirs = _store_test_rows(run, f"{prefix}/theirs", shared.manifest, shared.theirs())
        return ours, theirs, shared.left_out

    def _compare_rows(self, ours: Trial, theirs: Trial, champion: str) -> RowComparison | None:
        run = self._run
        by_value = f"The model and {champion} are compared by their values, so luck may decide."
        keys = [f"{scoring.result_key}/{_PREDICTIONS}" for scoring in (ours, theirs)]
        if any(run.store.size(key) is None for key in keys):
            cure = f"have evaluate.command write $RESULT_DIR/{_PREDICTIONS}"
            message = f"{by_value} To compare them row by row, {cure}"
            self.findings.append(note("compared-by-value", message))
            return None
        from stepwell.registry.evaluation.bootstrap import compare
        from stepwell.registry.evaluation.predictions import Predictions, paired_losses

        with ExitStack() as stack:
            mine, other = (
                Predictions(stack.enter_context(run.store.fetched(key)), scoring.value or 0.0)
                for key, scoring in zip(keys, (ours, theirs), strict=True)
            )
            try:
                losses = paired_losses(mine, other, run.spec.evaluate.objective(run.objective))
            except InputError as error:
                message = f"{by_value} {_PREDICTIONS} is of no use: {error}"
                self.findings.append(warning("compared-by-value", message))
                return None
        return compare(*losses, run.spec.seed)


def _store_test_rows(run: Run, prefix: str, like: Manifest, batches: "Iterable[Rows]") -> str:
    """The key of a manifest that is `like` this one, but for its test split."""
    from stepwell.data.datasets import are_stored
    from stepwell.data.shard_writer import ShardWriter

    classes = like.transform.outputs if like.transform.target.task == "classification" else None
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        writer = ShardWriter(run.store, f"{prefix}/test", Path(scratch, "test"), classes)
        for rows in batches:
            writer.add(rows)
        test = writer.finish()
    splits = {
        name: split if are_stored(split.shards, run.store) else SplitContents(shards=[])
        for name, split in like.splits.items()
    }
    key = f"{prefix}/manifest.json"
    run.store.write(key, like.model_copy(update={"splits": splits | {"test": test}}).encode())
    return key


def _code_to_score_with(run: Run) -> str | None:
    """The run's own, unless the test script had to be mended or came with a resume."""
    ours = (
        each for each in run.trials.scorings() if (each.record.model or "").startswith(run.prefix)
    )
    last = max(ours, key=lambda scoring: scoring.record.created, default=None)
    is_new = run.spec.evaluate.command != run.first_record.spec["evaluate"]["command"]
    if is_new or (last and last.state == "failed"):
        with suppress(InputError):  # the project is not on this machine
            return store_code(submitted_spec(run))
    return last.record.code if last else run.preprocessed.code


def _evidence(scoring: Trial) -> str:
    error = (scoring.attempt and scoring.attempt.error) or f"it was {scoring.state}"
    return f"{error.rstrip('.')}. Its log is {scoring.store.uri(scoring.log_key)}"
