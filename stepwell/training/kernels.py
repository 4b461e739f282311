"""Keeping to the kernels that come compiled with torch."""

import torch


def avoid_triton_kernels() -> None:
    """Triton builds its kernels at first use, with a C compiler that most images and nodes lack.

    Recent torch hands it some plain operations on a GPU, such as the `bmm` in the backward pass of
    a layer with one output. TORCH_DISABLE_NATIVE_JIT would count only before torch is imported.
    """
    if native := getattr(torch.backends, "python_native", None):
        native.triton.disable()
