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
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from stepwell import script
from stepwell.data.shards import Shards
from stepwell.errors import CannotStartError, Cause, InputError, StorageError
from stepwell.spec import Spec, in_seconds
from stepwell.storage.records.model import CODE_FILE, ModelRecord
from stepwell.storage.records.trial import Point
from stepwell.storage.run import Run
from stepwell.storage.runs import open_run
from stepwell.storage.trial import Failure, Success, Trial
from stepwell.training import networks
from stepwell.training.allocator import keep_freed_memory
from stepwell.training.checkpoints import Checkpoints
from stepwell.training.distributed import ALONE, ProcessGroup
from stepwell.training.learner import mixed_precision
from stepwell.training.loop import DivergedError, StoppedError, Training
from stepwell.training.request import TrainingRequest
from stepwell.training.rng import seed_all


def preload(spec: Spec) -> None:
    """Import what a training would on first use, once, in the process from which it is forked."""
    for module in ("torch._dynamo", "numpy.ma", "numpy.ctypeslib"):
        import_module(module)
    if spec.model == "tabular":
        # Its embeddings load scikit-learn if they can, which takes a second and is of no use here.
        sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
        import_module("stepwell.training.networks.tabular")
        if sys.modules["sklearn"] is None:
            del sys.modules["sklearn"]
    if spec.backbone:
        import_module("stepwell.training.networks.hf").preload()


def main() -> int:
    """Carry out the request in the environment, reply to it, and give the exit status.

    There is no reply after SIGTERM, nor after another process was killed.
    """
    faulthandler.enable()
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    request, team, status = TrainingRequest.from_variables(), ALONE, 0
    try:
        team = ProcessGroup.join(request.device)
        trained = _train(request, team)
        if team.leads:
            request.reply(trained)
    except StoppedError as position:
        status = 128 + signal.SIGTERM
        if team.leads:
            print(f"Stopped in {position}.")
    except Exception as error:
        return _fail(request, team, error)
    team.leave()
    return status


def _fail(request: TrainingRequest, team: ProcessGroup, error: Exception) -> int:
    """Reply before the connections close, and never with their closing as the cause."""
    if not isinstance(error, DivergedError):
        traceback.print_exc()
    elif team.leads:
        print(f"Diverged: {error}.")
    first = team.first_failure("" if team.lost_peer(error) else json.dumps(_failure(error)))
    if first:
        cause, message, _ = json.loads(first)
        request.reply(Failure(Cause(cause), message))
    return 1


def _failure(error: Exception) -> Failure:
    match error:
        case DivergedError():
            return Failure(Cause.DIVERGED, str(error))
        case StorageError():
            return Failure(Cause.STORAGE, str(error))
        case CannotStartError() | InputError():
            return Failure(Cause.CANNOT_START, str(error))
    first_line = str(error).strip().partition("\n")[0]
    cause = Cause.OUT_OF_MEMORY if _is_out_of_memory(error) else Cause.CRASHED
    return Failure(cause, f"{type(error).__name__}: {first_line:.300}".removesuffix(": "))


def _is_out_of_memory(error: Exception) -> bool:
    # The allocators of the CPU and of MPS raise a plain RuntimeError.
    said = any(words in str(error) for words in ("can't allocate memory", "out of memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _train(request: TrainingRequest, team: ProcessGroup) -> Success:
    run = open_run(request.run)
    trial = run.trials.named(request.trial)
    spec, manifest, model, seed = run.spec, run.manifest, _model(run, trial), trial.record.seed
    folder = Path(os.environ["RESULT_DIR"], "model")
    copies = Path(request.copies) if request.copies else None
    torch.set_num_threads(spec.train.resources.threads)
    with _makings(run, model, folder if team.leads else None) as makings:
        seed_all(seed)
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
        seed=seed,
        patience=spec.builtin.patience(run.epochs) if patience is None else patience,
        balance=spec.train.balance,
        team=team,
        precision=mixed_precision(team),
        checkpoints=Checkpoints(Path(os.environ["CHECKPOINT_DIR"]), every),
        start=Path(request.start) if request.start else None,
        pictures=Path(os.environ["LOG_DIR"], "logs", "tb"),
        stopping=_catch_sigterm(),
    ).run(_report)
    if team.leads:
        networks.save_model(folder, model, network)
    return Success(best.metrics[run.objective.metric], best.metrics, best.epoch)


@contextmanager
def _makings(run: Run, model: ModelRecord, result: Path | None) -> Iterator[Path]:
    """A folder with the backbone's files, or with the project's code, which the result keeps."""
    if model.backbone:
        with run.store.fetched(model.backbone.files) as folder:
            yield folder
        return
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        folder = result or Path(scratch)
        if run.preprocessed.code:
            run.store.download(run.preprocessed.code, folder / CODE_FILE)
        yield folder


def _model(run: Run, trial: Trial) -> ModelRecord:
    spec, baseline = run.spec, run.trials.baseline()
    # The baseline holds the defaults of the release that began the run.
    given = (baseline.record.params if baseline else {}) | trial.record.params
    return ModelRecord(
        architecture=run.spec.builtin.architecture,
        entry=spec.entry,
        backbone=run.preprocessed.backbone,
        params=spec.workload.params(given, run.manifest.problem),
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
