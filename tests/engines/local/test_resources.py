"""Sharing out a machine, and measuring what was used. NVML is a stand-in here."""

import re
import sys
from types import SimpleNamespace

import pytest

import stepwell
from stepwell.engines.local import devices
from stepwell.runner import gpus, usage
from stepwell.spec import Resources
from support import ROOT, cli, cli_json, command_spec, last_run, run_command

FOUR = [f"cuda:{index}" for index in range(4)]


@pytest.mark.parametrize(
    ("found", "resources", "parallel", "expected"),
    [
        ([], {}, None, ["cpu"] * 8),
        ([], {"cpu": 3}, None, ["cpu"] * 2),
        ([], {"processes": 4}, None, ["cpu"] * 2),
        ([], {"memory": "900Ti"}, None, ["cpu"]),
        (FOUR[:2], {}, None, ["cuda:0", "cuda:1"]),
        (FOUR[:2], {}, 3, ["cuda:0", "cuda:1", "cuda:0"]),
        (FOUR[:2], {"gpu": 1}, 3, ["cuda:0", "cuda:1"]),
        (FOUR[:1], {"gpu": 0.25}, None, ["cuda:0"] * 4),
        (FOUR[:1], {"gpu": 0.1}, 99, ["cuda:0"] * 10),
        (FOUR[:2], {"gpu": 0.4}, None, ["cuda:0", "cuda:1"] * 2),
        (FOUR, {"gpu": 2}, None, ["cuda:0,1", "cuda:2,3"]),
        (FOUR, {"processes": 3}, None, ["cuda:0,1,2"]),
        (["mps"], {"gpu": 0}, 2, ["cpu"] * 2),
    ],
)
def test_trials_share_out_what_the_machine_has(monkeypatch, found, resources, parallel, expected):
    monkeypatch.setattr(devices, "_gpus", lambda: found)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    assert devices.plan_devices(Resources(**resources), parallel) == expected


def test_a_gpu_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setattr(devices, "_gpus", list)
    with pytest.raises(stepwell.InputError, match="torch finds none"):
        devices.plan_devices(Resources(gpu=1), None)


def test_a_device_is_one_of_those_that_the_allocation_shows(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, GPU-a1,-1,2")
    assert (gpus.ids_of("cuda:0,1"), gpus.ids_of("cpu")) == (["3", "GPU-a1"], [])


def test_trials_are_packed_onto_the_allocations_gpus_and_status_shows_their_use(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/rig/nvml"))
    monkeypatch.setenv("FAKE_GPUS", "0,50,0,50")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3")
    settings = {
        "train.resources": {"gpu": 0.5, "memory": "1Gi"},
        "tune": {"metric": "loss", "ramp": [], "trials": 4, "parallel": 9},
        "tune.space": {"x": [1, 2, 3, 4]},
    }
    command = "sleep 0.3; echo loss=$CUDA_VISIBLE_DEVICES.{x}"
    summary = cli_json("run", command_spec(command, settings))
    assert sorted(int(trial["value"]) for trial in summary["trials"]) == [1, 1, 3, 3]
    assert {trial.attempt.gpu for trial in last_run().trials.trainings()} == {"A100"}
    shown = cli("status", "--all").stdout
    assert re.search(r"GPUs +1 +0.5 \(50%\)", shown)
    assert re.search(r"GPU memory +16 GiB +4 GiB \(25%\)", shown)
    assert re.search(r"memory +1 GiB +[\d.]+ [KM]iB \(\d%\)", shown)


def test_a_slow_look_at_the_processes_costs_the_gpus_no_samples(monkeypatch):
    clock, looks = [0.0], []

    def processes():
        looks.append(clock[0])
        clock[0] += 0.5
        return []

    monkeypatch.setattr(usage, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(usage, "read_gpus", lambda _: [gpus.GpuSample(0, 1, 2)])
    monkeypatch.setattr(usage, "are_attributable", lambda _: True)
    meter = usage.UsageMeter(["0"])
    for _ in range(5):
        meter.sample(SimpleNamespace(processes=processes))
        clock[0] += 1
    assert (len(looks), meter.usage.gpu_samples) == (1, 5)


@pytest.mark.fresh_processes  # a peak below the warm process's own size would not be seen
def test_the_use_of_all_a_trials_processes_is_measured():
    busy = """
        import time
        held = bytearray(b"x") * (200 << 20)
        while time.process_time() < 0.5:
            pass
    """
    baseline = run_command("(python busy.py; true) & wait; echo loss=1", busy=busy)["baseline"]
    assert 200 << 20 < baseline["usage"]["memory"] < 300 << 20
    assert 0.25 < baseline["usage"]["cpu"] * baseline["seconds"] < 2
    assert baseline["usage"]["gpu"] is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the two apart")
def test_pages_of_mapped_files_are_not_a_trials_own_memory():
    mapping = """
        import mmap, time
        with open("large", "wb+") as file:
            file.truncate(200 << 20)
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        pages[:: mmap.PAGESIZE]
        time.sleep(1)
    """
    usage = run_command("python mapping.py; echo loss=1", mapping=mapping)["baseline"]["usage"]
    assert usage["memory"] < 100 << 20 < 200 << 20 <= usage["mapped"]
