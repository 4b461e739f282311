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
from stepwell.engines.slurm.requests import Request, plan
from stepwell.engines.slurm.scripts import Scripts, job_name
from stepwell.engines.staging import with_kept_backbone
from stepwell.errors import InputError, StepwellError, exit_on_error
from stepwell.runner.apptainer import fetch_image
from stepwell.spec import Spec
from stepwell.spec.builtins import is_on_hub
from stepwell.spec.paths import is_url
from stepwell.spec.steps import plan_steps
from stepwell.storage import open_store
from stepwell.storage.jobs import save_chain
from stepwell.storage.records.jobs import BatchJob, Chain
from stepwell.storage.run import Run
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


def scripts_of(run: Run, chain: Chain) -> Scripts:
    """Of a run that is under way."""
    logs = Path(chain.jobs[-1].log).parent
    return Scripts(run.spec, run.id, run.record.job or "", run.record.steps[-1], logs)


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


def new_chain(scripts: Scripts, requests: Sequence[Request]) -> Chain:
    """With the code as it is now, whatever is edited while the jobs wait."""
    steps = list(dict.fromkeys(request.step for request in requests))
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
    ids: list[str] = []
    jobs = [job for job in chain.jobs if all(job.step != request.step for request in requests)]
    try:
        with signals_as_interrupt():
            after: list[str] = []
            for request, script in scripts.chained(requests):
                ids.append(id := _submit(request, script, after))
                jobs += _pending(scripts, request, id)
                # Spare jobs of an array are cancelled, so its gate cannot wait for their success.
                after = [*after, f"afterany:{id}"] if request.is_array else [f"afterok:{id}"]
            yield chain.replace(jobs=jobs)
            commands.release(ids[0])
    except BaseException:
        with suppress(StepwellError):
            commands.cancel(reversed(ids))
            # An sbatch that timed out, or was interrupted, may have been heard.
            names = [job_name(scripts.chain, request.name) for request in requests]
            commands.cancel(job.id for job in commands.queued(chain.user, names))
        raise


def _submit(request: Request, script: str, after: list[str]) -> str:
    try:
        return commands.submit(script, f"--dependency={','.join(after)}" if after else "--hold")
    except InputError as error:
        what = f"array of {request.groups} jobs" if request.is_array else "job"
        cure = "\nTo pack its trials into one job: --set slurm.array=false" * request.is_array
        if request.only_reads:
            cure = "\nTo read the files in one job: --set data.readers=1"
        raise InputError(
            f"sbatch refused the {what} for {request.step}, so none is queued:\n{error}{cure}"
        ) from None


def _pending(scripts: Scripts, request: Request, id: str) -> Iterator[BatchJob]:
    for element in range(request.groups) if request.is_array else [None]:
        yield BatchJob(
            step=request.step,
            element=element,
            log=str(scripts.log_of(request.step, element)),
            id=id if element is None else f"{id}_{element}",
            state="pending",
        )


def _record_run(run: str, until: str, logs: str) -> None:
    """What the script of a dry run does before it calls sbatch."""
    spec = with_backbone(Spec.model_validate_json(sys.stdin.read()))
    digest = fetch_image(spec)
    if run in open_store(spec.store).children("runs"):
        raise InputError(f"{run} was submitted before. Print a new script with --dry-run.")
    requests = plan(spec, plan_steps(spec, until))
    chain = new_chain(Scripts(spec, run, run, until, Path(logs)), requests)
    created = create_run(spec, "slurm", until=until, job=run, id=run, image_digest=digest)
    save_chain(created, chain.replace(by_hand=True))


if __name__ == "__main__":
    with exit_on_error():
        _record_run(*sys.argv[1:])
