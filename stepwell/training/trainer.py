"""The entry point of a trial that uses the built-in loop. Each rank is a process of its own."""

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
from stepwell.training.distributed import SINGLE_PROCESS, ProcessGroup
from stepwell.training.kernels import avoid_triton_kernels
from stepwell.training.loop import DivergedError, StoppedError, Training
from stepwell.training.optimization import mixed_precision
from stepwell.training.request import TrainingRequest
from stepwell.training.rng import seed_all


def preload(spec: Spec) -> None:
    """Do a training's lazy imports once, in the process from which trials are forked."""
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
    avoid_triton_kernels()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    request, group, status = TrainingRequest.from_variables(), SINGLE_PROCESS, 0
    try:
        group = ProcessGroup.join(request.device)
        trained = _train(request, group)
        if group.is_main:
            request.reply(trained)
    except StoppedError as position:
        status = 128 + signal.SIGTERM
        if group.is_main:
            print(f"Stopped in {position}.")
    except Exception as error:
        return _fail(request, group, error)
    group.leave()
    return status


def _fail(request: TrainingRequest, group: ProcessGroup, error: Exception) -> int:
    """Report the root cause before the connections close. A lost peer is never the cause."""
    if not isinstance(error, DivergedError):
        traceback.print_exc()
    elif group.is_main:
        print(f"Diverged: {error}.")
    first = group.first_failure("" if group.is_peer_lost(error) else json.dumps(_failure(error)))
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
    in_message = any(phrase in str(error) for phrase in ("can't allocate memory", "out of memory"))
    return in_message or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _train(request: TrainingRequest, group: ProcessGroup) -> Success:
    run = open_run(request.run)
    trial = run.trials.named(request.trial)
    spec, manifest, seed = run.spec, run.manifest, trial.record.seed
    model = _model_record(run, trial)
    folder = Path(os.environ["RESULT_DIR"], "model")
    copies = Path(request.copies) if request.copies else None
    torch.set_num_threads(spec.train.resources.threads)
    with _model_sources(run, model, folder if group.is_main else None) as sources:
        seed_all(seed)
        network = networks.build(model, sources).to(group.device)
    rng_state = random.getstate()  # a download's retry jitter must not affect the training
    with group.local_main_first():  # the other ranks reuse its downloads
        train = Shards(run.store, manifest.splits["train"], copies)
        validation = Shards(run.store, manifest.splits["validation"], copies)
    random.setstate(rng_state)
    interval, patience = in_seconds(spec.train.checkpoint_every), spec.train.patience
    best = Training(
        network=network,
        transform=manifest.transform,
        train=train,
        validation=validation,
        params=spec.builtin.params.model_validate(model.params),
        objective=run.objective,
        epochs=run.epochs,
        seed=seed,
        patience=spec.builtin.patience(run.epochs) if patience is None else patience,
        balance=spec.train.balance,
        group=group,
        precision=mixed_precision(group),
        checkpoints=Checkpoints(Path(os.environ["CHECKPOINT_DIR"]), interval),
        start_from=Path(request.start) if request.start else None,
        image_folder=Path(os.environ["LOG_DIR"], "logs", "tb"),
        should_stop=_catch_sigterm(),
    ).run(_report_epoch)
    if group.is_main:
        networks.save_model(folder, model, network)
    return Success(best.metrics[run.objective.metric], best.metrics, best.epoch)


@contextmanager
def _model_sources(run: Run, model: ModelRecord, result: Path | None) -> Iterator[Path]:
    """The folder that `build` needs: the backbone, or the project's code, which `result` keeps."""
    if model.backbone:
        with run.store.fetched(model.backbone.files) as folder:
            yield folder
        return
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        folder = result or Path(scratch)
        if run.preprocessed.code:
            run.store.download(run.preprocessed.code, folder / CODE_FILE)
        yield folder


def _model_record(run: Run, trial: Trial) -> ModelRecord:
    spec, baseline, problem = run.spec, run.trials.baseline(), run.manifest.problem
    # The baseline holds the defaults of the release that began the run.
    given = (baseline.record.params if baseline else {}) | trial.record.params
    return ModelRecord(
        architecture=spec.builtin.architecture,
        entry=spec.entry,
        backbone=run.preprocessed.backbone,
        # The loop needs a value for an inactive parameter too, and takes the model's default.
        params=spec.builtin.baseline(spec.workload.params(given, problem), problem),
        transform=run.manifest.transform,
    )


def _catch_sigterm() -> Callable[[], bool]:
    """Return a function that says whether SIGTERM has arrived. Until now it may simply kill."""
    caught: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    return lambda: bool(caught)


def _report_epoch(point: Point) -> None:
    known = {name: value for name, value in point.metrics.items() if value is not None}
    script.report("epoch", point.step, known)


if __name__ == "__main__":
    raise SystemExit(main())
