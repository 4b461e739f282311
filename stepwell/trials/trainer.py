"""One training in the built-in loop, in a process whose death costs one trial."""

import faulthandler
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from stepwell import networks
from stepwell.data.shards import Shards
from stepwell.errors import CannotStartError, StorageError
from stepwell.records.model import CODE_FILE, ModelRecord
from stepwell.records.run import Run
from stepwell.records.trial import Point
from stepwell.training.loop import DivergedError, Training
from stepwell.trials.messages import Failed, Job, Trained


def main(job: Job, result: Path, events: Connection, output: Connection) -> None:
    """Send a Point after each epoch, and then Trained or Failed."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    faulthandler.enable()
    tempfile.tempdir = str(result.parent)  # it is cleared away, however this process ends
    try:
        events.send(_train(job, result, events.send))
    except DivergedError as error:
        print(f"Diverged: {error}.")
        events.send(Failed("diverged", str(error)))
    except (CannotStartError, StorageError) as error:
        traceback.print_exc()
        cause = "storage" if isinstance(error, StorageError) else "cannot-start"
        events.send(Failed(cause, str(error)))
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
    builtin, folder = spec.builtin, result / "model"
    given = spec.train.params | trial.record.params
    params = builtin.baseline(given, manifest.splits["train"].rows)
    model = ModelRecord(
        architecture=networks.CURRENT.get(spec.model, networks.OWN),
        entry=spec.entry,
        params=params,
        transform=manifest.transform,
    )
    if run.code:
        run.store.download(run.code, folder / CODE_FILE)
    torch.set_num_threads(spec.train.resources.cpu)
    # Every trial has the run's seed, so that trials differ by their parameters alone.
    torch.manual_seed(spec.seed)
    network = networks.build(model, folder).to(job.device)
    best = Training(
        network=network,
        transform=manifest.transform,
        train=Shards(run.store, manifest.splits["train"], job.copies),
        validation=Shards(run.store, manifest.splits["validation"], job.copies),
        params=builtin.params.model_validate(params),
        objective=run.objective,
        epochs=spec.train.epochs,
        seed=spec.seed,
    ).run(report)
    networks.save_model(folder, model, network)
    return Trained(best.metrics[run.objective.metric], best.metrics, best.epoch)
