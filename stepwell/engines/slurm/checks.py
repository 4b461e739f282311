"""The checks of a Slurm cluster. Nothing is queued."""

from collections.abc import Iterator
from functools import partial

from stepwell.engines.checks import Check, Outcome, checked
from stepwell.engines.slurm import commands
from stepwell.engines.slurm.requests import Request, plan
from stepwell.engines.slurm.submitting import first_scripts, require_software
from stepwell.spec import Spec
from stepwell.spec.steps import plan_steps
from stepwell.text import counted


def check_slurm(spec: Spec) -> Iterator[Check]:
    yield checked("software", partial(_software, spec))
    yield (answer := checked("slurm", _slurm))
    if answer["result"] == "ok":
        for request in plan(spec, plan_steps(spec)):
            yield checked(request.step, partial(_job, spec, request))


def _software(spec: Spec) -> Outcome:
    require_software(spec)
    named = " in ".join(filter(None, (spec.slurm.venv, spec.slurm.container)))
    return "ok", f"Jobs run in {named or 'this environment, which nodes have to see'}."


def _slurm() -> Outcome:
    return "ok", f"The cluster {commands.cluster_name()} answers."


def _job(spec: Spec, request: Request) -> Outcome:
    commands.test_only(first_scripts(spec, [request.step]).of(request))
    gpus = f" and {counted(request.each.whole_gpus, 'GPU')}" if request.each.gpu else ""
    tasks, cpus = counted(request.tasks, "task"), counted(request.cpus, "CPU")
    return "ok", f"sbatch would take {tasks} of {cpus}{gpus}."
