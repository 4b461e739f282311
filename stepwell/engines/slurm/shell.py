"""Shell scripts that submit a chain of jobs: for a user to run, or for a job on its node."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence

from stepwell.engines.slurm import commands
from stepwell.engines.slurm.requests import Request, array_name
from stepwell.engines.slurm.scripts import KEPT_MARK, Scripts, job_name, words

_FUNCTIONS = """\
jobs=()

give_up() {{
  echo {mark}"${{1//$'\\n'/ }}" >&2
  [ -z "${{jobs[*]}}" ] || scancel "${{jobs[@]}}"
  exit {status}
}}

submit() {{
  said=$(env "$@" sbatch --parsable ${{after:+--dependency=$after}} 2>&1)
  id=$(sed -nE 's/^([0-9]+)(;.*)?$/\\1/p' <<<"$said")
  [ "$id" ] || give_up "$said"
  jobs=("$id" "${{jobs[@]}}")
  echo "Submitted batch job $id"
}}
"""
_FIRST = """\
#!/bin/bash
# Submits the jobs of the run {run}, each to wait for the one before: bash THIS_FILE
{functions}
# This comes first: it records the run, and stores its code and any pretrained weights.
{record} <<'SPEC' || exit
{spec}
SPEC
"""
_REPLACING = """\
{functions}
after=afterok:$SLURM_JOB_ID
unset {variables}
old=$(squeue --noheader --all --user=$UID --states=PENDING --format=%F --name={names} 2>&1) ||
  give_up "$old"
"""
# Slurm would say by mail that the run's last job has been cancelled.
_WITHOUT_MAIL = "for id in $old; do scontrol update job=$id MailType=NONE; done"


def first_script(scripts: Scripts, requests: Sequence[Request]) -> str:
    module = [sys.executable, "-P", "-m", "stepwell.engines.slurm.submitting"]
    head = _FIRST.format(
        run=scripts.run,
        functions=_FUNCTIONS.format(mark="", status=1),
        record=words([*module, scripts.run, scripts.last_step, str(scripts.logs)]),
        spec=json.dumps(scripts.spec.as_given(), indent=2),
    )
    return "\n".join([head, *_submissions(scripts, requests)])


def replacing_script(scripts: Scripts, requests: Sequence[Request], if_refused: int) -> str:
    """The jobs that wait for this one leave the queue only once the new ones are in it."""
    steps = dict.fromkeys(request.step for request in requests)
    names = (job_name(scripts.chain, name) for step in steps for name in (step, array_name(step)))
    head = _REPLACING.format(
        functions=_FUNCTIONS.format(mark=shlex.quote(KEPT_MARK), status=if_refused),
        variables=shlex.join(filter(str.isidentifier, commands.foreign_variables())),
        names=words([",".join(names)]),
    )
    quietly = [_WITHOUT_MAIL] if scripts.spec.slurm.mail else []
    cancel = '[ -z "$old" ] || said=$(scancel $old 2>&1) || give_up "$said"'
    return "\n".join([head, *_submissions(scripts, requests), *quietly, cancel])


def _submissions(scripts: Scripts, requests: Sequence[Request]) -> Iterator[str]:
    for request, script in scripts.chained(requests):
        without = "".join(f" -u {name}" for name in commands.overruled_variables(script))
        after = "${after:+$after,}afterany:$id" if request.is_array else "afterok:$id"
        yield f"submit{without} <<'SCRIPT'\n{script}SCRIPT\nafter={after}\n"
