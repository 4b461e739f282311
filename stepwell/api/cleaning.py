"""What a store can do without: checkpoints, the results of trials that lost, shards and parts."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from stepwell.api.arguments import Location, chosen_store
from stepwell.engines import get_engine
from stepwell.registry.versions import Versions
from stepwell.storage import Store, in_parallel
from stepwell.storage.ranking import pareto_front, to_confirm, winner
from stepwell.storage.records.dataset import PARTS, Manifest, dataset_prefix, manifest_key
from stepwell.storage.run import Run
from stepwell.storage.runs import all_runs
from stepwell.storage.status import RunState
from stepwell.storage.trial import Trial


class Removal(NamedTuple):
    kind: str
    of: str  # a run or a dataset
    prefixes: tuple[str, ...]
    bytes: int


class _RunInfo(NamedTuple):
    run: Run
    is_live: bool
    has_succeeded: bool
    dataset: str | None


def clean(*, yes: bool = False, all: bool = False, store: Location | None = None) -> dict[str, Any]:
    """List the checkpoints, results and shards that are not needed and, with `yes`, remove them.

    `all` takes also those of runs that could be resumed, and the shards of the newest runs.
    """
    opened = chosen_store(store)
    found = removable(opened, all)
    removals = remove(opened, found, all) if yes else found
    items = [
        {"kind": kind, "of": of, "bytes": size, "uris": list(map(opened.uri, prefixes))}
        for kind, of, prefixes, size in removals
    ]
    return {"removed": yes, "bytes": sum(each.bytes for each in removals), "items": items}


def removable(store: Store, everything: bool) -> list[Removal]:
    """With `everything`, also what a resume or the next run would use. Never what is in use."""
    runs = in_parallel(_inspect, all_runs(store))
    spared = [each for each in runs if each.is_live or not (everything or each.has_succeeded)]
    # A run that has succeeded may yet be given more trials, which start where its others did.
    origins = {each.run.spec.train.start_from for each in (spared if everything else runs)}
    lineages = (version.lineage for model in Versions.all_models(store) for version in model.all())
    registered, ids = {(each.run, each.trial) for each in lineages}, {s.run.id for s in spared}
    ended = (each.run for each in runs if each.run.id not in ids)
    found = [removal for run in ended for removal in _of_run(run, origins, registered, everything)]
    kept = _datasets_kept(store, runs, spared, everything)
    found += [_shards(store, each) for each in store.children("datasets") if each not in kept]
    # A run without a dataset may be building one, or would go on with the parts that it has.
    if not any(each.dataset is None and each.run.spec.has_shards for each in spared):
        found += _leftovers(store, kept, any(each.is_live for each in runs))
    return [removal for removal in found if removal.bytes]


def remove(store: Store, agreed: list[Removal], everything: bool) -> list[Removal]:
    """A run may have begun while the user was reading, so it looks again."""
    shown = {prefix for removal in agreed for prefix in removal.prefixes}
    removed = [each for each in removable(store, everything) if shown.issuperset(each.prefixes)]
    for removal in removed:
        for prefix in removal.prefixes:
            store.remove(prefix)
    return removed


def _inspect(run: Run) -> _RunInfo:
    progress = RunState.of(run)
    is_live = progress.status == "running"
    if progress.status == "failed":
        is_live = get_engine(run.record.engine).may_retry(run)
    prepared = progress.preprocessed
    is_whole = progress.status == "succeeded" and "register" in run.record.steps
    if is_whole and run.spec.registration.trial is not None:
        is_whole = run.unfinished_training() is None
    return _RunInfo(run, is_live, is_whole, prepared.dataset if prepared else None)


def _of_run(
    run: Run, origins: set[str | None], registered: set[tuple[str, int | None]], everything: bool
) -> Iterator[Removal]:
    every = run.trials.trainings()
    best = winner(run, every) if every else None
    trainings = [trial for trial in every if f"{run.id}/{trial.label}" not in origins]
    lost = [trial for trial in trainings if trial is not best] + run.trials.confirmations()
    # A rerun starts a network from its model, and a command from its checkpoint.
    ended = [
        *lost,
        *(t for t in trainings if t is best and (everything or run.spec.workload.is_network)),
    ]
    outdated = run.trials.outdated_baselines()
    checkpoints = [
        f"{trial.prefix}/checkpoints" for trial in (*ended, *outdated, *run.trials.scorings())
    ]
    yield _measured(run.store, "checkpoints", run.id, checkpoints)
    spared = _may_yet_be_registered(run, every) if every and not everything else []
    kept = {t.prefix for t in every if t in spared or (run.id, t.record.number) in registered}
    unregistered = (trial for trial in lost if trial.prefix not in kept)
    results = [key for trial in (*unregistered, *outdated) for key in _results(trial)]
    yield _measured(run.store, "results", run.id, results)
    yield _measured(run.store, "shards", run.id, [run.comparisons_key])


def _may_yet_be_registered(run: Run, trainings: list[Trial]) -> list[Trial]:
    """By the user's choice from a front, or by the confirmation after more trials."""
    judged = trainings, run.spec, run.objective
    return [*pareto_front(*judged), *to_confirm(*judged)]


def _results(trial: Trial) -> list[str]:
    """Of all its attempts, with their models."""
    return [f"{trial.prefix}/attempts/{number}/result" for number in range(1, trial.attempts + 1)]


def _datasets_kept(
    store: Store, runs: list[_RunInfo], spared: list[_RunInfo], everything: bool
) -> set[str | None]:
    every = store.children("datasets")
    live = [each for each in runs if each.is_live and each.run.spec.has_shards]
    if any(each.dataset is None for each in live):
        return {*every}  # it may be building or reusing any of them
    kept = {each.dataset for each in spared}
    if not everything:
        kept |= {*{each.run.spec.name: each.dataset for each in runs}.values()}
    for model in Versions.all_models(store):
        # Drift is measured against a champion's shards.
        if (champion := model.champion_record()) and not everything:
            kept.add(champion.lineage.dataset)
    # A live run may read its source at another image size, to score the champion.
    sources = {each.run.manifest.fingerprint for each in live}
    manifests = in_parallel(partial(Manifest.find, store), map(manifest_key, every if live else []))
    pairs = zip(every, manifests, strict=False)
    return kept | {id for id, found in pairs if not found or found.fingerprint in sources}


def _shards(store: Store, dataset: str, but: str = "") -> Removal:
    """Its manifest and its keys stay: reports and later comparisons read them."""
    prefix = dataset_prefix(dataset)
    names = (name for name in store.children(prefix) if "." not in name and name != but)
    builds = [f"{prefix}/{name}" for name in names]
    return _measured(store, "shards", f"dataset {dataset}", builds)


def _leftovers(store: Store, kept: set[str | None], is_busy: bool) -> Iterator[Removal]:
    """The parts that no kept dataset was made from, and what a killed preprocess left of one."""
    keys = [manifest_key(each) for each in kept if each]
    manifests = [each for each in in_parallel(partial(Manifest.find, store), keys) if each]
    needed = {part for manifest in manifests for part in manifest.parts}
    parts = [f"{PARTS}/{each}" for each in store.children(PARTS) if each not in needed]
    yield _measured(store, "parts", "tables", parts)
    for manifest in [] if is_busy else manifests:
        yield _shards(store, manifest.id, but=manifest.shards[0].key.split("/")[2])


def _measured(store: Store, kind: str, of: str, prefixes: list[str]) -> Removal:
    sizes = [sum(entry.size for entry in found) for found in in_parallel(store.entries, prefixes)]
    holding = tuple(prefix for prefix, size in zip(prefixes, sizes, strict=True) if size)
    return Removal(kind, of, holding, sum(sizes))
