from stepwell.components import component


@component
def evaluate(run: str) -> str:
    """Score the best training once on the test split."""
    from stepwell.engines import kubeflow

    return kubeflow.advance(run, "evaluate")
