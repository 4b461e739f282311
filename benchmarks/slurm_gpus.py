"""How long a search holds GPUs on Slurm, against how long it trains on them.

    python benchmarks/slurm_gpus.py [uneven] [outlier]

It starts the tests' Slurm, which needs root. Trials only sleep. Each search runs twice: packed
throughout, and with `slurm.array` set between the lengths of its short and its long trials.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import stepwell
from stepwell.spec.slurm import parse_slurm_time

TESTS = Path(__file__).resolve().parents[1] / "tests"
# The seconds of the baseline, and of each trial in turn.
SEARCHES = {
    "uneven": (30, [40, 20, 60, 20, 30, 40, 80, 20, 30, 20, 40, 100]),
    "outlier": (3, [3, 3, 3, 3, 3, 3, 3, 3, 150, 3, 3, 3]),
}
# It saves how far it has come when it is told to end.
SCRIPT = """\
seconds=($1); [ $SUBID = baseline ] && left=$2 || left=${seconds[$SUBID]}
[ ! -e $CHECKPOINT_DIR/left ] || left=$(cat $CHECKPOINT_DIR/left)
trap 'echo $((left - SECONDS)) > $CHECKPOINT_DIR/left; exit' TERM
sleep $left & wait
echo loss=$3
"""


def search(folder: Path, name: str, array: str | bool) -> dict[str, Any]:
    baseline, trials = SEARCHES[name]
    command = f"bash train.sh '{' '.join(map(str, trials))}' {baseline} {{x}}"
    tune = {"metric": "loss", "space": {"x": {"min": 0.1, "max": 1.0}}, "trials": len(trials)}
    spec = {"name": name, "train": {"command": command, "resources": {"gpu": 1}}, "tune": tune}
    spec["slurm"] = {"partition": "both", "array": array}
    (folder / "train.sh").write_text(SCRIPT)
    (folder / "stepwell.yaml").write_text(json.dumps(spec))
    return dict(stepwell.run(folder, on="slurm", until="tune", store=folder / ".store", quiet=True))


def held(slurm: Any, run: str) -> Counter[str]:
    """GPU-seconds for each step, by Slurm's accounts."""
    seconds = Counter[str]()
    for row in slurm("sacct", "-XnP", "--format=JobName%99,AllocTRES%99,Elapsed").splitlines():
        name, resources, elapsed = row.split("|")
        counts = dict(each.split("=") for each in resources.split(",") if each)
        if name.startswith(run):
            gpus = int(counts.get("gres/gpu", 0))
            seconds[name.split(".")[1]] += gpus * (parse_slurm_time(elapsed) or 0)
    return seconds


def report(summary: dict[str, Any], seconds: Counter[str]) -> str:
    trained = Counter[str]()
    for trial in (summary["baseline"], *summary["trials"]):
        trained[f"tune-{trial['stage']}" if trial["stage"] else "train"] += trial["seconds"]
    steps = ", ".join(f"{step} {seconds[step]}/{each:.0f}" for step, each in trained.items())
    ratio = seconds.total() / trained.total()
    return f"held {seconds.total()} / trained {trained.total():.0f} = {ratio:.2f} ({steps})"


def main() -> None:
    sys.path.insert(0, str(TESTS))
    from rig.slurm import slurm as cluster

    with cluster() as slurm, TemporaryDirectory(prefix="stepwell-bench-") as scratch:
        os.environ.update(slurm.variables, PYTHONPATH=str(TESTS / "rig/nvml"), FAKE_GPUS="80,80")
        for name in sys.argv[1:] or SEARCHES:
            for array in (False, "15s"):
                summary = search(Path(scratch), name, array)
                figures = report(summary, held(slurm, summary["run"]))
                print(f"{name}, slurm.array {array}: {figures}", flush=True)


if __name__ == "__main__":
    main()
