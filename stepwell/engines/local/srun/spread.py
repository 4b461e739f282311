"""A local run inside an allocation of several nodes, with a task on each for its trials."""

import os
import subprocess
import sys

from stepwell.engines.local.allocation import Spread, variables_for_srun
from stepwell.engines.local.srun.channel import Channel
from stepwell.engines.local.srun.executor import Signalled, TaskExecutor
from stepwell.storage.run import Run

_NODE = "stepwell.engines.local.srun.node"


class SpreadExecutor(TaskExecutor):
    def __init__(self, run: Run, spread: Spread) -> None:
        nodes, gpus = spread
        where = [f"--jobid={os.environ['SLURM_JOB_ID']}", f"--nodes={nodes}", f"--ntasks={nodes}"]
        where += ["--ntasks-per-node=1", "--whole", *([f"--gpus={gpus}"] if gpus else [])]
        how = ["--export=ALL", "--input=all", "--kill-on-bad-exit", "--quiet"]
        task = [sys.executable, "-P", "-m", _NODE, run.uri]
        self._srun = subprocess.Popen(
            ["srun", *where, *how, *task],
            env=variables_for_srun(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches this process alone, which ends the rest
        )
        assert self._srun.stdout is not None
        assert self._srun.stdin is not None
        channel = Channel(self._srun.stdout, self._srun.stdin, task=None, wants_reports=True)
        super().__init__(run, channel, nodes, min(run.spec.train.resources.nodes, nodes))

    def close(self) -> None:
        """Trials that still run are interrupted."""
        with self._srun:
            self.dismiss()
            self.wait_until_left()

    def _receive(self, timeout: float) -> None:
        try:
            super()._receive(timeout)
        except Signalled:  # the allocation ends, and this process is about to hear of it too
            raise KeyboardInterrupt from None
