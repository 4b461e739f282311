"""Made-up versions. The racing processes of test_versions.py import this too."""

from stepwell.registry.challenges import challenge
from stepwell.spec import Objective
from stepwell.spec.schema import Register
from stepwell.storage.records.model import Lineage, VersionRecord
from stepwell.storage.records.step import ChampionScore, RowComparison


def submit(versions, run, r2, dataset="d", require=None, promote="better", luck=0.001):
    """Two models differ by more than luck if their r2 does so by more than `luck`."""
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

    def compare(champion):
        lead = r2 - champion.test["r2"]
        by_row = RowComparison(
            rows=9,
            better=5,
            worse=4,
            interval=(lead - luck, lead + luck),
            is_clear=lead > luck,
            is_behind=lead < -luck,
        )
        score = ChampionScore(version=champion.version, test=champion.test, by_row=by_row)
        return score if champion.lineage.dataset == dataset else None

    outcome = challenge(
        versions, version, Register(require=require or {}, promote=promote), compare
    )
    return version.version, outcome.promoted, outcome.reason
