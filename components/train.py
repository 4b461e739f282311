from kfp.dsl import HTML, Markdown, Metrics, Output

from stepwell.engines.kubeflow.components import component


@component
def train(
    job: str, run: str, verdict: Output[Markdown], metrics: Output[Metrics], report: Output[HTML]
) -> None:
    """Train the baseline, on the trials' image and resources. Any failure stops the run here."""
    from stepwell.engines import kubeflow
    from stepwell.engines.kubeflow import outputs

    kubeflow.advance(run, "train", job)
    outputs.show_gate(run, 0, verdict, metrics)
    outputs.show_report(run, report)
