"""Choosing the best training on the validation split, and scoring it once on the test split."""

from stepwell import networks
from stepwell.data.shards import Shards
from stepwell.records.run import Run
from stepwell.records.step import Evaluation
from stepwell.records.trial import ranked
from stepwell.spec import METRICS
from stepwell.training.inference import infer_split
from stepwell.training.metrics import confusion, roc, score


def evaluate(run: Run) -> Evaluation:
    best = ranked(run.trainings(), run.objective)[0]
    with run.store.fetched(best.model_key) as folder:
        model, network = networks.load_model(folder)
    test = Shards(run.store, run.manifest.splits["test"])
    outputs = infer_split(network, model.transform, test)
    scores = score(test.y, outputs, METRICS[model.transform.target.task])
    if model.transform.target.task == "regression":
        return Evaluation(trial=best.record.number, test=scores)
    return Evaluation(
        trial=best.record.number,
        test=scores,
        confusion=confusion(test.y, outputs),
        roc=roc(test.y, outputs),
    )
