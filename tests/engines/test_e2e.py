"""`make e2e` itself, with the stand-ins as the caller's cluster."""

import json
import os
import subprocess
from pathlib import Path

from rig.tasks import running_each
from stepwell.spec import parse_overrides
from support import ROOT


def test_it_runs_on_the_cluster_that_a_spec_names_and_skips_without_one(cluster, kfp_server):
    def make(*variables):
        chosen = {"PYTEST_ADDOPTS": f"-k grid --basetemp={Path.cwd() / 'tmp'}"}
        command = ["make", f"--directory={ROOT}", "e2e", *variables]
        return subprocess.check_output(command, env=os.environ | chosen, text=True)

    spec = {}
    for override in parse_overrides(cluster.settings):
        override.apply(spec)
    (file := Path("cluster.yaml").resolve()).write_text(json.dumps(spec))
    assert "no cluster is named" in make()
    with running_each(kfp_server):
        assert "1 passed" in make(f"E2E_SPEC={file}")
    assert [run["state"] for run in kfp_server.runs] == ["SUCCEEDED"]
