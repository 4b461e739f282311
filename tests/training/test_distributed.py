"""Real processes over gloo train what one process trains."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import stepwell
from loop_support import NETWORK, Project, assert_same_weights, stored_baseline
from stepwell.data.shards import Shards
from stepwell.engines.kubeflow.katib import pods
from stepwell.engines.kubeflow.katib.lease import Lease, write_lease
from stepwell.runner import diagnosis
from stepwell.storage.trial import Failure
from support import COMMAND, command_spec, houses, need, pictures, save, unavailable

TOLERANCE = 1e-4  # of each weight, and relative for the curve: docs/networks.md states it
# As `ip link set lo up && exec "$@"`, where there is no `ip`.
WITH_LOOPBACK = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execvp(sys.argv[1], sys.argv[1:])
"""
TWO_PODS = """
for node in 0 1; do
    mkdir -p tmp-$node
    export PET_NODE_RANK=$node TMPDIR=$PWD/tmp-$node
    ("$0" -m stepwell.engines.kubeflow.katib.trial; echo $? > status-$node) &
done
wait
"""
SPARE_LAYER = """
def build(params, data):
    network = Network(nn.LazyLinear(8), nn.Tanh(), nn.Linear(8, data.outputs))
    network[0].spare, network.noise = nn.Linear(2, 2), 0
    return network
"""


def assert_close(several, one):
    assert set(several.statuses) == {0}
    assert_same_weights(several, one, TOLERANCE)
    assert several.curve == [[at, pytest.approx(each, rel=TOLERANCE)] for at, each in one.curve]
    assert several.outcome.metrics == pytest.approx(one.outcome.metrics, rel=TOLERANCE)


def in_forward(code):
    return NETWORK.replace("self.calls += 1\n", f"self.calls += 1\n        {code}\n")


def test_two_processes_match_one_and_score_each_row_once():
    """With batch norm, and with odd numbers of rows in the batches and the validation split."""
    note = "self.training or np.save(f'seen-{os.environ.get(\"RANK\")}-{self.calls}', x.numpy())"
    project = Project(in_forward(note), dropout=0, noise=0, batch_size=53)
    assert_close(project.train("two", processes=2), project.train("one"))
    validation = Shards(project.run.store, project.run.manifest.splits["validation"])
    parts = [np.load(f"seen-{rank}-5.npy") for rank in (0, 1)]
    assert [len(part) for part in parts] == [22, 23]
    np.testing.assert_array_equal(np.concatenate(parts), validation.inputs(np.arange(45)))


@pytest.mark.parametrize("model", ["tabular", "cnn"])
def test_the_built_in_networks_match_too(model):
    source = pictures("pets", each=15) if model == "cnn" else None
    deterministic = {"dropout": 0} | ({"shift": 0, "jitter": 0} if source else {})
    project = Project(None, source, epochs=2, width=4, batch_size=15, lr=0.002, **deterministic)
    assert_close(project.train("two", processes=2), project.train("one"))


def test_more_processes_than_rows_and_layers_that_are_lazy_or_unused():
    table, split = save(houses(40)), {"data.split.validation": 0.05, "data.split.seed": 3}
    project = Project(NETWORK + SPARE_LAYER, table, epochs=2, settings=split, batch_size=3)
    rows = {name: each.rows for name, each in project.run.manifest.splits.items()}
    assert rows["validation"] < 3
    assert rows["train"] % 3
    assert_close(project.train("three", processes=3), project.train("one"))


def test_a_sigterm_to_one_process_stops_all_and_changes_nothing():
    project = Project()
    whole = project.train("whole", processes=2)
    for stop in (8, 4):  # within an epoch, and then within its validation
        stopped = project.train(processes=2, SIGTERM_AT=stop, SIGTERM_RANK=1)
        assert (stopped.statuses, stopped.outcome) == ([143, 143], None)
    assert_same_weights(project.train(processes=2), whole)
    assert len(list(stopped.checkpoints.iterdir())) == 2


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        ("raise KeyError('mine')", Failure("crashed", "KeyError: 'mine'")),
        ("x = x * torch.nan", Failure("diverged", "the training loss reached nan in epoch 1")),
        ("os.kill(os.getpid(), signal.SIGKILL)", None),
    ],
)
def test_the_reply_is_the_real_cause_and_never_the_broken_connection(fault, outcome):
    project = Project(in_forward(f"if os.environ['RANK'] == '1' and self.calls == 3: {fault}"))
    attempt = project.train(processes=2)
    assert (attempt.outcome, attempt.statuses[0]) == (outcome, 1)


def test_a_stop_that_torchrun_calls_a_failure_is_still_a_sigterm():
    report = b"Root Cause (first observed failure):\n[0]:\n  exitcode  : %d (pid: 16678) \n"
    assert [diagnosis.signal_of(1, report % code) for code in (143, 1)] == [signal.SIGTERM, None]


def test_only_the_main_rank_logs_images():
    hook = "stepwell_pictures = lambda network, inputs, *_: {'seen': network(inputs)}"
    attempt = Project(NETWORK + hook, epochs=1).train(processes=2)
    assert (attempt.statuses, len(list(Path(attempt.logs, "logs/tb").iterdir()))) == ([0, 0], 1)


def on_loopback(*command, **options):
    """torchrun listens on every interface, so it gets a network that has only loopback."""
    unshare = [need("unshare"), "-rn", sys.executable, "-c", WITH_LOOPBACK]
    if subprocess.run([*unshare, "true"]).returncode:
        unavailable("this user may not make a network namespace")
    subprocess.run([*unshare, *command], check=True, timeout=600, **options)


def run_on_loopback(*arguments):
    on_loopback(*COMMAND, "run", *arguments)


@pytest.mark.servers
@pytest.mark.parametrize("launcher", ["", "torchrun --standalone --no-python "])
def test_a_command_runs_once_for_each_process_with_or_without_its_own_torchrun(launcher):
    ranks = """
        import os, sys, stepwell
        with open(os.environ["RESULT_DIR"] + "/model/" + os.environ["RANK"], "x") as file:
            file.write(sys.argv[1])
        stepwell.log(1, loss=int(os.environ["WORLD_SIZE"]) + int(os.environ["RANK"]))
    """
    settings = {"train.resources.processes": 2, "train.params.text": "it's $(a) b"}
    run_on_loopback(command_spec(f"{launcher}python ranks.py {{text}}", settings, ranks=ranks))
    summary = stepwell.status()
    files = {path.name: path.read_text() for path in Path(summary["model"]["uri"]).iterdir()}
    assert (summary["best"]["value"], files) == (2, dict.fromkeys("01", "it's $(a) b"))


@pytest.mark.servers
def test_the_runner_runs_two_processes_under_torchrun():
    project = Project(dropout=0, noise=0)
    run_on_loopback(*project.flags, "--set=train.resources.processes=2")
    _, weights = stored_baseline()
    torch.testing.assert_close(weights, project.train().weights, rtol=0, atol=TOLERANCE)


@pytest.mark.servers
@pytest.mark.filterwarnings("ignore:train.resources.nodes needs a cluster")
def test_two_pods_meet_through_torchrun_and_go_on_after_one_was_told_to_end():
    project = Project(dropout=0, noise=0, settings={"train.resources.nodes": 2})
    write_lease(project.run, Lease(whole=["baseline"], seconds=3600))
    variables = {
        pods.RUN_VARIABLE: project.run.uri,
        pods.RESUME_VARIABLE: "0",
        pods.TRIAL_VARIABLE: "baseline",
        "PET_MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def train(**more):
        on_loopback("bash", "-c", TWO_PODS, sys.executable, env=os.environ | variables | more)
        statuses = [int(Path(f"status-{node}").read_text()) for node in (0, 1)]
        return statuses, project.run.trials.baseline()

    statuses, trial = train(SIGTERM_AT="8", SIGTERM_RANK="1")
    assert (statuses, trial.state) == ([pods.INTERRUPTED_EXIT] * 2, "interrupted")
    statuses, trial = train()
    assert (statuses, trial.state, trial.attempt.checkpoint) == ([0, 0], "succeeded", 1)
    weights = load_file(project.run.store.path(trial.model_key) / "weights.safetensors")
    torch.testing.assert_close(weights, project.train().weights, rtol=0, atol=TOLERANCE)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
def test_two_processes_on_gpus_come_close_to_one():
    project = Project(dropout=0, noise=0, epochs=6)
    two, one = project.train("two", 2, device="cuda"), project.train("one", device="cuda")
    assert two.outcome.value == pytest.approx(one.outcome.value, rel=0.05)
