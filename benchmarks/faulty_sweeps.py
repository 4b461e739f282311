"""What a faulty sweep costs under Stepwell's gates, and under plain Optuna with `catch`.

    python benchmarks/faulty_sweeps.py [--only CODE ...]

Both run the scripts in faulty/ by subprocess, with their default sampler, the same space, and four
at once. Optuna gets the same timeout for a trial and the same budget. The GPU is a stand-in for
NVML.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

import optuna

import stepwell
from stepwell.spec import in_seconds

HERE = Path(__file__).resolve().parent
NVML = str(HERE.parent / "tests/rig/nvml")
PARALLEL = 4
RATES = {"min": 0.02, "max": 0.5, "log": True}
SOUND_BASELINE = {"train.params.rate": 0.001}  # every script works at this rate


class Case(NamedTuple):
    code: str
    shown_by: str  # "baseline" and "trials" must stop. "warning" must not
    command: str
    settings: Mapping[str, Any] = {}


class Spent(NamedTuple):
    trials: int
    seconds: float


def in_both(code: str, script: str, settings: Mapping[str, Any] = {}) -> list[Case]:
    """Where the baseline fails too, and where its point is fine but the whole space is not."""
    command = f"{script} {{rate}}"
    return [
        Case(code, "baseline", command, settings),
        Case(code, "trials", command, {**settings, **SOUND_BASELINE}),
    ]


CASES = [
    Case("cannot-start", "baseline", "missing_import.py {rate}"),
    Case(
        "cannot-start",
        "trials",
        "slow.py {rate} 0",
        {"train.setup": "python missing_import.py {rate}", **SOUND_BASELINE},
    ),
    *in_both("metric-missing", "wrong_metric.py"),
    Case("data-changed", "baseline", "damages_data.py {rate}", {"data": {"source": "t.csv"}}),
    *in_both("crashed", "crashes.py"),
    *in_both("out-of-memory", "out_of_memory.py"),
    *in_both("diverged", "diverges.py"),
    *in_both("timeout", "hangs.py", {"train.timeout": "1s"}),
    *in_both("evicted", "evicted.py", {"train.restarts": 1}),
    Case("params-ignored", "baseline", "ignores_params.py {rate}"),
    Case("gpu-idle", "baseline", "slow.py {rate} 2", {"train.resources.gpu": 1}),
    Case(
        "over-budget",
        "trials",
        "slow.py {rate} {seconds}",
        {
            "tune.budget.hours": 18 / 3600,
            "tune.space.seconds": {"min": 1.5, "max": 1.6},
            "train.params.seconds": 0,
        },
    ),
    Case("no-model", "warning", "slow.py {rate} 0"),
    Case("not-learning", "warning", "never_learns.py {rate}"),
    Case("oversized-request", "warning", "slow.py {rate} 0.5", {"train.resources.memory": "64Gi"}),
    Case("best-at-edge", "warning", "slow.py {rate} 0"),
    Case("leak", "warning", "leaks.py {rate}", {"tune.metric": "accuracy"}),
]


@contextmanager
def idle_gpus() -> Iterator[None]:
    """The stand-in for NVML, in this process and in those that it starts."""
    variables = {"PYTHONPATH": NVML, "FAKE_GPUS": ",".join("0" * PARALLEL)}
    with mock.patch.dict(os.environ, variables), mock.patch("sys.path", [NVML, *sys.path]):
        sys.modules.pop("pynvml", None)
        try:
            yield
        finally:
            sys.modules.pop("pynvml", None)


def with_stepwell(case: Case, trials: int) -> tuple[stepwell.Summary, Spent]:
    gpus = idle_gpus() if case.code == "gpu-idle" else nullcontext()
    with TemporaryDirectory() as folder, gpus:
        project = Path(shutil.copytree(HERE / "faulty", Path(folder, "project")))
        rows = "".join(f"{row % 7},{row % 11},{row / 3}\n" for row in range(60))
        (project / "t.csv").write_text(f"a,b,y\n{rows}")
        (project / "stepwell.yaml").write_text("name: faulty\n")
        settings = {
            "train.command": f"python {case.command}",
            "tune": {"metric": "loss", "parallel": PARALLEL, "space": {"rate": RATES}},
            **case.settings,
        }
        if "data" in settings:
            settings["data"] = settings["data"] | {"source": str(project / "t.csv")}
            settings["train.env"] = {"TABLE": str(project / "t.csv")}
        started, store = time.perf_counter(), Path(folder, "store")
        summary = stepwell.run(project, trials=trials, set=settings, store=store, quiet=True)
        return summary, Spent(len(summary["trials"]), time.perf_counter() - started)


def with_optuna(case: Case, trials: int) -> Spent:
    settings = case.settings
    metric, timeout = settings.get("tune.metric", "loss"), settings.get("train.timeout")
    commands = [settings.get("train.setup", "").removeprefix("python "), case.command]

    def objective(trial: optuna.Trial) -> float:
        params = {"rate": trial.suggest_float("rate", RATES["min"], RATES["max"], log=True)}
        if seconds := settings.get("tune.space.seconds"):
            params["seconds"] = trial.suggest_float("seconds", seconds["min"], seconds["max"])
        for command in filter(None, commands):
            output = subprocess.run(
                [sys.executable, *command.format(**params).split()],
                cwd=HERE / "faulty",
                capture_output=True,
                text=True,
                check=True,
                timeout=timeout and in_seconds(timeout),
            ).stdout
        return float(re.findall(rf"{metric}=(\S+)", output)[-1])

    optuna.logging.set_verbosity(optuna.logging.CRITICAL)
    study = optuna.create_study(
        direction="minimize" if metric == "loss" else "maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
    )
    started, hours = time.perf_counter(), settings.get("tune.budget.hours")
    study.optimize(objective, trials, hours and hours * 3600, PARALLEL, catch=Exception)
    return Spent(len(study.trials), time.perf_counter() - started)


def is_as_promised(case: Case, summary: stepwell.Summary) -> bool:
    levels = {finding["code"]: finding["level"] for finding in summary["findings"]}
    if case.shown_by == "warning":
        return summary["status"] == "succeeded" and levels.get(case.code) == "warning"
    stops = [code for code, level in levels.items() if level == "stop"]
    most = 0 if case.shown_by == "baseline" else 7
    return stops == [case.code] and len(summary["trials"]) <= most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=sorted({case.code for case in CASES}))
    given = parser.parse_args()

    print("| finding | shown by | script | trials | seconds | Optuna's trials | seconds |")
    print("|---|---|---|--:|--:|--:|--:|")
    missed = []
    for case in (case for case in CASES if case.code in (given.only or [case.code])):
        summary, ours = with_stepwell(case, given.trials)
        peer = "no store | "
        if "data" not in case.settings:
            peer = "{} | {:.1f}".format(*with_optuna(case, given.trials))
        script = f"`{case.command.split()[0]}`" + ", stand-in NVML" * (case.code == "gpu-idle")
        cells = f"{ours.trials} | {ours.seconds:.1f} | {peer}"
        print(f"| `{case.code}` | {case.shown_by} | {script} | {cells} |", flush=True)
        if not is_as_promised(case, summary):
            missed.append(f"{case.code} ({case.shown_by}): {summary['findings']}")
    sys.exit("\n".join(["Not as promised:", *missed]) if missed else 0)


if __name__ == "__main__":
    main()
