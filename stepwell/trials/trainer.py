"""One training in the built-in loop, in a process whose death costs one trial."""

import faulthandler
import os
import traceback
from pathlib import Path

import torch

from stepwell import networks, script
from stepwell.data.shards import Shards
from stepwell.errors import CannotStartError, StorageError
from stepwell.records.model import CODE_FILE, ModelRecord
from stepwell.records.run import Run
from stepwell.records.trial import Point
from stepwell.training.loop import DivergedError, Training
from stepwell.trials.messages import Failed, Order, Trained


def main() -> int:
    """Carry out the Order in the environment, reply to it, and give the exit status."""
    faulthandler.enable()
    order = Order.received()
    try:
        order.reply(_train(order))
    except Exception as error:
        if isinstance(error, DivergedError):
            print(f"Diverged: {error}.", flush=True)
        else:
            traceback.print_exc()
        order.reply(_failure(error))
        return 1
    return 0


def _failure(error: Exception) -> Failed:
    match error:
        case DivergedError():
            return Failed("diverged", str(error))
        case CannotStartError():
            return Failed("cannot-start", str(error))
        case StorageError():
            return Failed("storage", str(error))
    first_line = str(error).strip().partition("\n")[0]
    cause = "out-of-memory" if _is_out_of_memory(error) else "crashed"
    return Failed(cause, f"{type(error).__name__}: {first_line:.300}")


def _is_out_of_memory(error: Exception) -> bool:
    # The allocators of the CPU and of MPS raise a plain RuntimeError.
    said = any(words in str(error) for words in ("can't allocate memory", "out of memory"))
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)


def _report(point: Point) -> None:
    script.log(point.step, **{name: v for name, v in point.metrics.items() if v is not None})


def _train(order: Order) -> Trained:
    run = Run.at(order.run)
    spec, manifest, trial = run.spec, run.manifest, run.trial(order.trial)
    assert trial is not None
    builtin, folder = spec.builtin, Path(os.environ["RESULT_DIR"], "model")
    given = spec.train.params | trial.record.params
    params = builtin.baseline(given, manifest.splits["train"].rows)
    model = ModelRecord(
        architecture=networks.CURRENT.get(spec.model or "", networks.OWN),
        entry=spec.entry,
        params=params,
        transform=manifest.transform,
    )
    if run.code:
        run.store.download(run.code, folder / CODE_FILE)
    torch.set_num_threads(spec.train.resources.threads)
    # Every trial has the run's seed, so that trials differ by their parameters alone.
    torch.manual_seed(spec.seed)
    network = networks.build(model, folder).to(order.device)
    copies = Path(order.copies) if order.copies else None
    best = Training(
        network=network,
        transform=manifest.transform,
        train=Shards(run.store, manifest.splits["train"], copies),
        validation=Shards(run.store, manifest.splits["validation"], copies),
        params=builtin.params.model_validate(params),
        objective=run.objective,
        epochs=spec.train.epochs,
        seed=spec.seed,
    ).run(_report)
    networks.save_model(folder, model, network)
    return Trained(best.metrics[run.objective.metric], best.metrics, best.epoch)


if __name__ == "__main__":
    raise SystemExit(main())
