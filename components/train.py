from stepwell.components import component


@component
def train(run: str) -> str:
    """Train the baseline. Any failure stops the run here."""
    from stepwell.engines import kubeflow

    return kubeflow.advance(run, "train")
