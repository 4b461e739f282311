"""Writing batch scripts. Nothing here sends one."""

import json
import math
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepwell.engines.slurm.requests import Request
from stepwell.errors import InputError
from stepwell.spec import Spec
from stepwell.spec.globs import split_glob
from stepwell.spec.paths import is_url
from stepwell.spec.slurm import in_minutes, option_of
from stepwell.storage import open_store

REQUEUE_EXIT, UNCHANGED_EXIT = 75, 76  # exit statuses, by which `job` asks its script to call Slurm
START_MARK = "stepwell: the job begins"  # in a log, which holds all of a job's attempts
_WARNING_SECONDS = 120  # a harness takes one minute at most, and Slurm may signal one early

_SUBMIT_SCRIPT = """\
#!/bin/bash
# Submits the run {run}, one job for each step: bash THIS_FILE
set -eE
jobs=()
trap '[ -z "${{jobs[*]}}" ] || scancel "${{jobs[@]}}"' ERR

# Each job waits until the one before it has succeeded.
submit() {{
  last=$(sbatch --parsable ${{last:+--dependency=afterok:$last}})
  last=${{last%%;*}}
  jobs+=("$last")
  echo "Submitted batch job $last"
}}

# This comes first: it records the run, and stores its code and any pretrained weights.
{record} <<'SPEC'
{spec}
SPEC
"""


def job_name(chain: str, step: str) -> str:
    """By which a job is found in Slurm, also one that was submitted by hand."""
    return f"{chain}.{step}"


@dataclass(frozen=True)
class Scripts:
    spec: Spec
    run: str  # its id
    chain: str  # how the names of its jobs begin
    last_step: str
    logs: Path

    def log_of(self, step: str) -> Path:
        return self.logs / f"{job_name(self.chain, step)}.log"

    def submit_script(self, requests: Sequence[Request]) -> str:
        """One script that submits them all."""
        module = [sys.executable, "-P", "-m", "stepwell.engines.slurm.submitting"]
        record = _words([*module, self.run, self.last_step, str(self.logs)])
        spec = json.dumps(self.spec.as_given(), indent=2)
        jobs = (f"submit <<'SCRIPT'\n{self.of(request)}SCRIPT\n" for request in requests)
        return "\n".join([_SUBMIT_SCRIPT.format(run=self.run, record=record, spec=spec), *jobs])

    def of(self, request: Request) -> str:
        directives = (_directive(*each) for each in self._options(request) if each[1] is not None)
        return "\n".join(["#!/bin/bash", *directives, "", *self._body(request), ""])

    def _options(self, request: Request) -> Iterator[tuple[str, object]]:
        slurm, each = self.spec.slurm, request.each
        minutes = in_minutes(request.time) if request.time else None
        yield "--job-name", job_name(self.chain, request.step)
        yield "--output", _plain(str(self.log_of(request.step)), "\\").replace("%", "%%")
        yield "--open-mode", "append"
        yield "--account", slurm.account
        yield "--partition", request.partition
        yield "--time", minutes and f"{minutes // 60:02}:{minutes % 60:02}:00"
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
        if request.trials:
            yield "--signal", f"TERM@{min(_WARNING_SECONDS, 20 * (minutes or _WARNING_SECONDS))}"
        if slurm.mail:
            yield "--mail-user", slurm.mail
            yield "--mail-type", "END,FAIL" if request.step == self.last_step else "FAIL"
        yield from map(option_of, request.directives)

    def _body(self, request: Request) -> Iterator[str]:
        slurm, uri = self.spec.slurm, open_store(self.spec.store).uri(f"runs/{self.run}")
        yield f'echo "{START_MARK} on $SLURM_JOB_NODELIST"'
        if slurm.modules:
            yield "type module &>/dev/null || source /etc/profile"
            yield f"module load {_words(slurm.modules)} || exit"
        if slurm.venv:
            yield f"export VIRTUAL_ENV={_words([slurm.venv])}"
            yield 'export PATH="$VIRTUAL_ENV/bin:$PATH"'
        arguments = _words(["stepwell.engines.slurm.job", uri, self.chain, request.step])
        yield f"job=({self._python(request)} -P -m {arguments})"
        yield ""
        yield "trap 'exit 143' TERM  # when Slurm ends the job, wait for the checkpoints"
        yield f'srun {" ".join(_step_options(request))} "${{job[@]}}"'
        yield '"${job[@]}" --conclude=$?'
        yield "status=$?"
        yield f'[ $status != {REQUEUE_EXIT} ] || scontrol requeue "$SLURM_JOB_ID"'
        if self.spec.recurring and request.step == "preprocess":
            yield f'[ $status != {UNCHANGED_EXIT} ] || scancel "$SLURM_JOB_ID"  # and all after it'
        yield "exit $status"

    def _python(self, request: Request) -> str:
        slurm = self.spec.slurm
        own = '"$VIRTUAL_ENV/bin/python"' if slurm.venv else None
        if not slurm.container:
            return own or _words([sys.executable])
        scratch = slurm.scratch or "${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"
        binds = (f"--bind {_words([_plain(path, ',:')])}" for path in self._bind_paths())
        words = [
            "apptainer exec",
            *["--nv"] * bool(request.each.gpu),
            *binds,
            f'--bind "{scratch}"',
        ]
        return " \\\n  ".join([*words, _words([slurm.container]), own or "python3"])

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
    yield from ("--export=ALL", "--kill-on-bad-exit")


def _directive(option: str, value: object) -> str:
    """sbatch has rules of its own for quoting."""
    text = str(value)
    if re.search(r"[\s\"'#\\]", text):
        text = '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
    return f"#SBATCH {option}" + (text and ("=" if option.startswith("--") else " ") + text)


def _words(words: Sequence[str]) -> str:
    return shlex.join(map(_plain, words))


def _plain(path: str, forbidden: str = "") -> str:
    if found := re.search(rf"[\x00-\x1f{re.escape(forbidden)}]", path):
        raise InputError(f"A batch script cannot name {path!r}, which has {found[0]!r} in it.")
    return path
