"""The name by which compiled pipelines know `kubeflow.outputs`."""

from stepwell.engines.kubeflow.outputs import (
    show_curves,
    show_data,
    show_ending,
    show_gate,
    show_last_report,
    show_model,
    show_report,
    show_test,
)

__all__ = [
    "show_curves",
    "show_data",
    "show_ending",
    "show_gate",
    "show_last_report",
    "show_model",
    "show_report",
    "show_test",
]
