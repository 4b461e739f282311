"""The built-in loop without the runner: in this process, or in several as under torchrun."""

import json
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

import stepwell
from stepwell.errors import InputError
from stepwell.script import REPORTS_VARIABLE
from stepwell.storage import open_store
from stepwell.storage.runs import find_run, open_run
from stepwell.training import trainer
from stepwell.training.loop import Training
from stepwell.training.networks.backbones import prepare_backbone
from stepwell.training.request import TrainingRequest
from support import as_flags, houses, save, unavailable

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")),
]
# $SIGTERM_AT counts the calls of `forward`, those of validation too, in the process $SIGTERM_RANK.
NETWORK = """
import os, random, signal
import numpy as np
import torch
from torch import nn

class Network(nn.Sequential):
    calls = 0

    def forward(self, x):
        self.calls += 1
        chosen = os.environ.get("RANK", "0") == os.environ.get("SIGTERM_RANK", "0")
        if chosen and self.calls == int(os.environ.get("SIGTERM_AT", 0)):
            signal.raise_signal(signal.SIGTERM)
        return super().forward(x + self.noise * (random.random() - np.random.random()))

def build(params, data):
    network = Network(
        nn.Linear(data.inputs, 12, bias=False), nn.BatchNorm1d(12), nn.Tanh(),
        nn.Dropout(params.get("dropout", 0.2)), nn.Linear(12, data.outputs),
    )
    network.noise = params.get("noise", 0.01)
    return network
"""


class Project:
    """A run whose data is prepared. It has 5 batches of training rows, and 45 to validate."""

    def __init__(self, code=NETWORK, source=None, epochs=3, settings=None, **params):
        own = {"train.model": "model.py:build"} if code else {}
        Path("model.py").write_text(code or "")
        given = {"train.epochs": epochs, "train.params": {"batch_size": 45, "lr": 0.02} | params}
        source = source or save(houses())
        given |= own | ({} if source.is_dir() else {"data.target": "price"}) | (settings or {})
        self.flags = [source, *as_flags(given), "--until=train", "--store=whole-runs"]
        summary = stepwell.run(source, set=given, until="preprocess", quiet=True)
        self.run = open_run(str(Path(".stepwell/runs", summary["run"]).resolve()))
        self.run.trials.add_baseline({})

    def train(self, name="trial", processes=1, start=None, device="cpu", **variables):
        """An attempt. Those of one `name` share their folders, as a restarted trial's do."""
        attempt = Attempt(Path(name).resolve(), self.run, start, device)
        with mock.patch.dict(
            os.environ, attempt.variables | {k: str(v) for k, v in variables.items()}
        ):
            attempt.statuses = [_in_this_process()] if processes == 1 else _in_processes(processes)
        return attempt


class Attempt:
    def __init__(self, folder, run, start, device):
        self.checkpoints, self.logs = folder / "checkpoints", folder / "logs"
        self.model, self._reports = folder / "result/model", folder / "reports"
        self._request = TrainingRequest(
            run.uri, "baseline", device, None, start and str(start), str(folder / "reply")
        )
        for stale in (self._reports, folder / "reply"):
            stale.unlink(missing_ok=True)
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        self._reports.touch()
        self.variables = self._request.as_variables() | {
            "RESULT_DIR": str(self.model.parent),
            "CHECKPOINT_DIR": str(self.checkpoints),
            "LOG_DIR": str(self.logs),
            REPORTS_VARIABLE: str(self._reports),
        }

    @property
    def outcome(self):
        return self._request.outcome()

    @property
    def curve(self):
        return [json.loads(line) for line in self._reports.read_text().splitlines()]

    @property
    def weights(self):
        return load_file(self.model / "weights.safetensors")


def stored_baseline():
    """The trial and the weights that `stepwell run` left, given a project's `flags`."""
    run = find_run(open_store("whole-runs"), "last")
    trial = run.trials.baseline()
    return trial, load_file(run.store.path(trial.model_key) / "weights.safetensors")


def assert_same_weights(one, other, tolerance=0):
    torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=tolerance)


def resumed_and_uninterrupted(project):
    """Two trainings, of which the first was stopped in its second epoch. Any network will do."""
    uninterrupted, checkpoint_if_due = project.train("whole"), Training._checkpoint_if_due

    def stop_in_second_epoch(training):
        if (training._epoch, training._batches_done) == (2, 1):
            training._stop()
        checkpoint_if_due(training)

    with mock.patch.object(Training, "_checkpoint_if_due", stop_in_second_epoch):
        assert project.train().statuses == [143]
    return project.train(), uninterrupted


def real_backbone():
    try:
        return prepare_backbone("facebook/dinov2-small", None, open_store("store"))
    except InputError as error:
        if "cannot be fetched" not in str(error):
            raise
        unavailable(f"the Hub is out of reach: {error}")


def _in_this_process():
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with mock.patch("faulthandler.enable"):  # pytest has its own
            return trainer.main()
    finally:
        signal.signal(signal.SIGTERM, handler)


def _in_processes(processes):
    """torchrun's store would listen on every interface. This one is on loopback."""
    can_fork = sys.platform == "linux" and not torch.cuda.is_available()
    context = multiprocessing.get_context("fork" if can_fork else "spawn")
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    ranks = [
        context.Process(target=_run_rank, args=(rank, processes, port, dict(os.environ)))
        for rank in range(processes)
    ]
    for rank in ranks:
        rank.start()
    try:
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
        )
        for rank in ranks:
            rank.join(120)
        del store
        return [rank.exitcode for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def _run_rank(rank, processes, port, variables):
    loopback = "lo" if sys.platform == "linux" else "lo0"
    os.environ.update(
        variables,
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(processes),
        LOCAL_WORLD_SIZE=str(processes),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        TORCHELASTIC_USE_AGENT_STORE="True",
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
    )
    sys.exit(_in_this_process())
