"""In what two runs are alike, so that one may build on what the other has found."""

from typing import Any

from stepwell.storage.records.step import PreprocessResult
from stepwell.storage.run import Run
from stepwell.storage.snapshots import is_same_code

_RUN_BY = {"model", "command", "image", "setup", "env", "config", "outputs", "start_from"}
_MEASURED_BY = {"value", "series", "pattern", "metrics_file"}
_LEARNT_BY = {"patience", "balance"}


def has_same_code(run: Run, earlier: Run, prepared: PreprocessResult | None = None) -> bool:
    """With the same image and metric. `prepared` is the run's, if that is not stored yet."""
    ours, theirs = prepared or run.preprocessed, earlier.preprocessed

    def settings(each: Run, result: PreprocessResult) -> tuple[Any, ...]:
        spec = each.spec
        own_loop = None if spec.train.command else each.record.software["stepwell"]
        keys = spec.train.model_dump(include=_RUN_BY), spec.tune.model_dump(include=_MEASURED_BY)
        return *keys, each.record.image_digest, own_loop, result.objective, result.backbone

    are_set_alike = settings(run, ours) == settings(earlier, theirs)
    return are_set_alike and is_same_code(run.store, ours.code, theirs.code)


def has_same_resources(run: Run, earlier: Run) -> bool:
    """On the same engine, with the same settings for it."""

    def settings(each: Run) -> tuple[Any, ...]:
        spec = each.spec
        return (
            each.record.engine,
            spec.train.resources,
            spec.train.timeout,
            spec.slurm,
            spec.kubeflow,
        )

    return settings(run) == settings(earlier)


def has_same_data(run: Run, earlier: Run) -> bool:
    """Seen as often. A recurring command that fetches its own data is expected to find new."""

    def data(each: Run) -> tuple[Any, ...]:
        train, prepared = each.spec.train, each.preprocessed
        passes = each.epochs, train.model_dump(include=_LEARNT_BY), train.resources.processes
        return prepared.dataset, prepared.files, train.resources.nodes, *passes

    may_be_new = run.spec.recurring and not run.spec.data.source
    return not may_be_new and data(run) == data(earlier)
