"""Helpers for the tests that run on a real Slurm."""

import stepwell
from rig.servers import until
from support import command_spec

SPACE = {"tune.space": {"x": {"min": 0.1, "max": 1.0}}}


def run_on_slurm(command, settings=(), until=None, wait=True, **files):
    project = command_spec(command, settings, **files)
    return stepwell.run(project, on="slurm", until=until, wait=wait, quiet=True)


def ended(run="last"):
    def summary():
        found = stepwell.status(run)
        is_over = all(job["state"] not in ("pending", "running") for job in found["jobs"])
        return is_over and found["status"] != "running" and found

    return until(summary, what="the run's end", pause=0.5)
