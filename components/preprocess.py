from stepwell.components import component


@component
def preprocess(
    job: str,
    spec: str,
    data_source: str,
    target: str,
    trials: int,
    parallel_trials: int,
    epochs: int,
    search_space: str,
    model_name: str,
    store: str,
    overrides: str,
) -> str:
    """Check the run form, and turn the data into shards."""
    from stepwell.engines import kubeflow

    return kubeflow.start(
        job,
        spec,
        data_source=data_source,
        target=target,
        trials=trials,
        parallel_trials=parallel_trials,
        epochs=epochs,
        search_space=search_space,
        model_name=model_name,
        store=store,
        overrides=overrides,
    )
