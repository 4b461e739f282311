from kfp.dsl import HTML, Artifact, Markdown, Metrics, Output

from stepwell.engines.kubeflow.components import component


@component
def tune(
    job: str,
    run: str,
    stage: int,
    verdict: Output[Markdown],
    metrics: Output[Metrics],
    report: Output[HTML],
    curves: Output[Artifact],
    mlpipeline_ui_metadata: Output[Artifact],
) -> None:
    """Run one stage of the search, and its gate."""
    from stepwell.engines import kubeflow
    from stepwell.engines.kubeflow import outputs

    kubeflow.tune(run, stage, job)
    outputs.show_gate(run, stage, verdict, metrics)
    outputs.show_report(run, report)
    outputs.show_curves(run, curves, mlpipeline_ui_metadata, stage)
