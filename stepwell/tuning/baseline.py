"""The baseline's parameters, and the notes that say where a run starts from."""

from collections.abc import Iterator

from stepwell.registry.versions import Versions
from stepwell.spec import Params
from stepwell.spec.space import holds, identity
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.model import MODEL_FILE, ModelRecord
from stepwell.storage.run import Run
from stepwell.storage.trial import Trial


def baseline_of(run: Run) -> Trial:
    """It is added if the run has none yet."""
    if baseline := run.trials.baseline():
        return baseline
    problem = run.manifest.problem if run.spec.has_shards else None
    return run.trials.add_baseline(run.spec.workload.params(_champions_params(run)[1], problem))


def baseline_notes(run: Run, baseline: Trial) -> Iterator[Finding]:
    if origin := run.spec.train.start_from:
        cure = "To start afresh: --set train.start_from=null"
        yield note("started-from", f"Every training starts from what {origin} has left. {cure}")
    champion, params = _champions_params(run)
    if params and identity(baseline.record.params | params) == identity(baseline.record.params):
        yield note("from-champion", f"The baseline has the parameters of {champion}.")


def _champions_params(run: Run) -> tuple[str, Params]:
    """A recurring run starts from those that it still searches, if it trains the same model."""
    spec = run.spec
    champion = Versions(run.store, spec.name).champion_record() if spec.recurring else None
    if champion is None or champion.is_network != spec.workload.is_network:
        return "", {}
    if champion.is_network:
        theirs = ModelRecord.read(run.store, f"{champion.files}/{MODEL_FILE}")
        if (theirs.architecture, theirs.entry) != (spec.builtin.architecture, spec.entry):
            return "", {}
    shared = ((name, value) for name, value in champion.params.items() if name in spec.space)
    params = {name: value for name, value in shared if holds(spec.space[name], value)}
    return champion.reference, params
