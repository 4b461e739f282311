"""An interrupted training resumes to exactly the result of an uninterrupted one."""

import errno
import json
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

from loop_support import NETWORK, Project, assert_same_weights, stored_baseline
from stepwell.data.shards import Shards
from stepwell.training import serialization, trainer
from stepwell.training.checkpoints import Checkpoints
from support import cli, pictures

CALLS_PER_EPOCH = 6  # five batches, and the validation
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")


def assert_resumes(project, *stops, whole=None):
    whole, curve = whole or project.train("whole"), []
    for stop in stops:
        stopped = project.train(f"after-{stops}", SIGTERM_AT=stop)
        assert (stopped.statuses, stopped.outcome) == ([143], None)
        curve += stopped.curve
    resumed = project.train(f"after-{stops}")
    assert_same_weights(resumed, whole)
    assert (curve + resumed.curve, resumed.outcome) == (whole.curve, whole.outcome)
    return resumed


def test_a_stop_at_any_step_changes_neither_weights_nor_curve():
    project = Project()
    whole = project.train("whole")
    for stop in range(1, 3 * CALLS_PER_EPOCH + 1):
        assert_resumes(project, stop, whole=whole)


def test_many_stops_at_random_steps_change_nothing():
    project = Project(epochs=8)
    for seed in range(3):
        last = assert_resumes(project, *random.Random(seed).choices(range(1, 9), k=6))
        assert len(list(last.checkpoints.iterdir())) == 2


def test_a_retried_download_changes_nothing(monkeypatch):
    def after_a_random_pause(*arguments):
        random.random()
        return Shards(*arguments)

    project = Project()
    whole = project.train("whole")
    monkeypatch.setattr(trainer, "Shards", after_a_random_pause)
    assert project.train().curve == whole.curve


def test_two_evictions_in_a_real_run_change_nothing():
    project = Project()
    result = cli("run", *project.flags, env=os.environ | {"SIGTERM_AT": "8"})
    assert result.returncode == 0, result.stderr
    (trial, weights), whole = stored_baseline(), project.train()
    assert trial.attempts == 3
    assert [[point.step, point.metrics] for point in trial.attempt.curve] == whole.curve
    torch.testing.assert_close(weights, whole.weights, rtol=0, atol=0)


def test_a_best_epoch_before_the_stop_stays_the_best():
    optimizer = "stepwell_optimizer = lambda n, *_: torch.optim.Adam(n.parameters(), maximize=True)"
    assert assert_resumes(Project(NETWORK + optimizer), 15).outcome.best_step == 1


@pytest.mark.parametrize("model", ["tabular", "cnn"])
def test_a_killed_training_goes_on_from_its_last_timed_checkpoint(model, monkeypatch):
    source = pictures("pets") if model == "cnn" else None
    project = Project(None, source, width=4, batch_size=16)
    whole = project.train("whole")
    assert list(whole.checkpoints.iterdir()) == []
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "due", True)
        patch.setattr(trainer, "_report_epoch", lambda point: 1 / (2 - point.step))
        assert project.train().outcome.cause == "crashed"
    resumed = project.train()
    assert_same_weights(resumed, whole)
    assert resumed.curve == whole.curve[1:]


def test_a_checkpoint_is_due_by_the_clock(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    checkpoints, dues = Checkpoints(Path(), every_seconds=60), []
    for now[0] in range(0, 150, 25):
        if checkpoints.due:
            dues.append(now[0])
            checkpoints.write(b"state")
    assert dues == [75]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])],
    ids=["empty", "cut", "one bit"],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, capfd):
    project = Project()
    project.train(SIGTERM_AT=8)
    before, newest = sorted(project.train(SIGTERM_AT=2).checkpoints.iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    capfd.readouterr()
    kept = sorted(project.train(SIGTERM_AT=1).checkpoints.iterdir())
    output = capfd.readouterr().out
    assert f"{newest.name} is unreadable" in output
    assert "checkpoint in epoch 2, after 2 of 5 batches" in output
    assert (kept[0], newest in kept) == (before, False)
    for path in kept:
        path.write_bytes(damage(path.read_bytes()))
    anew = project.train()
    assert anew.curve == project.train("whole").curve


def test_a_full_disk_costs_only_the_checkpoint(monkeypatch, capfd):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    checkpoints = Checkpoints(Path("kept"))
    checkpoints.write(b"first")
    monkeypatch.setattr("os.fsync", full)
    checkpoints.write(b"second")
    assert (checkpoints.newest(), len(list(Path("kept").iterdir()))) == (b"first", 1)
    assert "No space left" in capfd.readouterr().out


def test_a_checkpoint_is_plain_safetensors_with_a_format(monkeypatch):
    project = Project()
    with monkeypatch.context() as patch:
        patch.setattr(serialization, "FORMAT", 2)
        [path] = project.train(SIGTERM_AT=8).checkpoints.iterdir()
    with safe_open(path, "pt") as file:
        assert file.get_tensor("network/network.0.weight").shape[0] == 12
        assert json.loads(file.metadata()["state"])["epoch"] == 2
    cause, error, *_ = project.train().outcome
    assert (cause, "Install the newer release" in error) == ("cannot-start", True)


def test_state_keeps_its_types():
    plain = {0: (1, [2.5, None]), "tensor": -np.inf, "c": Counter([3, 3]), "n": np.float32(1.5)}
    again = serialization.deserialize(
        serialization.serialize({"plain": plain, "half": torch.ones(2).bfloat16()})
    )
    assert (repr(again["plain"]), again["half"].dtype) == (repr(plain), torch.bfloat16)


@pytest.mark.parametrize(
    ("optimizer", "scheduler"),
    [
        ("SGD(p, 0.05, momentum=0.9)", "OneCycleLR(o, 0.1, steps)"),
        ("Adam(p, amsgrad=True)", "MultiStepLR(o, [4, 12])"),
        ("NAdam(p)", "CosineAnnealingWarmRestarts(o, 4, 2)"),
        ("RMSprop(p, centered=True)", "CyclicLR(o, 0.001, 0.01, 3, scale_fn=lambda x: 1 / x)"),
        ("Adafactor(p)", "SequentialLR(o, [LinearLR(o), CosineAnnealingLR(o, steps)], [10])"),
        ("Adagrad(p)", "ReduceLROnPlateau(o, patience=0, threshold=0.9)"),
        ("ASGD(p)", "LambdaLR(o, lambda at: np.exp(-at / steps))"),
        ("RAdam(p)", "swa_utils.SWALR(o, 0.05)"),
        ("Adadelta(p)", "None"),
    ],
)
def test_the_usual_optimizers_and_schedulers_resume(optimizer, scheduler):
    hook = f"""
from torch.optim import *
from torch.optim.lr_scheduler import *

def stepwell_optimizer(network, params, steps):
    p = network.parameters()
    return (o := {optimizer}), {scheduler}
"""
    assert_resumes(Project(NETWORK + hook), 8)


def test_lazy_layers_and_channels_last_resume():
    code = """
def build(params, data):
    layers = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), nn.Flatten()
    network = Network(*layers, nn.LazyLinear(data.outputs))
    network.noise = 0
    return network
"""
    assert_resumes(Project(NETWORK + code, pictures("pets"), batch_size=16, lr=1e-4), 2)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns_resumes_and_scores_in_full_precision(precision, monkeypatch):
    watch = """
    def note(layer, _, outputs):
        with open("seen", "a") as file:
            print(layer.training, outputs.dtype, file=file)
    network[-1].register_forward_hook(note)
    return network
"""
    project = Project(NETWORK.removesuffix("    return network\n") + watch, epochs=5)
    full = project.train("full")
    Path("seen").unlink()
    monkeypatch.setattr(trainer, "mixed_precision", lambda _: precision)
    mixed = assert_resumes(project, 8)
    assert set(Path("seen").read_text().splitlines()) == {
        f"True {precision}",
        "False torch.float32",
    }
    assert mixed.outcome.metrics["r2"] == pytest.approx(full.outcome.metrics["r2"], abs=0.1)
    scaler = serialization.deserialize(Checkpoints(mixed.checkpoints).newest())["scaler"]
    assert bool(scaler) == (precision == torch.float16)
    if scaler:  # the first steps overflowed, and were left out
        assert scaler["scale"] < 2**16


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("model", ["tabular", "cnn"])
def test_the_built_in_networks_learn_in_mixed_precision(model, precision, monkeypatch):
    monkeypatch.setattr(trainer, "mixed_precision", lambda _: precision)
    source = pictures("pets", size=(8, 8)) if model == "cnn" else None
    scores = (
        Project(None, source, epochs=4, width=8, depth=1, batch_size=16).train().outcome.metrics
    )
    assert scores["accuracy" if source else "r2"] > 0.7


@needs_cuda
@pytest.mark.parametrize("native", [True, False])
def test_a_gpu_resumes_in_either_precision(native, monkeypatch):
    if not native:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    project = Project()
    whole = project.train("whole", device="cuda")
    project.train(device="cuda", SIGTERM_AT=8)
    assert_same_weights(project.train(device="cuda"), whole, tolerance=1e-3)


@pytest.mark.parametrize("left", ["model", "checkpoints"])
def test_a_training_starts_from_earlier_weights_unless_it_has_a_checkpoint(left, capfd):
    project = Project(epochs=6)
    project.train("earlier", SIGTERM_AT=33)
    earlier = project.train("earlier")
    warm = project.train(start=getattr(earlier, left), SIGTERM_AT=8)
    assert "8 of 8 tensors fit" in capfd.readouterr().out
    assert (
        warm.curve[0][1]["rmse"]
        < earlier.outcome.value * 1.5
        < project.train("cold").curve[0][1]["rmse"]
    )
    shutil.rmtree("earlier")
    assert project.train(start=getattr(earlier, left)).curve[0][0] == 2


def test_only_the_weights_that_fit_are_taken(capfd):
    earlier = Project(None, epochs=1, width=8, depth=1).train("earlier")
    assert Project(None, epochs=1, width=8, depth=2).train(start=earlier.model).statuses == [0]
    assert "8 of 10 tensors fit" in capfd.readouterr().out


def test_a_start_without_weights_cannot_start():
    cause, error, *_ = Project().train(start=Path.cwd()).outcome
    assert (cause, "train.start_from" in error) == ("cannot-start", True)


def test_a_plateau_ends_a_training_at_the_same_epoch_across_an_interruption():
    project = Project(epochs=200, settings={"train.patience": 2}, lr=1.0)
    whole = project.train("whole")
    assert len(whole.curve) == whole.outcome.best_step + 2 < 200
    project.train(SIGTERM_AT=6 * (len(whole.curve) - 1) + 2)
    resumed = project.train()
    assert [step for step, _ in resumed.curve] == [len(whole.curve)]
    assert_same_weights(resumed, whole)
