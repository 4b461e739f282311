"""A lack of room is named as such, wherever it strikes."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import stepwell
from rig import warm
from support import COMMAND, command_spec, last_run, need, unavailable

LIMITED = """
import os, resource, sys
from stepwell.cli import main
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # Python would leave a cut file in its cache
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)), resource.RLIM_INFINITY))
main()
"""
LARGE_MODEL = "head -c 2000000 /dev/zero > model.pt"


def run_limited(size, command):
    project = command_spec(f"{command}; echo loss=1", {"train.outputs": ["model.pt"]})
    return warm.run([sys.executable, "-c", LIMITED, str(size), "run", project])


@pytest.mark.parametrize("command", [LARGE_MODEL, f"({LARGE_MODEL}) 2> /dev/null || exit 1"])
def test_a_training_at_the_limit_is_not_blamed_and_runs_again_on_resume(command):
    said = run_limited(100_000, command).stderr
    assert "stop (storage): The baseline ran out of disk space" in said
    assert "Raise `ulimit -f`. Its log is" in said
    assert stepwell.resume("last", quiet=True)["status"] == "succeeded"


def test_a_log_and_a_report_that_do_not_fit_cost_no_model_and_leave_no_stale_page():
    result = run_limited(9_000, "seq 100000; echo > model.pt")
    assert (result.returncode, last_run().trials.baseline().value) == (0, 1)
    assert "The report could not be written: Cannot write to the store" in result.stderr
    assert "could not be written" in Path(last_run().uri, "report.html").read_text()


@pytest.mark.servers
@pytest.mark.parametrize(
    ("settings", "command", "words"),
    [
        ("STEPWELL_STORE=$PWD/small/store", LARGE_MODEL, "Cannot write to the store"),
        ("TMPDIR=$PWD/small", LARGE_MODEL, "Cannot write to its scratch folder"),
        ("STEPWELL_STORE=$PWD/small/store", "yes > $SMALL/rest || true", "failed. Cannot write to"),
    ],
)
def test_a_full_disk_is_named(settings, command, words):
    mounted = f"{need('unshare')} -rm bash -c"
    if subprocess.run(f"{mounted} true", shell=True).returncode:
        unavailable("a mount namespace")
    project = command_spec(f"{command}; echo loss=1", {"train.outputs": ["model.pt"]})
    ours = shlex.join(COMMAND)
    script = f"""
        mkdir small; mount -t tmpfs -o size=1m small small; export SMALL=$PWD/small {settings}
        {ours} run {project}; {ours} status"""
    said = subprocess.getoutput(f"{mounted} {shlex.quote(script)}")
    assert words in " ".join(said.split())
    assert ("its disk is full" in said, "crashed" in said, "killed" in said) == (True, False, False)
