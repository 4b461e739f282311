from stepwell.engines.kubeflow.components import component


@component
def read(
    reader: int,
    readers: int,
    spec: str,
    data_source: str,
    target: str,
    store: str,
    overrides: str,
    resume: str,
) -> None:
    """Parse a share of a table's files into the store, where preprocess finds them."""
    from stepwell.engines import kubeflow

    if not resume.strip():  # that run has its own data
        kubeflow.read(reader, readers, spec, data_source, target, store, overrides)
