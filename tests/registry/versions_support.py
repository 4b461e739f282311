"""Made-up versions. The racing processes of test_versions.py import this too."""

from stepwell.registry.challenges import challenge
from stepwell.spec import Objective
from stepwell.spec.schema import Register
from stepwell.storage.records.model import Lineage, VersionRecord


def submit(versions, run, r2, dataset="d", require=None):
    origin = {"source": "s", "fingerprint": "f", "seed": 0, "epochs": 1, "software": {}}
    fields = {
        "name": "m",
        "files": "",
        "extras": "",
        "params": {},
        "objective": Objective("r2", "maximize"),
        "validation": {},
        "test": {"r2": r2},
        "lineage": Lineage(run=run, trial=0, attempt=1, dataset=dataset, **origin),
    }
    version = versions.add(VersionRecord(version=0, **fields))
    outcome = challenge(versions, version, Register(require=require or {}))
    return version.version, outcome.promoted, outcome.reason
