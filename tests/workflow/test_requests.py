"""What a trial costs in requests to a bucket."""

import pytest

import stepwell
from stepwell.engines.local import heartbeat
from stepwell.tuning import pool
from support import command_spec

COMMAND = "for e in {1..9}; do echo epoch $e loss={x}; done; sleep 0.1; echo > model.pt"
SIZES = (12, 18)  # the report looks for the pictures of the best twelve


@pytest.fixture(autouse=True)
def nothing_by_the_clock(monkeypatch):
    monkeypatch.setattr(heartbeat, "_INTERVAL", 3600)
    monkeypatch.setattr(pool, "progress_interval", lambda *_: 3600)


def test_a_trial_costs_at_most_16_requests_however_many_came_before(s3):
    """In the dearest case: with early stopping, and with several trials at once.

    Saves of progress go by the clock, and are left out. Each takes three requests.
    """

    def requests(verb, *arguments, **options):
        s3.seen.clear()
        assert verb(*arguments, quiet=True, **options)["status"] == "succeeded"
        logs = [path for method, path in s3.seen if method == "PUT" and "/log.txt" in path]
        return len(s3.seen) - 3 * (len(logs) - len(set(logs)))

    tune = {"metric": "loss", "space": {"x": {"min": 0.0, "max": 1.0}}, "algorithm": "random"}
    tune |= {"early_stopping": "median", "parallel": 4, "ramp": [2]}
    whole, one_more = [], []
    for size in SIZES:
        store = f"{s3.bucket}/{size}"
        settings = {"tune": tune, "train.outputs": ["model.pt"], "store": store}
        whole.append(requests(stepwell.run, command_spec(COMMAND, settings), trials=size))
        one_more.append(requests(stepwell.resume, "last", store=store, trials=size + 1))
    assert whole[1] - whole[0] <= 16 * (SIZES[1] - SIZES[0])
    assert one_more[1] - one_more[0] < SIZES[1] - SIZES[0]
