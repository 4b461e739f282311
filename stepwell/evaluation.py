"""Choosing the best training on the validation split, and scoring it once on the test split."""

from stepwell import networks
from stepwell.data.shards import Shards
from stepwell.records.run import Evaluation, Run
from stepwell.records.trial import ranked
from stepwell.spec import METRICS
from stepwell.training.inference import infer_split
from stepwell.training.metrics import score


def evaluate(run: Run) -> Evaluation:
    best = ranked([run.trial(None), *run.trials()], run.objective)[0]
    model, network = networks.load_model(run.store.fetch(best.model_key))
    test = Shards(run.store, run.manifest.splits["test"])
    outputs = infer_split(network, model.transform, test)
    scores = score(test.y, outputs, METRICS[model.transform.target.task])
    return Evaluation(trial=best.record.number, test=scores)
