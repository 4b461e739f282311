"""What lies outside tests/: the benchmarks' modules, and the optional ../shared."""

import importlib
import sys

import pytest

from rig.programs import ROOT


def from_benchmarks(name):
    """Their folder is on the path only meanwhile, since both have a module `sweeps`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
        return importlib.import_module(name)


def real_data(name):
    return _shared(f"data/{name}")


def upstream(name):
    """One of Kubeflow's own schemas."""
    return _shared(f"upstream/{name}")


def _shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"shared/{name} is not beside this checkout")
    return path
