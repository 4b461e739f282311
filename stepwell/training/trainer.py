"""One training in the built-in loop, in processes whose death costs one trial."""

import faulthandler
import io
import json
import os
import random
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from stepwell import script
from stepwell.data.shards import Shards
from stepwell.errors import CannotStartError, InputError, StorageError
from stepwell.runner.messages import Failed, Order, Trained
from stepwell.spec import in_seconds
from stepwell.storage.records.model import CODE_FILE, ModelRecord
from stepwell.storage.records.run import Run
from stepwell.storage.records.trial import Point
from stepwell.training import networks
from stepwell.training.allocator import keep_freed_memory
from stepwell.training.checkpoints import Checkpoints
from stepwell.training.distributed import ALONE, ProcessGroup
from stepwell.training.learner import mixed_precision
from stepwell.training.loop import DivergedError, StoppedError, Training
from stepwell.training.rng import seed_all


def main() -> int:
    """Carry out the Order in the environment, reply to it, and give the exit status.

    There is no reply after SIGTERM, nor after another process was killed.
    """
    faulthandler.enable()
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    order, team, status = Order.received(), ALONE, 0
    try:
        team = ProcessGroup.join(order.device)
        trained = _train(order, team)
        if team.leads:
            order.reply(trained)
    except StoppedError as position:
        status = 128 + signal.SIGTERM
        if team.leads:
            print(f"Stopped in {position}.")
    except Exception as error:
        return _fail(order, team, error)
    team.leave()
    return status


def _fail(order: Order, team: ProcessGroup, error: Exception) -> int:
    """Reply before the connections close, and never with their closing as the cause."""
    if not isinstance(error, DivergedError):
        traceback.print_exc()
    elif team.leads:
        print(f"Diverged: {error}.")
    first = team.first_failure("" if team.lost_peer(error) else json.dumps(_failure(error)))
    if first:
        order.reply(Failed(*json.loads(first)))
    return 1


def _failure(error: Exception) -> Failed:
    match error:
        case DivergedError():
            return Failed("diverged", str(error))
        case StorageError():
            return Failed("storage", str(error))
        case CannotStartError() | InputError():
            return Failed("cannot-start", str(error))
    first_line = str(error).strip().partition("\n")[0]
    cause = "out-of-memory" if _is_out_of_memory(error) else "crashed"
    return Failed(cause, f"{type(error).__name__}: {first_line:.300}".removesuffix(": "))


def _is_out_of_memory(error: Exception) -> bool:
    # The allocators of the CPU and of MPS raise a plain RuntimeError.
    said = any(words in str(error) for words in ("can't allocate memory", "out of memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _train(order: Order, team: ProcessGroup) -> Trained:
    run = Run.at(order.run)
    spec, manifest, model = run.spec, run.manifest, _model(run, order.trial)
    folder = Path(os.environ["RESULT_DIR"], "model")
    copies = Path(order.copies) if order.copies else None
    torch.set_num_threads(spec.train.resources.threads)
    with _makings(run, model, folder if team.leads else None) as makings:
        # Every trial has the run's seed, so that trials differ by their parameters alone.
        seed_all(spec.seed)
        network = networks.build(model, makings).to(team.device)
    chance = random.getstate()  # a download that is retried draws its pause from it
    with team.one_of_each_node_first():  # the others find its copies
        train = Shards(run.store, manifest.splits["train"], copies)
        validation = Shards(run.store, manifest.splits["validation"], copies)
    random.setstate(chance)
    every, patience = in_seconds(spec.train.checkpoint_every), spec.train.patience
    best = Training(
        network=network,
        transform=manifest.transform,
        train=train,
        validation=validation,
        params=run.spec.builtin.params.model_validate(model.params),
        objective=run.objective,
        epochs=run.epochs,
        seed=spec.seed,
        patience=spec.builtin.patience(run.epochs) if patience is None else patience,
        balance=spec.train.balance,
        team=team,
        precision=mixed_precision(team),
        checkpoints=Checkpoints(Path(os.environ["CHECKPOINT_DIR"]), every),
        start=Path(order.start) if order.start else None,
        pictures=Path(os.environ["LOG_DIR"], "logs", "tb"),
        stopping=_catch_sigterm(),
    ).run(_report)
    if team.leads:
        networks.save_model(folder, model, network)
    return Trained(best.metrics[run.objective.metric], best.metrics, best.epoch)


@contextmanager
def _makings(run: Run, model: ModelRecord, result: Path | None) -> Iterator[Path]:
    """A folder with the backbone's files, or with the project's code, which the result keeps."""
    if model.backbone:
        with run.store.fetched(model.backbone.files) as folder:
            yield folder
        return
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        folder = result or Path(scratch)
        if run.code:
            run.store.download(run.code, folder / CODE_FILE)
        yield folder


def _model(run: Run, label: str) -> ModelRecord:
    spec, trial = run.spec, run.trial(label)
    assert trial is not None
    return ModelRecord(
        architecture=run.spec.builtin.architecture,
        entry=spec.entry,
        backbone=run.finished_step("preprocess").backbone,
        params=run.loop_params(trial.record.params),
        transform=run.manifest.transform,
    )


def _catch_sigterm() -> Callable[[], bool]:
    """Gives a function that says whether one has come. Before this, there is nothing to save."""
    caught: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    return lambda: bool(caught)


def _report(point: Point) -> None:
    known = {name: value for name, value in point.metrics.items() if value is not None}
    script.report("epoch", point.step, known)


if __name__ == "__main__":
    raise SystemExit(main())
