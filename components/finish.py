from kfp.dsl import HTML, Artifact, Markdown, Output

from stepwell.engines.kubeflow.components import component


@component
def finish(
    job: str,
    spec: str,
    store: str,
    overrides: str,
    verdict: Output[Markdown],
    report: Output[HTML],
    curves: Output[Artifact],
    mlpipeline_ui_metadata: Output[Artifact],
) -> None:
    """However the run ended: leave no trial running, and say how it ended."""
    from stepwell.engines import kubeflow
    from stepwell.engines.kubeflow import outputs

    run = kubeflow.finish(job, spec, store, overrides)
    outputs.show_ending(run, verdict, curves, mlpipeline_ui_metadata)
    outputs.show_last_report(run, report)
