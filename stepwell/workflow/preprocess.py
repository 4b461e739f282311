"""The preprocess step: the code's snapshot, the shards, and what only the data can settle."""

from collections.abc import Iterator

from stepwell.data import raw_changes
from stepwell.data.raw_copies import copies_in_test, is_test
from stepwell.errors import InputError
from stepwell.spec import METRICS, Mistake, Spec, metric_conflicts
from stepwell.storage.jobs import submitted_spec
from stepwell.storage.records.dataset import Manifest
from stepwell.storage.records.step import PreprocessResult
from stepwell.storage.run import Run
from stepwell.storage.snapshots import store_code
from stepwell.storage.snapshots.commit import commit_of
from stepwell.workflow.callback import Callback
from stepwell.workflow.earlier_runs import with_earlier_runs
from stepwell.workflow.recurring import compare_with_last_run
from stepwell.workflow.register import require_extras


def preprocess(run: Run, callback: Callback) -> PreprocessResult:
    require_extras(run.spec)
    submitted = submitted_spec(run)
    code, commit = store_code(submitted), commit_of(submitted)
    result = _build_shards(run, callback) if run.spec.has_shards else _list_raw_data(run)
    result = with_earlier_runs(run, result.replace(code=code, commit=commit))
    return compare_with_last_run(run, result) if run.spec.recurring and not run.resumes else result


def _list_raw_data(run: Run) -> PreprocessResult:
    if not run.spec.data.source:
        return PreprocessResult(objective=run.spec.objective())
    listing = raw_changes.record_listing(run)
    return PreprocessResult(
        objective=run.spec.objective(),
        files=listing.summary(),
        has_test_folder=any(map(is_test, listing.files)),
        findings=copies_in_test(listing),
    )


def _build_shards(run: Run, callback: Callback) -> PreprocessResult:
    from stepwell.data.datasets import prepare

    spec, data, backbone = run.spec, run.spec.data, None
    if spec.backbone:
        from stepwell.training.networks.backbones import prepare_backbone

        backbone = prepare_backbone(spec.backbone, data.image_size, run.store)
        data = data.model_copy(update={"image_size": data.image_size or backbone.size})
    manifest, reused = prepare(data, run.store, callback.on_preprocess)
    if spec.workload.is_network and (mistakes := list(_metric_mistakes(spec, manifest))):
        raise InputError("\n".join(map(str, mistakes)))
    ignored = {*spec.tune.ignore, *(["imbalanced-classes"] if spec.train.balance else [])}
    return PreprocessResult(
        objective=spec.objective(manifest.transform.target.task),
        dataset=manifest.id,
        reused=reused,
        backbone=backbone,
        epochs=spec.builtin.epochs(manifest.splits["train"].rows),
        findings=[each for each in manifest.findings if each.code not in ignored],
    )


def _metric_mistakes(spec: Spec, manifest: Manifest) -> Iterator[Mistake]:
    """What can be known only once the data has shown its task, and has been split."""
    task = manifest.transform.target.task
    yield from metric_conflicts(spec, task)
    validation = manifest.splits["validation"]
    counts = validation.class_counts or []
    undefined = {
        "auc": sum(map(bool, counts)) < 2,
        "f1": len(counts) == 2 and not counts[1],
        "r2": validation.rows < 2,
    }
    if spec.tune.metric in METRICS[task] and undefined.get(spec.tune.metric):
        yield Mistake(
            ("tune", "metric"),
            f"{spec.tune.metric} is undefined on a validation split with one class or one row. "
            "Choose another metric, or raise data.split.validation.",
        )
