"""Sending a chain of jobs, whole or not at all, and recording its run."""

import os
import pwd
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from stepwell.engines.signals import signals_as_interrupt
from stepwell.engines.slurm import commands
from stepwell.engines.slurm.requests import Request
from stepwell.engines.slurm.scripts import Scripts, job_name
from stepwell.engines.staging import with_kept_backbone
from stepwell.errors import InputError, StepwellError, exit_on_error
from stepwell.spec import Spec
from stepwell.spec.builtins import is_on_hub
from stepwell.spec.paths import is_url
from stepwell.spec.steps import plan_steps
from stepwell.storage import open_store
from stepwell.storage.jobs import save_chain
from stepwell.storage.records.jobs import BatchJob, Chain
from stepwell.storage.runs import create_run, new_id
from stepwell.storage.snapshots import store_code
from stepwell.storage.snapshots.commit import commit_of
from stepwell.workflow.register import require_extras


def logs_folder(spec: Spec) -> Path:
    """Slurm writes a job's output to a file, which a bucket cannot hold."""
    return Path(Path.cwd() / ".stepwell" if is_url(spec.store) else spec.store, "slurm")


def first_scripts(spec: Spec, steps: Sequence[str]) -> Scripts:
    """Of a new run."""
    run = new_id(open_store(spec.store), spec.name, None)
    return Scripts(spec, run, run, steps[-1], logs_folder(spec))


def require_software(spec: Spec) -> None:
    """A job would find out only after its wait in the queue."""
    venv, container = spec.slurm.venv, spec.slurm.container
    if container and not Path(container).exists():
        raise InputError(f"slurm.container: there is no image at {container}.")
    # Its python is a link, which may lead into the image or to what only nodes have.
    if venv and not os.path.lexists(Path(venv, "bin/python")):
        raise InputError(f"slurm.venv: {venv} has no bin/python. Name the environment's folder.")
    if not (venv or container):
        require_extras(spec)


def with_backbone(spec: Spec) -> Spec:
    """Pretrained weights are fetched here, since nodes may have no internet."""
    from_hub = spec.backbone and is_on_hub(spec.backbone)
    return with_kept_backbone(spec, open_store(spec.store)) if from_hub else spec


def new_chain(scripts: Scripts, steps: Sequence[str]) -> Chain:
    """With the code as it is now, whatever is edited while the jobs wait."""
    spec, cluster = scripts.spec, commands.cluster_name()
    # The project may be gone by the time of a resume, which then goes on with the run's snapshot.
    is_here = steps[0] == "preprocess" or Path(spec.train.code or "").exists()
    code = store_code(spec) if is_here else None
    scripts.logs.mkdir(parents=True, exist_ok=True)
    return Chain(
        cluster=cluster,
        user=this_user(),
        login=socket.gethostname(),
        code=code,
        commit=commit_of(spec),
        jobs=[BatchJob(step=step, log=str(scripts.log_of(step))) for step in steps],
    )


def this_user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


@contextmanager
def held(scripts: Scripts, requests: Sequence[Request], chain: Chain) -> Iterator[Chain]:
    """Queue the jobs, which may start once the block has ended. On any error they all leave."""
    ids: dict[str, str] = {}
    try:
        with signals_as_interrupt():
            wait = "--hold"
            for request in requests:
                ids[request.step] = _submit(scripts, request, wait)
                wait = f"--dependency=afterok:{ids[request.step]}"
            fresh = {
                job.step: BatchJob(step=job.step, log=job.log, id=ids[job.step], state="pending")
                for job in chain.jobs
                if job.step in ids
            }
            yield chain.replace(jobs=[fresh.get(job.step, job) for job in chain.jobs])
            commands.release(ids[requests[0].step])
    except BaseException:
        with suppress(StepwellError):
            commands.cancel(ids.values())
            # An sbatch that timed out, or was interrupted, may have been heard.
            names = [job_name(scripts.chain, request.step) for request in requests]
            commands.cancel(job.id for job in commands.queued(chain.user, names))
        raise


def _submit(scripts: Scripts, request: Request, wait: str) -> str:
    script = scripts.of(request)
    try:
        return commands.submit(script, wait)
    except InputError as error:
        raise InputError(
            f"sbatch refused the job for {request.step}, so none is queued:\n{error}"
        ) from None


def _record_run(run: str, until: str, logs: str) -> None:
    """What the script of a dry run does before it calls sbatch."""
    spec = with_backbone(Spec.model_validate_json(sys.stdin.read()))
    if run in open_store(spec.store).children("runs"):
        raise InputError(f"{run} was submitted before. Print a new script with --dry-run.")
    chain = new_chain(Scripts(spec, run, run, until, Path(logs)), plan_steps(spec, until))
    save_chain(create_run(spec, "slurm", until=until, job=run, id=run), chain)


if __name__ == "__main__":
    with exit_on_error():
        _record_run(*sys.argv[1:])
