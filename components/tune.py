from stepwell.components import component


@component
def tune(run: str, stage: int) -> str:
    """Run one stage of the search, and its gate."""
    from stepwell.engines import kubeflow

    return kubeflow.tune(run, stage)
