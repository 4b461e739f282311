from stepwell.components import component


@component
def register(run: str) -> str:
    """Store the model as a new version, and promote it if it is better."""
    from stepwell.engines import kubeflow

    return kubeflow.advance(run, "register")
