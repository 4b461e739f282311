"""Helpers for the tests that run on a real Slurm."""

import os
from pathlib import Path

import stepwell
from rig.servers import until
from support import command_spec, write

SPACE = {"tune.space": {"x": {"min": 0.1, "max": 1.0}}}
ONE_STAGE = SPACE | {"tune.ramp": [], "tune.algorithm": "random"}

# It takes one step in each attempt, and then waits for Slurm's signal.
COUNTING = """
    import os, pathlib, signal, sys, time
    saved = pathlib.Path(os.environ["CHECKPOINT_DIR"], "step")
    step, last = int(saved.read_text()) + 1 if saved.exists() else 1, int(sys.argv[2])
    signal.signal(signal.SIGTERM, lambda *_: (saved.write_text(str(step)), sys.exit()))
    print(f"step={step} loss={step + float(sys.argv[1])}", flush=True)
    if step < last and os.environ["SUBID"] in sys.argv[3:]:
        pathlib.Path(os.environ["WAITING"], f"{os.environ['SUBID']}-{step}").touch()
        time.sleep(900)
"""


class Waiting:
    """For COUNTING's trials to reach their steps."""

    def __init__(self):
        self.folder = Path("waiting").resolve()
        self.folder.mkdir()
        self.settings = {"train.env": {"WAITING": str(self.folder)}, "train.restarts": 0}

    def __call__(self, *names):
        paths = [self.folder / name for name in names]
        until(lambda: all(map(Path.exists, paths)), what=f"{names} waiting")


def run_on_slurm(command, settings=(), until=None, wait=True, **files):
    project = command_spec(command, settings, **files)
    return stepwell.run(project, on="slurm", until=until, wait=wait, quiet=True)


def ended(run="last"):
    def summary():
        found = stepwell.status(run)
        is_over = all(job["state"] not in ("pending", "running") for job in found["jobs"])
        return is_over and found["status"] != "running" and found

    return until(summary, what="the run's end", pause=0.5)


def begin_locally(command, settings, until="train", **files):
    """Which costs less than two jobs."""
    return stepwell.run(command_spec(command, settings, **files), until=until, quiet=True)


def before_sbatch(slurm, monkeypatch, line):
    """As a site's own filter, which may refuse or change the `$script`."""
    sbatch = f"""\
        #!/bin/bash
        script=$(cat)
        {line}
        {slurm.folder}/bin/sbatch "$@" <<<"$script"
    """
    write({"site/sbatch": sbatch})
    Path("site/sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("site").resolve()), prepend=os.pathsep)
