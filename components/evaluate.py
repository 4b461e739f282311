from kfp.dsl import ClassificationMetrics, Metrics, Output

from stepwell.engines.kubeflow.components import component


@component
def evaluate(
    job: str, run: str, metrics: Output[Metrics], plots: Output[ClassificationMetrics]
) -> None:
    """Score the best training once on the test split."""
    from stepwell.engines import kubeflow
    from stepwell.engines.kubeflow import outputs

    kubeflow.advance(run, "evaluate", job)
    outputs.show_test(run, metrics, plots)
