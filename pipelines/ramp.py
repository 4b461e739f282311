"""preprocess, train, a task for each stage of the search, evaluate, register; then finish."""

import json
import re
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kfp import compiler, dsl

from stepwell.engines.kubeflow.components.evaluate import evaluate
from stepwell.engines.kubeflow.components.finish import finish
from stepwell.engines.kubeflow.components.preprocess import preprocess
from stepwell.engines.kubeflow.components.read import read
from stepwell.engines.kubeflow.components.register import register
from stepwell.engines.kubeflow.components.train import train
from stepwell.engines.kubeflow.components.tune import tune
from stepwell.engines.kubeflow.form import target_in_form
from stepwell.engines.kubeflow.pipelines.tasks import set_up, widen_retry_windows
from stepwell.engines.kubeflow.readers import declared_readers
from stepwell.engines.kubeflow.tasks import UNCHANGED
from stepwell.markdown import escape
from stepwell.spec import Spec
from stepwell.spec.steps import plan_steps


def pipeline_name(spec: Spec) -> str:
    return re.sub(r"[^a-z0-9]+", "-", spec.name.lower()).strip("-")


def build_pipeline(
    spec: Spec, until: str | None = None, resumed: str = "", readers: int = 0
) -> Any:
    """The pipeline, with the spec's values as the defaults of its run form.

    With the id of a run in `resumed`, it takes that run up with this spec. `readers` is fixed
    here, since deciding it in the pipeline would cost every run a task more.
    """
    given = spec.as_given()
    space = given.get("tune", {}).get("space")
    # The spec travels as JSON text: inside a dict, KFP would turn its integers into floats.
    compiled, job = _inert_json(given), dsl.PIPELINE_JOB_ID_PLACEHOLDER

    @dsl.pipeline(  # type: ignore[untyped-decorator]
        name=pipeline_name(spec),
        description=f"Tune, evaluate and register {spec.name}, with a gate after each stage.",
    )
    def pipeline(
        data_source: str = _inert_default(spec.data.source),
        target: str = _inert_default(target_in_form(spec)),
        trials: int = spec.trials,
        parallel_trials: int = spec.tune.parallel or 0,
        epochs: int = spec.train.epochs or 0,
        search_space: str = _inert_json(space) if space else "",
        gpus: int = spec.train.resources.whole_gpus,
        model_name: str = spec.name,
        store: str = _inert_default(spec.store),
        overrides: str = "",
        resume: str = "",
        recurring: bool = spec.recurring,
    ) -> None:
        """Take a dataset to a registered model.

        Args:
            data_source: A table (CSV, Parquet, JSON Lines or Excel; several by glob), HDF5 or NPZ
                arrays, or a folder, zip or tar with a folder of images for each class. For a
                command, any file or folder, or none. An s3:// or gs:// address, or a path on one of
                the pipeline's volumes.
            target: The column or array to predict, or a list: [height, weight].
            trials: How many trials to run in all. The first stages are small, and a check after
                each stops a broken search.
            parallel_trials: The most trials that run at once. 0 leaves it to Stepwell, which on a
                cluster takes the largest of the first stages, and at least 4.
            epochs: How many passes over the training data each trial makes at most. 0 leaves it to
                the model.
            search_space: What to try for each parameter, such as {lr: {min: 1e-4, max: 1e-2,
                log: true}, batch_size: [64, 256]}. Blank takes the model's usual space.
            gpus: GPUs for each training, on each of its nodes. The tasks take none.
            model_name: The name under which the model is registered.
            store: Where shards, runs and models are kept. An s3:// or gs:// address, or a folder
                on one of the pipeline's volumes.
            overrides: Any other settings, such as {train.resources.memory: 8Gi, tune.algorithm:
                random, seed: 1}. They overrule the fields above.
            resume: The id of a run that has ended, to go on with it. It keeps its own settings,
                except for overrides, and trials if that is changed here.
            recurring: For a schedule. The run ends at once if the data, the code and the settings
                are those of the last one. Else it reports drift, and starts from the champion's
                parameters.
        """
        last = finish(job=job, spec=compiled, store=store, overrides=overrides)
        with dsl.ExitHandler(set_up(last, "finish", spec), name="steps"):
            where = {"data_source": data_source, "target": target, "store": store, "resume": resume}
            reading = [
                set_up(
                    read(reader=at, readers=readers, spec=compiled, overrides=overrides, **where),
                    f"read-{at + 1}",
                    spec,
                )
                for at in range(readers)
            ]
            first = preprocess(
                job=job,
                spec=compiled,
                until=until or "",
                resumed=resumed,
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
            ).after(*reading)
            # Only preprocess hands anything on: KFP 2.5 cannot find a renamed task's outputs.
            run = set_up(first, "preprocess", spec).outputs["Output"]
            # The last stage's task also runs the confirmation.
            if later := [step for step in plan_steps(spec, until)[1:] if step != "confirm"]:
                with dsl.If(run != UNCHANGED, name="training"):
                    tasks = [set_up(_task(name, job=job, run=run), name, spec) for name in later]
                    for earlier, task in pairwise(tasks):
                        task.after(earlier)

    widen_retry_windows(pipeline.pipeline_spec)
    return pipeline


def pipeline_yaml(
    spec: Spec, until: str | None = None, resumed: str = "", readers: int | None = None
) -> str:
    readers = declared_readers(spec) if readers is None else readers
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        path = Path(scratch, "pipeline.yaml")
        compiler.Compiler().compile(build_pipeline(spec, until, resumed, readers), str(path))
        return path.read_text(encoding="utf-8")


def pipeline_description(spec: Spec) -> str:
    """With a line for each field, because the UI's form shows only their names and types."""
    built = build_pipeline(spec).pipeline_spec
    fields = sorted(built.root.input_definitions.parameters.items())
    lines = (f"- `{name}`: {escape(field.description)}" for name, field in fields)
    return "\n".join([escape(built.pipeline_info.description), "", *lines])


def _task(step: str, **inputs: Any) -> Any:
    kind, _, stage = step.partition("-")
    if stage:
        return tune(stage=int(stage), **inputs)
    return {"train": train, "evaluate": evaluate, "register": register}[kind](**inputs)


def _inert_json(value: object) -> str:
    """JSON in which no user's text looks like KFP's {{placeholder}} or Kubernetes's $(VARIABLE)."""
    return json.dumps(value).replace("{{", r"\u007b\u007b").replace("$", r"\u0024")


def _inert_default(text: str | None) -> str:
    """Such text cannot be escaped in a field, but a blank one keeps what was compiled."""
    return "" if text is None or "{{" in text or "$" in text else text
