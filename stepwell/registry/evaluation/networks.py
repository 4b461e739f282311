"""Scoring a network of the built-in loop, and the champion beside it."""

from functools import cached_property

import numpy as np
from torch import nn

from stepwell.data.epochs import Positions
from stepwell.data.shards import Shards
from stepwell.registry.evaluation import curves
from stepwell.registry.evaluation.clusters import Clusters
from stepwell.registry.evaluation.evaluator import Evaluator, IncomparableError
from stepwell.registry.evaluation.intervals import Scored, compare, score_intervals
from stepwell.registry.evaluation.shared_rows import shared_rows
from stepwell.spec import METRICS
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import BaselineScore, ChampionScore, Evaluation, RowComparison
from stepwell.storage.records.transform import Classes, Transform
from stepwell.storage.records.trial import Scores
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial
from stepwell.training import networks
from stepwell.training.inference import Outputs, infer, infer_split
from stepwell.training.metrics import score
from stepwell.training.weighting import Weights

_MAX_FITS = 6  # targets that get charts


class NetworkEvaluator(Evaluator):
    def evaluate(self) -> Evaluation:
        target, outputs = self._run.manifest.transform.target, self._outputs
        names, truth, weights = METRICS[target.task], self._test.y, self._test.weights
        scored = Evaluation(
            trial=self._best.record.number,
            test=self._scores(outputs, self._all_rows),
            intervals=score_intervals(
                truth, outputs, names, weights, self._clusters(self._all_rows)
            ),
        )
        if isinstance(target, Classes):
            return scored.replace(
                confusion=curves.confusion(truth, outputs),
                roc=curves.roc(truth, outputs),
                calibration=curves.calibration(truth, outputs),
            )
        columns = list(zip(target.columns, truth.T, outputs.T, strict=True))
        by_target = {name: score(true, values, names, weights) for name, true, values in columns}
        fits = [curves.fit(*each) for each in columns[:_MAX_FITS] if np.isfinite(each[2]).all()]
        return scored.replace(by_target=by_target if len(columns) > 1 else None, fits=fits)

    def score_baseline(self, baseline: Trial) -> BaselineScore:
        outputs = self._infer(baseline)
        test = self._scores(outputs, self._all_rows)
        return BaselineScore(test=test, by_row=self.compare_outputs(outputs))

    def compare_outputs(self, outputs: Outputs) -> RowComparison:
        return self._compare(self._outputs, outputs, self._all_rows)

    def compare(self, champion: VersionRecord) -> ChampionScore:
        run, best = self._run, self._best
        shared = shared_rows(run, champion)
        ours = infer(*_load(run, best.model_key), (rows.x for rows in shared.ours()))
        try:
            theirs = infer(*_load(run, champion.files), (rows.x for rows in shared.theirs()))
        except Exception as error:  # a project's own network may need a missing library
            raise IncomparableError(f"the champion fails to run: {error}") from error
        return ChampionScore(
            version=champion.version,
            test=self._scores(theirs, shared.positions),
            ours=None if shared.is_whole_split else self._scores(ours, shared.positions),
            left_out=shared.left_out,
            by_row=self._compare(ours, theirs, shared.positions),
        )

    @cached_property
    def _test(self) -> Shards:
        return Shards(self._run.store, self._run.manifest.splits["test"])

    @cached_property
    def _all_rows(self) -> Positions:
        return np.arange(len(self._test))

    @cached_property
    def _outputs(self) -> Outputs:
        return self._infer(self._best)

    def _infer(self, trial: Trial) -> Outputs:
        return infer_split(*_load(self._run, trial.model_key), self._test)

    def _weights(self, rows: Positions) -> Weights:
        return None if self._test.weights is None else self._test.weights[rows]

    def _clusters(self, rows: Positions) -> Clusters:
        return Clusters.of_split(self._test, self._run.spec.data.split, rows)

    def _scores(self, outputs: Outputs, rows: Positions) -> Scores:
        names = METRICS[self._run.manifest.transform.target.task]
        return score(self._test.y[rows], outputs, names, self._weights(rows))

    def _compare(self, ours: Outputs, theirs: Outputs, rows: Positions) -> RowComparison:
        name, truth = self._objective.metric, self._test.y[rows]
        first, second = (Scored.of(name, truth, outputs) for outputs in (ours, theirs))
        return compare(first, second, self._objective, self._weights(rows), self._clusters(rows))


def _load(run: Run, files: str) -> tuple[nn.Module, Transform]:
    with run.store.fetched(files) as folder:
        model, network = networks.load_model(folder)
    return network, model.transform
