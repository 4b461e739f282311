from kfp.dsl import Markdown, Output

from stepwell.engines.kubeflow.components import component


@component
def preprocess(
    job: str,
    spec: str,
    until: str,
    resumed: str,
    resume: str,
    data_source: str,
    target: str,
    trials: int,
    parallel_trials: int,
    epochs: int,
    search_space: str,
    gpus: int,
    model_name: str,
    store: str,
    overrides: str,
    recurring: bool,
    summary: Output[Markdown],
) -> str:
    """Check the run form, and prepare the data. Returns the run's URI, unless its work is done."""
    from stepwell.engines import kubeflow
    from stepwell.engines.kubeflow import outputs

    run = kubeflow.start(
        job,
        spec,
        until,
        resumed,
        resume=resume,
        data_source=data_source,
        target=target,
        trials=trials,
        parallel_trials=parallel_trials,
        epochs=epochs,
        search_space=search_space,
        gpus=gpus,
        model_name=model_name,
        store=store,
        overrides=overrides,
        recurring=recurring,
    )
    outputs.show_data(run, summary)
    return kubeflow.handed_on(run)
