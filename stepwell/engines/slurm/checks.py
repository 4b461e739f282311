"""The checks of a Slurm cluster. Nothing is queued."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from stepwell.engines.checks import Check, Outcome, checked
from stepwell.engines.slurm import commands
from stepwell.engines.slurm.reading import with_readers
from stepwell.engines.slurm.requests import Request, as_array, plan
from stepwell.engines.slurm.submitting import first_scripts, require_software
from stepwell.errors import InputError, StepwellError
from stepwell.runner.apptainer import require_image
from stepwell.spec import Spec
from stepwell.spec.steps import plan_steps
from stepwell.text import counted


def check_slurm(spec: Spec) -> Iterator[Check]:
    yield checked("software", partial(_software, spec))
    yield (answer := checked("slurm", _slurm))
    if answer["result"] == "ok":
        requests = plan(spec, plan_steps(spec))
        sent = requests
        with suppress(StepwellError):  # the data and the store have checks of their own
            sent = with_readers(spec, requests)
        for request in sent:
            yield checked(request.name, partial(_job, spec, request))
        largest = max(requests, key=lambda request: request.groups)
        if largest.groups > 1 and isinstance(spec.slurm.array, str):
            yield checked("array", partial(_later_array, spec, largest))


def _software(spec: Spec) -> Outcome:
    require_software(spec)
    require_image(spec)
    named = " in ".join(filter(None, (spec.slurm.venv, spec.slurm.container)))
    own = f" The command runs in {spec.train.image}." if spec.train.image else ""
    return "ok", f"Jobs run in {named or 'this environment, which nodes have to see'}.{own}"


def _slurm() -> Outcome:
    return "ok", f"The cluster {commands.cluster_name()} answers."


def _job(spec: Spec, request: Request) -> Outcome:
    commands.test_only(first_scripts(spec, [request.step]).of(request))
    gpus = f" and {counted(request.each.whole_gpus, 'GPU')}" if request.each.gpu else ""
    tasks, cpus = counted(request.tasks, "task"), counted(request.cpus, "CPU")
    array = f"an array of {request.groups} jobs, each with " * request.is_array
    return "ok", f"sbatch would take {array}{tasks} of {cpus}{gpus}."


def _later_array(spec: Spec, packed: Request) -> Outcome:
    """A job submits it once the baseline has proved long."""
    condition = f"If the baseline takes {spec.slurm.array} or more"
    try:
        _, answer = _job(spec, as_array(spec, packed)[0])
    except InputError as error:
        return "warning", f"{condition}, trials stay packed, since an array is refused: {error}"
    return "ok", f"{condition}, {answer}"
