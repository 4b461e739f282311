"""One training of a built-in model, in a process whose death costs one trial."""

import faulthandler
import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from stepwell import networks
from stepwell.data.shards import Shards
from stepwell.records.model import ModelRecord
from stepwell.records.run import Run
from stepwell.records.trial import Point
from stepwell.spec import BUILTINS
from stepwell.training.loop import DivergedError, Training
from stepwell.trials.messages import Failed, Job, Trained


def main(job: Job, result: Path, events: Connection, output: Connection) -> None:
    """Send a Point after each epoch, and then Trained or Failed."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    faulthandler.enable()
    try:
        events.send(_train(job, result, events.send))
    except DivergedError as error:
        print(f"Diverged: {error}.")
        events.send(Failed("diverged", str(error)))
    except Exception as error:
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        events.send(Failed("crashed", f"{type(error).__name__}: {first_line:.300}"))


def _train(job: Job, result: Path, send: Callable[[Point], None]) -> Trained:
    def report(point: Point) -> None:
        values = " ".join(f"{name}={value:.6g}" for name, value in point.metrics.items())
        print(f"epoch {point.step}: {values}", flush=True)
        send(point)

    run = Run.at(job.run)
    spec, manifest, trial = run.spec, run.manifest, run.trial(job.trial)
    assert trial is not None
    builtin = BUILTINS[spec.model]
    given = spec.train.params | trial.record.params
    params = builtin.baseline(given, manifest.splits["train"].rows)
    model = ModelRecord(
        architecture=networks.CURRENT[spec.model], params=params, transform=manifest.transform
    )
    torch.set_num_threads(spec.train.resources.cpu)
    # Every trial has the run's seed, so that trials differ by their parameters alone.
    torch.manual_seed(spec.seed)
    network = networks.build(model).to(job.device)
    best = Training(
        network=network,
        transform=manifest.transform,
        train=Shards(run.store, manifest.splits["train"]),
        validation=Shards(run.store, manifest.splits["validation"]),
        params=builtin.params.model_validate(params),
        objective=run.objective,
        epochs=spec.train.epochs,
        seed=spec.seed,
    ).run(report)
    networks.save_model(result / "model", model, network)
    return Trained(best.metrics[run.objective.metric], best.metrics, best.epoch)
