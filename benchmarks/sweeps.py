"""What a sweep costs: one more trial, early stopping, and a whole run beside Optuna and Ray."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from statistics import median
from timeit import repeat
from typing import NamedTuple

import joblib
import numpy as np
from figures import Bench, Figure, Timed, UnavailableError
from peers import plain

from stepwell.data.shards import Shards
from stepwell.storage import open_store
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run

PEERS = Path(__file__).with_name("peers")
CONCRETE = Path(__file__).parents[1] / "examples/concrete/concrete.csv"
EPOCHS = 10  # about 2 s on one core
ROUNDS = 3
# Nothing that changes a trial's cost is searched, so that every runner does the same work.
SPACE = {
    "lr": {"min": 1e-3, "max": 3e-2, "log": True},
    "weight_decay": {"min": 1e-4, "max": 1e-1, "log": True},
    "dropout": {"min": 0.01, "max": 0.3, "log": False},
}
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


class Finish(NamedTuple):
    seconds: float
    error: float


def measure(bench: Bench) -> Iterator[Figure]:
    yield one_more_trial(bench)
    yield from early_stopping(bench)
    yield from whole_run(bench)


def sweep(
    bench: Bench, trials: int, settings: dict[str, object], table: Path | None = None
) -> Timed:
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
        "register.export": [],  # no peer makes graphs
    }
    return bench.run(table or bench.real("power_plant/Folds5x2_pp.xlsx"), usual | settings)


def last_run(bench: Bench) -> Run:
    return find_run(open_store(bench.scratch / "store"), "last")


def one_more_trial(bench: Bench) -> Figure:
    """One after the other, each one step of a tiny network, so that there is little to subtract."""
    tiny = {"width": 4, "depth": 1, "members": 1, "bins": 2, "batch_size": 1024}
    settings = {"train.epochs": 1, "train.params": tiny, "tune.parallel": 1}
    settings |= {"data.target": "compressive_strength"}
    rounds = [
        [sweep(bench, trials, settings, CONCRETE).seconds for trials in (10, 110)]
        for _ in range(ROUNDS)
    ]
    few, many = np.min(rounds, axis=0)
    hand_over(last_run(bench), bench.scratch)
    whole = (many - few) / 100 * 1000
    training = 1000 * min(repeat(lambda: plain.train(bench.scratch, {}), number=1, repeat=10))
    evidence = f"{whole:.0f} ms in all, and a plain loop trains it in {training:.0f}"
    return Figure(
        "one more trial, beyond its training, ms", whole - training, evidence, at_most=150
    )


def early_stopping(bench: Bench) -> Iterator[Figure]:
    epochs, best = [], []
    for method in ("predicted", "none"):
        best.append(sweep(bench, 60, {"tune.early_stopping": method}).summary["best"]["value"])
        epochs.append(sum(len(trial.values("rmse")) for trial in last_run(bench).trials.search()))
    for name, (on, off), most in (("epochs", epochs, 0.5), ("best RMSE", best, 1.02)):
        evidence = f"{on:.5g} against {off:.5g}"
        yield Figure(
            f"60 trials, {name} with early stopping / without", on / off, evidence, at_most=most
        )


def whole_run(bench: Bench) -> Iterator[Figure]:
    """Ours and plain Optuna take turns, because a machine's speed drifts."""
    optuna = [sys.executable, PEERS / "with_optuna.py", bench.scratch]
    runs, rivals = [], []
    for _ in range(ROUNDS):
        runs.append(sweep(bench, 24, {}))
        unit = hand_over(last_run(bench), bench.scratch)
        rivals.append(race([*optuna, 1]))
    ours = min(runs, key=attrgetter("seconds"))
    each = median(trial["seconds"] for trial in ours.summary["trials"])
    rmse = ours.summary["best"]["value"]
    yield Figure("24 trials, whole command, s", ours.seconds, f"{each:.1f} s each, RMSE {rmse:.3f}")

    def against(name: str, peer: Finish, at_least: float | None = None) -> Figure:
        evidence = f"{peer.seconds:.1f} s, RMSE {unit * peer.error:.3f}"
        return Figure(f"  times as fast as {name}", peer.seconds / ours.seconds, evidence, at_least)

    yield against("Optuna", min(rivals), at_least=1.5)
    yield against("Optuna with a thread for each core", race([*optuna, joblib.cpu_count()]))
    require_ray()
    ray = [*LOOPBACK_ONLY, sys.executable, PEERS / "with_ray.py", bench.scratch]
    yield against("Ray Tune", race(ray), at_least=2)
    yield against("Ray Tune with reuse_actors", race([*ray, "--reuse-actors"]))


def race(command: list[object]) -> Finish:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"A peer failed:\n{done.stderr}")
    return Finish(time.perf_counter() - started, float(done.stdout.split()[-1]))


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
    run.store.download(f"{run.trials.baseline().model_key}/model.json", folder / "model.json")
    settings = {"epochs": run.epochs, "trials": run.spec.trials, "space": SPACE}
    (folder / "sweep.json").write_text(json.dumps(settings))
    return target.std[0]
