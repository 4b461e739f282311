"""Scoring a command's model, and the champion beside it, with `evaluate.command`."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from stepwell.errors import Cause, InputError
from stepwell.registry.evaluation.evaluator import Evaluator
from stepwell.spec import Params
from stepwell.storage.advice import command_for
from stepwell.storage.jobs import submitted_spec
from stepwell.storage.records.base import note, stop, warning
from stepwell.storage.records.dataset import Manifest, SplitContents
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import BaselineScore, ChampionScore, Evaluation, RowComparison
from stepwell.storage.run import Run
from stepwell.storage.snapshots import store_code
from stepwell.storage.status import is_test_held_out
from stepwell.storage.trial import Trial

if TYPE_CHECKING:
    from stepwell.data.shards import Rows
    from stepwell.registry.evaluation.clusters import Clusters

_VALIDATION_ONLY = "The run has a validation score only."
PREDICTIONS = "predictions.csv"


class CommandEvaluator(Evaluator):
    def evaluate(self) -> Evaluation | None:
        """Returns None if the script fails."""
        run, best = self._run, self._best
        assert best.attempt is not None
        unscored = Evaluation(trial=best.record.number, test={})
        if not best.attempt.has_model:
            reason = f"{best.name.capitalize()} is best, but saved no model to score or register."
            self.findings.append(note("validation-only", f"{reason} {_VALIDATION_ONLY}"))
            return unscored
        if not run.spec.evaluate.command:
            remedy = "Name an evaluate.command to score it on data that the search has not seen."
            self.findings.append(note("validation-only", f"{_VALIDATION_ONLY} {remedy}"))
            return unscored
        ours = self._score_ours()
        if ours.attempt and ours.state == "succeeded":
            return unscored.replace(test=ours.attempt.metrics)
        remedy = (
            f"Mend the script, and {command_for(run.store, 'resume', run.id)} goes on without "
            "training again. To change the command, add --set evaluate.command=COMMAND."
        )
        if not Path(run.spec.train.code or "").is_dir():  # the run has a copy, for a cluster
            remedy += " To upload the mended script, add --set train.code=FOLDER."
        message = f"evaluate.command failed. {remedy} The error: {_describe_failure(ours)}"
        self.findings.append(stop(ours.cause or Cause.CRASHED, message))
        return None

    def score_baseline(self, baseline: Trial) -> BaselineScore | None:
        theirs = self._score(baseline.label, baseline.model_key, baseline.record.params, None)
        if theirs.state != "succeeded":
            message = f"evaluate.command could not score the baseline: {_describe_failure(theirs)}"
            self.findings.append(warning("baseline-unscored", message))
            return None
        by_row = self._compare_rows(self._score_ours(), theirs, "the baseline")
        return BaselineScore(test=theirs.metrics, by_row=by_row)

    def compare(self, champion: VersionRecord) -> ChampionScore | None:
        """Returns None if the script cannot score the champion."""
        label, left_out = f"v{champion.version}", 0
        our_data = their_data = None
        if self._run.spec.has_shards:
            our_data, their_data, left_out = self._store_shared_rows(champion)
        ours = self._score_ours(f"-{label}", our_data) if our_data else self._score_ours()
        theirs = self._score(label, champion.files, champion.params, their_data)
        if failed := [each for each in (theirs, ours) if each.state != "succeeded"]:
            failure = _describe_failure(failed[0])
            message = f"evaluate.command could not score {champion.reference}: {failure}"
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

    def _score(self, label: str, model: str, params: Params, data: str | None) -> Trial:
        scoring = self._run.trials.add_scoring(label, model, params, _scoring_code(self._run), data)
        return scoring if scoring.finished else self._run_trial(scoring)

    def _store_shared_rows(self, champion: VersionRecord) -> tuple[str | None, str | None, int]:
        """Each model's manifest key, or None where the run's shards fit; and the rows left out."""
        from stepwell.registry.evaluation.shared_rows import shared_rows

        run, shared = self._run, shared_rows(self._run, champion)
        prefix = f"{run.comparisons_key}/v{champion.version}"
        ours = theirs = None
        count = len(shared.positions)
        if not shared.is_whole_split:
            ours = _store_test_rows(run, f"{prefix}/ours", run.manifest, shared.ours(), count)
        if ours or shared.manifest.id != run.manifest.id:
            theirs = _store_test_rows(
                run, f"{prefix}/theirs", shared.manifest, shared.theirs(), count
            )
        return ours, theirs, shared.left_out

    def _compare_rows(self, ours: Trial, theirs: Trial, other: str) -> RowComparison | None:
        store = self._run.store
        keys = [f"{scoring.result_key}/{PREDICTIONS}" for scoring in (ours, theirs)]
        if any(store.size(key) is None for key in keys) or not is_test_held_out(self._run):
            return None
        from stepwell.registry.evaluation.predictions import Predictions, compare_predictions

        with ExitStack() as stack:
            first, second = (
                Predictions(stack.enter_context(store.fetched(key)), scoring.value or 0.0)
                for key, scoring in zip(keys, (ours, theirs), strict=True)
            )
            try:
                return compare_predictions(first, second, self._objective, self._clusters(ours))
            except InputError as error:
                by_value = f"The model and {other} are compared by their values alone."
                message = f"{by_value} {PREDICTIONS} is of no use: {error}"
                self.findings.append(warning("predictions-unusable", message))
                return None

    def _clusters(self, scoring: Trial) -> "Clusters | None":
        """Of the test shards that it was given, if any."""
        from stepwell.data.shards import Shards
        from stepwell.registry.evaluation.clusters import Clusters

        run, own = self._run, scoring.record.data
        if not run.spec.has_shards:
            return None
        manifest = Manifest.read(run.store, own) if own else run.manifest
        return Clusters.of_split(Shards(run.store, manifest.splits["test"]), run.spec.data.split)


def _store_test_rows(
    run: Run, prefix: str, base: Manifest, batches: "Iterable[Rows]", count: int
) -> str:
    """Store a copy of the manifest with these rows as its test split, and return its key."""
    from stepwell.data.datasets import are_stored
    from stepwell.data.shard_writer import ShardWriter

    inputs, target = base.transform.inputs, base.transform.target
    widths = inputs.widths if inputs.kind == "table" else []
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        folder = Path(scratch, "test")
        with ShardWriter(run.store, f"{prefix}/test", folder, count, target, widths) as writer:
            for rows in batches:
                writer.add(rows)
            test = writer.finish()
    splits = {
        name: split if are_stored(split.shards, run.store) else SplitContents(shards=[])
        for name, split in base.splits.items()
    }
    key = f"{prefix}/manifest.json"
    run.store.write(key, base.replace(splits=splits | {"test": test}).encode())
    return key


def _scoring_code(run: Run) -> str | None:
    """The run's snapshot, or a new one if the last scoring failed or the command has changed."""
    ours = (t for t in run.trials.scorings() if (t.record.model or "").startswith(run.prefix))
    last = max(ours, key=lambda scoring: scoring.record.created, default=None)
    is_new = run.spec.evaluate.command != run.first_record.spec["evaluate"]["command"]
    if is_new or (last and last.state == "failed"):
        with suppress(InputError):  # the project is not on this machine
            return store_code(submitted_spec(run))
    return last.record.code if last else run.preprocessed.code


def _describe_failure(scoring: Trial) -> str:
    error = (scoring.attempt and scoring.attempt.error) or f"it was {scoring.state}"
    return f"{error.rstrip('.')}. Its log is {scoring.store.uri(scoring.log_key)}"
