"""Records are typed and validated in memory, and keep their stored fields."""

import json

import pytest
from pydantic import ValidationError

from stepwell.errors import Cause, StepwellError
from stepwell.storage import open_store
from stepwell.storage.records.run import RunRecord
from stepwell.storage.records.step import StageResult, StepRecord
from stepwell.storage.records.trial import Attempt
from stepwell.storage.runs import find_run
from support import ROOT, last_run, run_command

RELEASED = ROOT / "tests/stores/format-5/local/store"


def test_a_steps_result_is_stored_beside_its_own_fields():
    step = StepRecord(step="tune-2", state="succeeded", result=StageResult(stage=2, trials=3))
    stored = json.loads(step.encode())
    assert (stored["stage"], stored["trials"], "result" in stored) == (2, 3, False)
    assert StepRecord.decode(step.encode(), "") == step
    assert StepRecord.decode(StepRecord(step="train").encode(), "").result is None


def test_a_changed_copy_is_validated():
    assert Attempt(number=1).replace(cause="evicted").cause is Cause.EVICTED
    with pytest.raises(ValidationError):
        Attempt(number=1).replace(cause="bad luck")
    with pytest.raises(TypeError, match="no field 'reason'"):
        Attempt(number=1).replace(reason="evicted")


def test_trials_of_the_first_release_are_given_their_kind_and_their_runs_seed():
    run = find_run(open_store(RELEASED), "f393")
    run.spec = run.spec.model_copy(update={"seed": 5})
    records = {label: run.trials.get(label).record for label in run.trials.labels()}
    assert {label: record.kind for label, record in records.items()} == {
        **{"0": "search", "1": "search", "baseline": "baseline"},
        **{"test-1": "scoring", "test-v1": "scoring"},
    }
    assert {record.seed for record in records.values()} == {5}


def test_a_format_from_before_any_release_is_refused():
    stored = json.loads(next(RELEASED.glob("runs/*/run.json")).read_text())
    with pytest.raises(StepwellError, match="its format, 4, is from before any release"):
        RunRecord.decode(json.dumps(stored | {"format": 4}).encode(), "run.json")


def test_a_failed_attempt_keeps_its_last_metrics():
    run_command("echo loss=2 acc=0.1; echo loss=1 acc=0.5; exit 1")
    attempt = last_run().trials.baseline().attempt
    assert (attempt.cause, attempt.value) == (Cause.CRASHED, None)
    assert attempt.metrics == {"loss": 1, "acc": 0.5}
