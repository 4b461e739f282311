"""A trial on its second and further nodes. Only the harness, on the first, records anything."""

import signal
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from stepwell.runner.harness import prepare
from stepwell.runner.masked_output import MaskedOutput
from stepwell.runner.masking import Masker
from stepwell.runner.request import TrialRequest
from stepwell.runner.supervisor import Supervisor
from stepwell.runner.workspace import Workspace
from stepwell.storage.retry import waiting_out_outages
from stepwell.storage.runs import open_run


@waiting_out_outages()
def run_worker_node(
    request: TrialRequest, scratch: Path, on_output: Callable[[bytes], object]
) -> int:
    """Returns the program's exit status, as a shell would give it."""
    supervisor, run = Supervisor(), open_run(request.run)
    space = Workspace(run, run.trials.named(request.trial), request, scratch)
    program, _ = prepare(space, print)
    with closing(MaskedOutput(space, Masker.of(run.spec), on_output)) as output:
        stop, code = supervisor.run(program.main, output.write)
    code = -signal.SIGTERM if stop else code
    return code if code >= 0 else 128 - code
