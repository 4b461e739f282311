"""Which GPUs a trial is shown, and whose use of them is reported. NVML is a stand-in here."""

import sys
from types import SimpleNamespace

import pytest

from rig.nvml import pynvml
from stepwell.runner import gpus, image_variables
from stepwell.runner.usage import UsageMeter

NO_PROCESSES = SimpleNamespace(processes=list)


@pytest.fixture(autouse=True)
def nvml(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", pynvml)
    for name in (gpus.VISIBLE, gpus.ORDER):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("found", "visible", "count", "ids"),
    [
        ("0,0", None, 2, ["0", "1"]),
        ("0+slices", None, 2, ["MIG-0-1", "MIG-0-4"]),
        ("0,0+slices", None, 3, ["0", "MIG-1-1"]),
        ("0+slices", "MIG-0-4,MIG-0-1", 2, ["MIG-0-4", "MIG-0-1"]),  # as Slurm grants them
        ("0", None, 1, ["0"]),  # two time slices of one GPU
        ("", None, 0, ["0", "1"]),  # another maker's
        ("0,0", "", 0, []),
    ],
)
def test_a_trial_is_shown_what_was_granted(monkeypatch, found, visible, count, ids):
    monkeypatch.setenv("FAKE_GPUS", found)
    if visible is not None:
        monkeypatch.setenv(gpus.VISIBLE, visible)
    assert (gpus.count_gpus(), gpus.ids_of("cuda:0,1")) == (count, ids)


def test_an_images_own_choice_of_gpus_hides_none_that_its_pod_was_granted(monkeypatch):
    monkeypatch.setenv("FAKE_GPUS", "0,0")
    monkeypatch.setenv(gpus.VISIBLE, "3")
    monkeypatch.setenv(image_variables._OVERRIDDEN, "{}")
    assert gpus.ids_of("cuda:0,1") == ["0", "1"]


@pytest.mark.parametrize(
    ("before", "after", "variables", "busy"),
    [
        ("40", "40", {}, 0.4),
        ("0+slices", "0+slices", {}, None),
        ("0+slices", "0+slices", {gpus.VISIBLE: "0"}, None),
        ("40+shared", "40", {}, None),
        ("40", "40+shared", {}, None),
        ("40,0+shared", "40,0+shared", {}, 0.4),
        # CUDA's GPU 0 is the faster one, and NVML's is the idle one.
        ("0+small,40", "0+small,40", {gpus.VISIBLE: "0"}, None),
        ("0+small,40", "0+small,40", {gpus.VISIBLE: "1", gpus.ORDER: "PCI_BUS_ID"}, 0.4),
        ("0+small,40", "0+small,40", {gpus.VISIBLE: "GPU-1"}, 0.4),
    ],
)
def test_only_a_trials_own_use_is_reported(monkeypatch, before, after, variables, busy):
    for name, value in (variables | {"FAKE_GPUS": before}).items():
        monkeypatch.setenv(name, value)
    meter = UsageMeter(gpus.ids_of("cuda:0"))
    meter.sample(NO_PROCESSES)
    monkeypatch.setenv("FAKE_GPUS", after)
    meter.finish()
    assert (meter.usage.gpu, meter.usage.gpu_memory is None) == (busy, busy is None)
