"""What a sweep costs: one more trial, early stopping, and a whole run beside Optuna and Ray."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import joblib
import numpy as np
from figures import Bench, Figure, Timed, UnavailableError

from stepwell.data.shards import Shards
from stepwell.records.run import Run
from stepwell.storage import open_store

PEERS = Path(__file__).with_name("peers")
EPOCHS = 20
# Nothing that changes a trial's cost is searched, so that every runner does the same work.
SPACE = {
    "lr": {"min": 1e-3, "max": 3e-2, "log": True},
    "weight_decay": {"min": 1e-4, "max": 1e-1, "log": True},
    "dropout": {"min": 0.01, "max": 0.3, "log": False},
}
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def measure(bench: Bench) -> Iterator[Figure]:
    yield one_more_trial(bench)
    yield from early_stopping(bench)
    yield from whole_run(bench)


def sweep(bench: Bench, trials: int, **settings: object) -> Timed:
    """Each on an empty store, so that none finds its shards ready."""
    shutil.rmtree(bench.scratch / "store", ignore_errors=True)
    usual = {
        "seed": bench.seed,
        "data.target": "PE",
        "train.epochs": EPOCHS,
        "train.patience": 0,
        "train.resources.gpu": 0,
        "tune.trials": trials,
        "tune.space": SPACE,
        "tune.early_stopping": "none",
    }
    changes = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return bench.run(bench.real("power_plant/Folds5x2_pp.xlsx"), usual | changes)


def last_run(bench: Bench) -> Run:
    return Run.find(open_store(bench.scratch / "store"), "last")


def one_more_trial(bench: Bench) -> Figure:
    """One after the other, each a few steps of a tiny network, which are not even subtracted."""
    tiny = {"width": 4, "depth": 1, "members": 1, "bins": 2, "batch_size": 4096}
    few, many = (
        sweep(bench, trials, train_epochs=1, train_params=tiny, tune_parallel=1).seconds
        for trials in (10, 110)
    )
    evidence = f"10 trials {few:.1f} s, 110 trials {many:.1f} s"
    return Figure("one more trial, ms", (many - few) * 10, evidence, at_most=150)


def early_stopping(bench: Bench) -> Iterator[Figure]:
    epochs, best = [], []
    for method in ("asha", "none"):
        best.append(sweep(bench, 60, tune_early_stopping=method).summary["best"]["value"])
        epochs.append(sum(len(trial.values("rmse")) for trial in last_run(bench).trials()))
    for name, (on, off), most in (("epochs", epochs, 0.5), ("best RMSE", best, 1.02)):
        evidence = f"{on:.5g} against {off:.5g}"
        yield Figure(
            f"60 trials, {name} with early stopping / without", on / off, evidence, at_most=most
        )


def whole_run(bench: Bench) -> Iterator[Figure]:
    ours = sweep(bench, 24)
    each = median(trial["seconds"] for trial in ours.summary["trials"])
    rmse = ours.summary["best"]["value"]
    yield Figure("24 trials, whole command, s", ours.seconds, f"{each:.1f} s each, RMSE {rmse:.3f}")
    std = hand_over(last_run(bench), bench.scratch)

    def against(name: str, command: list[object], at_least: float | None = None) -> Figure:
        started = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            raise RuntimeError(f"{name} failed:\n{done.stderr}")
        evidence = f"{seconds:.1f} s, RMSE {std * float(done.stdout.split()[-1]):.3f}"
        return Figure(f"  times as fast as {name}", seconds / ours.seconds, evidence, at_least)

    optuna = [sys.executable, PEERS / "with_optuna.py", bench.scratch]
    yield against("Optuna", [*optuna, 1], at_least=1.5)
    yield against("Optuna with a thread for each core", [*optuna, joblib.cpu_count()])
    require_ray()
    ray = [*LOOPBACK_ONLY, sys.executable, PEERS / "with_ray.py", bench.scratch]
    yield against("Ray Tune", ray, at_least=2)
    yield against("Ray Tune with reuse_actors", [*ray, "--reuse-actors"])


def require_ray() -> None:
    if not find_spec("ray"):
        raise UnavailableError("Ray is not installed. `make bench` installs it")
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        raise UnavailableError("Ray needs a network namespace, made with `unshare` and `ip`")


def hand_over(run: Run, folder: Path) -> float:
    """Give the peers this run's network and data. Returns the unit of their errors."""
    target, arrays = run.manifest.transform.target, {}
    for split, suffix in (("train", ""), ("validation", "_validation")):
        shards = Shards(run.store, run.manifest.splits[split])
        arrays[f"x{suffix}"] = shards.inputs(np.arange(len(shards)))
        arrays[f"y{suffix}"] = ((shards.y - target.mean) / target.std).astype(np.float32)
    np.savez(folder / "data.npz", **arrays)
    run.store.download(f"{run.trial(None).model_key}/model.json", folder / "model.json")
    (folder / "sweep.json").write_text(json.dumps({"epochs": EPOCHS, "trials": 24, "space": SPACE}))
    return target.std[0]
