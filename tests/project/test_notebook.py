"""The notebook runs from its first cell to its last."""

import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

import stepwell
from support import ROOT


@pytest.mark.slow
def test_the_notebook_registers_a_model_that_predicts(monkeypatch):
    shutil.copytree(ROOT / "examples/concrete", "concrete", ignore=shutil.ignore_patterns(".*"))
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").resolve()))
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    check = "young, *_, old = model.predict(ages)\nassert 0 < young < old < 100"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    # With no installed kernels to choose from, it is that of this interpreter.
    kernels = KernelSpecManager(kernel_dirs=[])
    kernel = AsyncKernelManager(kernel_spec_manager=kernels, ip="127.0.0.1")
    NotebookClient(notebook, km=kernel, timeout=600).execute(cleanup_kc=True)
    summary = stepwell.status()
    assert (summary["status"], len(summary["trials"])) == ("succeeded", 3)
    assert summary["test"]["r2"] > 0.7
