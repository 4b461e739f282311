"""A KFP component for each step, and one for the end. Each only calls the Kubeflow engine.

KFP ships a component as the text of its function, so each imports what it needs inside.
"""

from collections.abc import Callable
from typing import Any

from kfp import dsl

from stepwell.spec.kubeflow import DEFAULT_IMAGE

# The image has all that is needed, so nothing is installed when a task starts.
component: Callable[[Callable[..., str | None]], Any] = dsl.component(
    base_image=DEFAULT_IMAGE, install_kfp_package=False
)
