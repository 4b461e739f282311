"""A pod's first process."""

import subprocess
import sys

import pytest

from stepwell.engines.kubeflow.katib.pods import INTERRUPTED_EXIT

POD = """
import os, signal, sys, time
from stepwell.engines.kubeflow.katib.watchdog import run_under_lease
os.register_at_fork(**{sys.argv[1]: lambda: os.kill(os.getpid(), signal.SIGTERM)})
sys.exit(run_under_lease(lambda: time.sleep(20) or 0, "store", "lease.json", True))
"""


@pytest.mark.parametrize("moment", ["before", "after_in_parent", "after_in_child"])
def test_a_sigterm_during_the_fork_ends_the_training(moment):
    pod = subprocess.run([sys.executable, "-c", POD, moment], check=False)
    assert pod.returncode == INTERRUPTED_EXIT
