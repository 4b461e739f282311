"""The built-in loop needs no C compiler. torch's own routing to Triton is moved to the CPU here."""

import pytest
import torch
from torch._native import registry
from torch._native.ops.bmm_outer_product.triton_impl import _is_outer_product

from loop_support import Project
from stepwell.storage.trial import Success
from stepwell.training import trainer


@pytest.fixture
def triton_without_a_compiler():
    def build_kernel(*_):
        raise RuntimeError("Failed to find C compiler.")

    registry.register_op_override("triton", "aten", "bmm", "CPU", _is_outer_product, build_kernel)
    torch.backends.python_native.triton.enable()
    yield
    torch.backends.python_native.triton.disable()


@pytest.mark.filterwarnings("ignore:Warning only once for all operators")
def test_a_table_with_one_target_trains_though_torch_was_imported_first(
    triton_without_a_compiler, monkeypatch
):
    project = Project(code=None, epochs=1, width=8)
    with monkeypatch.context() as patched:
        patched.setattr(trainer, "avoid_triton_kernels", lambda: None)
        assert "Failed to find C compiler" in str(project.train("unaided").outcome)
    assert isinstance(project.train().outcome, Success)
