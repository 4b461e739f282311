"""preprocess, train, a task for each stage of the search, evaluate, register."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kfp import compiler, dsl

from stepwell.components import DEFAULT_IMAGE
from stepwell.components.evaluate import evaluate
from stepwell.components.preprocess import preprocess
from stepwell.components.register import register
from stepwell.components.train import train
from stepwell.components.tune import tune
from stepwell.records.run import stage_step
from stepwell.spec import Spec


def build_pipeline(spec: Spec) -> Any:
    """The pipeline, with the spec's values as the defaults of its run form."""
    given = spec.as_given()
    space = given.get("tune", {}).get("space")

    @dsl.pipeline(  # type: ignore[untyped-decorator]
        name=re.sub(r"[^a-z0-9]+", "-", spec.name.lower()).strip("-"),
        description=f"Tune, evaluate and register {spec.name}, with a gate after each stage.",
    )
    def pipeline(
        data_source: str = spec.data.source,
        target: str = spec.data.target or "",
        trials: int = spec.trials,
        parallel_trials: int = spec.tune.parallel or 0,
        epochs: int = spec.train.epochs,
        search_space: str = json.dumps(space) if space else "",
        model_name: str = spec.name,
        store: str = spec.store,
        overrides: str = "",
    ) -> None:
        """Take a dataset to a registered model.

        Args:
            data_source: A CSV or Parquet file, or a folder with a folder of images for each class.
            target: The column to predict. Blank for images.
            trials: How many trials to run, over all stages together.
            parallel_trials: How many trials run at once. 0 means as many as the task has cores for.
            epochs: How many passes over the training data each trial makes.
            search_space: Each parameter's choices or range, as YAML or JSON. Blank keeps the
                compiled space, or the model's own.
            model_name: The name under which the model is registered.
            store: The folder for shards, runs and models. Every task must be able to reach it.
            overrides: Other keys of the spec, as a YAML or JSON mapping from dotted keys to
                values. They overrule the fields above.
        """

        def step(name: str, task: Any) -> Any:
            # KFP's cache would miss new data at the same address. Shards are reused by content.
            task.set_display_name(name).set_caching_options(False)
            return task.set_container_image(spec.kubeflow.image or DEFAULT_IMAGE).output

        # The spec travels as JSON text: inside a dict, KFP would turn its integers into floats.
        first = preprocess(
            job=dsl.PIPELINE_JOB_ID_PLACEHOLDER,
            spec=_inert_json(given),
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
        run = step("preprocess", first)
        run = step("train", train(run=run))
        for stage in range(1, spec.tune.stages + 1):
            run = step(stage_step(stage), tune(run=run, stage=stage))
        run = step("evaluate", evaluate(run=run))
        step("register", register(run=run))

    return pipeline


def pipeline_yaml(spec: Spec) -> str:
    with TemporaryDirectory(prefix="stepwell-") as scratch:
        path = Path(scratch, "pipeline.yaml")
        compiler.Compiler().compile(build_pipeline(spec), str(path))
        return path.read_text(encoding="utf-8")


def _inert_json(value: object) -> str:
    """JSON in which no user's text looks like one of KFP's or Argo's {{placeholders}}."""
    return json.dumps(value).replace("{{", r"\u007b\u007b")
