"""Writing batch scripts. Nothing here sends one."""

import math
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepwell.engines.slurm.requests import Request, outline
from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.globs import split_glob
from stepwell.spec.paths import is_url
from stepwell.spec.slurm import in_minutes, option_of
from stepwell.spec.steps import trains
from stepwell.storage import open_store
from stepwell.storage.records.jobs import job_label

# Exit statuses, by which `job` asks its script to call Slurm.
REQUEUE_EXIT, UNCHANGED_EXIT, FOLLOW_EXIT = 75, 76, 77
START_MARK = "stepwell: the job begins"  # in a log, which holds all of a job's attempts
KEPT_MARK = "stepwell: the later jobs stay as they are: "
CUT_SHORT_MARK = "The stage's array has ended with trials left."
_WARNING_SECONDS = 120  # a harness takes one minute at most, and Slurm may signal one early


def job_name(chain: str, name: str) -> str:
    """By which a job is found in Slurm, also one that was submitted by hand."""
    return f"{chain}.{name}"


@dataclass(frozen=True)
class Scripts:
    spec: Spec
    run: str  # its id
    chain: str  # how the names of its jobs begin
    last_step: str
    logs: Path

    def log_of(self, step: str, element: int | None = None) -> Path:
        return self.logs / f"{job_name(self.chain, job_label(step, element))}.log"

    def chained(self, requests: Sequence[Request]) -> Iterator[tuple[Request, str]]:
        for place, request in enumerate(requests, start=1):
            yield request, self.of(request, requests[place:])

    def of(self, request: Request, later: Sequence[Request] = ()) -> str:
        directives = (_directive(*each) for each in self._options(request) if each[1] is not None)
        return "\n".join(["#!/bin/bash", *directives, "", *self._body(request, later), ""])

    def _options(self, request: Request) -> Iterator[tuple[str, object]]:
        slurm, each = self.spec.slurm, request.each
        minutes = in_minutes(request.time) if request.time else None
        yield "--job-name", job_name(self.chain, request.name)
        log = _plain(str(self.log_of(request.step)), "\\").replace("%", "%%")
        yield "--output", f"{log.removesuffix('.log')}.%a.log" if request.is_array else log
        yield "--open-mode", "append"
        yield "--account", slurm.account
        yield "--partition", request.partition
        yield "--time", minutes and f"{minutes // 60:02}:{minutes % 60:02}:00"
        if request.is_array:
            yield "--array", f"0-{request.groups - 1}"
        yield "--ntasks", request.tasks
        if each.nodes > 1:
            yield from (("--nodes", request.tasks), ("--ntasks-per-node", 1))
        yield "--cpus-per-task", request.cpus
        if each.memory_bytes:
            yield "--mem-per-cpu", f"{math.ceil(each.memory_bytes / each.cores / 2**20)}M"
        if each.gpu:
            yield "--gpus-per-task", ":".join(filter(None, (slurm.gpu_type, str(each.whole_gpus))))
        yield "--kill-on-invalid-dep", "yes"
        yield "--requeue", ""
        if request.trials and not request.only_reads:
            yield "--signal", f"TERM@{min(_WARNING_SECONDS, 20 * (minutes or _WARNING_SECONDS))}"
        if slurm.mail:
            yield "--mail-user", slurm.mail
            is_last = request.through == self.last_step and not request.is_array
            yield "--mail-type", "END,FAIL" if is_last else "FAIL"
        yield from map(option_of, request.directives)

    def _body(self, request: Request, later: Sequence[Request]) -> Iterator[str]:
        slurm, uri = self.spec.slurm, open_store(self.spec.store).uri(f"runs/{self.run}")
        yield f'echo "{START_MARK} on $SLURM_JOB_NODELIST"'
        if slurm.modules:
            yield "type module &>/dev/null || source /etc/profile"
            yield f"module load {words(slurm.modules)} || exit"
        if slurm.venv:
            yield f"export VIRTUAL_ENV={words([slurm.venv])}"
            yield 'export PATH="$VIRTUAL_ENV/bin:$PATH"'
        arguments = words(["stepwell.engines.slurm.job", uri, self.chain, request.step])
        arguments += f" --through={request.through}" * (request.through != request.step)
        element = ' --element="$SLURM_ARRAY_TASK_ID"' * request.is_array
        yield f"job=({self._python(request)} -P -m {arguments} --trials={request.trials}{element})"
        if self._may_hand_over(request):
            yield 'sbatch --test-only "$0" &>/dev/null && job+=(--can-submit)'
        yield ""
        if request.only_reads:  # however it ends, preprocess reads what is left
            yield f'exec srun --cpus-per-task={request.cpus} --export=ALL "${{job[@]}}"'
            return
        yield "trap 'exit 143' TERM  # when Slurm ends the job, wait for the checkpoints"
        yield "# The tasks talk through srun, whose output is led back to its input."
        yield f'srun {" ".join(_step_options(request))} "${{job[@]}}" <> <(:) >&0'
        yield from self._ending(request, later)

    def _ending(self, request: Request, later: Sequence[Request]) -> Iterator[str]:
        plans = trains(request.step) or request.step == "preprocess"
        adapts = plans and not (request.is_array or request.is_idle) and outline(later)
        yield f'next=$("${{job[@]}}" --conclude=$?{f" --queued={adapts}" if adapts else ""})'
        yield "status=$?"
        if plans:
            yield "# It may ask to replace or cancel other jobs, to suit the trials that are left."
            yield f'[ $status != {FOLLOW_EXIT} ] || {{ bash <<<"$next"; status=$?; }}'
        # One job of an array has the id of them all.
        own = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if request.is_array else "$SLURM_JOB_ID"
        yield f'[ $status != {REQUEUE_EXIT} ] || scontrol requeue "{own}"'
        if self.spec.recurring and request.step == "preprocess":
            yield f'[ $status != {UNCHANGED_EXIT} ] || scancel "$SLURM_JOB_ID"  # and all after it'
        yield "exit $status"

    def _may_hand_over(self, request: Request) -> bool:
        may_idle = request.groups > 1 and bool(request.each.gpu) and not request.is_array
        return may_idle and self.spec.slurm.array is not False

    def _python(self, request: Request) -> str:
        slurm = self.spec.slurm
        own = '"$VIRTUAL_ENV/bin/python"' if slurm.venv else None
        if not slurm.container:
            return own or words([sys.executable])
        scratch = slurm.scratch or "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"
        binds = (f"--bind {words([_plain(path, ',:')])}" for path in self._bind_paths())
        command = [
            "apptainer exec",
            *["--nv"] * bool(request.each.gpu),
            *binds,
            f'--bind "{scratch}"',
        ]
        return " \\\n  ".join([*command, words([slurm.container]), own or "python3"])

    def _bind_paths(self) -> list[str]:
        """The folders that a container has to see."""
        spec = self.spec
        sources = [spec.data.source and split_glob(spec.data.source)[0], spec.backbone]
        found = (Path(each) for each in sources if each and Path(each).is_absolute())
        folders = [path.parent if path.is_file() else path for path in found]
        if folders and spec.data.image_folder:
            folders.append((folders[0] / spec.data.image_folder).resolve())
        ours = [] if is_url(spec.store) else [open_store(spec.store).uri()]
        return sorted({*ours, *map(str, folders), *filter(None, [spec.slurm.venv])})


def _step_options(request: Request) -> Iterator[str]:
    """Slurm 22.05 hands no CPUs on from the job, and binds no GPUs that have a type."""
    yield f"--cpus-per-task={request.cpus}"
    if request.each.gpu:
        yield f"--gpu-bind=per_task:{request.each.whole_gpus}"
    yield from ("--export=ALL", "--kill-on-bad-exit", "--input=all")


def _directive(option: str, value: object) -> str:
    """sbatch has rules of its own for quoting."""
    text = str(value)
    if re.search(r"[\s\"'#\\]", text):
        text = '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    return f"#SBATCH {option}" + (text and ("=" if option.startswith("--") else " ") + text)


def words(texts: Sequence[str]) -> str:
    return shlex.join(map(_plain, texts))


def _plain(path: str, forbidden: str = "") -> str:
    if found := re.search(rf"[\x00-\x1f{re.escape(forbidden)}]", path):
        raise InputError(f"A batch script cannot name {path!r}, which has {found[0]!r} in it.")
    return path
