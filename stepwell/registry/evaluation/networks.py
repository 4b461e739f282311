"""Scoring a network of the built-in loop, and the champion beside it."""

import numpy as np
from torch import nn

from stepwell.data.shards import Shards
from stepwell.registry.evaluation import curves
from stepwell.registry.evaluation.bootstrap import compare_outputs, intervals
from stepwell.registry.evaluation.evaluator import Evaluator, IncomparableError
from stepwell.registry.evaluation.shared_rows import shared_rows
from stepwell.spec import METRICS
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.step import ChampionScore, Evaluation
from stepwell.storage.records.transform import Classes, Transform
from stepwell.storage.run import Run
from stepwell.training import networks
from stepwell.training.inference import Outputs, infer, infer_split
from stepwell.training.metrics import score

_MAX_FITS = 6  # targets that get charts


class NetworkEvaluator(Evaluator):
    def evaluate(self) -> Evaluation:
        run, best = self._run, self._best
        network, transform = _load(run, best.model_key)
        test = Shards(run.store, run.manifest.splits["test"])
        outputs, target = infer_split(network, transform, test), transform.target
        names, truth, weights = METRICS[target.task], test.y, test.weights
        scored = Evaluation(
            trial=best.record.number,
            test=score(truth, outputs, names, weights),
            intervals=intervals(truth, outputs, names, weights, run.spec.seed),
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

    def compare(self, champion: VersionRecord) -> ChampionScore:
        run, best = self._run, self._best
        shared = shared_rows(run, champion)
        ours = infer(*_load(run, best.model_key), (rows.x for rows in shared.ours()))
        try:
            theirs = infer(*_load(run, champion.files), (rows.x for rows in shared.theirs()))
        except Exception as error:  # a project's own network may need a missing library
            raise IncomparableError(f"the champion fails to run: {error}") from error
        truth, weights = shared.test.y[shared.positions], shared.test.weights
        weights = None if weights is None else weights[shared.positions]

        def scores(outputs: Outputs) -> dict[str, float | None]:
            return score(truth, outputs, METRICS[run.manifest.transform.target.task], weights)

        return ChampionScore(
            version=champion.version,
            test=scores(theirs),
            ours=None if shared.is_whole_split else scores(ours),
            left_out=shared.left_out,
            by_row=compare_outputs(truth, ours, theirs, run.objective, weights, run.spec.seed),
        )


def _load(run: Run, files: str) -> tuple[nn.Module, Transform]:
    with run.store.fetched(files) as folder:
        model, network = networks.load_model(folder)
    return network, model.transform
