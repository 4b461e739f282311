"""Making and reading what a run leaves behind."""

from pathlib import Path

import yaml

from stepwell.storage import open_store
from stepwell.storage.records.trial import Attempt, TrialRecord
from stepwell.storage.trial import Trial


def trial_record(number, outcome, params=None, stage=1):
    """A trial that exists in memory only. `outcome` is a value, a cause, or None while it runs."""
    if outcome is None:
        attempt = Attempt(number=1)
    elif isinstance(outcome, str):
        attempt = Attempt(number=1, state="failed", cause=outcome, error="the reason")
    else:
        attempt = Attempt(number=1, state="succeeded", value=outcome)
    record = TrialRecord(
        kind="baseline" if number is None else "search",
        number=number,
        stage=stage,
        params=params or {"lr": 0.1},
    )
    return Trial(open_store("store"), f"runs/r/trials/{number}", record, attempt)


def form_and_spec(path):
    """A compiled pipeline's defaults, and the spec inside it."""
    pipeline, *_ = yaml.safe_load_all(Path(path).read_text())
    fields = pipeline["root"]["inputDefinitions"]["parameters"]
    form = {name: field["defaultValue"] for name, field in fields.items()}
    form = {name: int(value) if isinstance(value, float) else value for name, value in form.items()}
    spec = pipeline["root"]["dag"]["tasks"]["finish"]["inputs"]["parameters"]["spec"]
    return form, spec["runtimeValue"]["constant"]


def shown(task, artifact):
    """The file of what a task of the last run under kfp.local shows in the UI."""
    [path] = Path("kfp").glob(f"*/{task}/{artifact}")
    return path
