from kfp.dsl import HTML, Markdown, Output

from stepwell.engines.kubeflow.components import component


@component
def register(job: str, run: str, summary: Output[Markdown], report: Output[HTML]) -> None:
    """Store the model as a new version, and promote it if it is better."""
    from stepwell.engines import kubeflow
    from stepwell.engines.kubeflow import outputs

    kubeflow.advance(run, "register", job)
    outputs.show_model(run, summary)
    outputs.show_report(run, report)
