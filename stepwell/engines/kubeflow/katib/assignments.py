"""Which of the run's trials each Katib Trial is. The task writes this, and pods read it."""

import json

from stepwell.storage.run import Run


def read_assignments(run: Run) -> dict[str, str]:
    """The trials' labels by the Trials' names, in the Experiment of the run's last resume."""
    return dict(json.loads(run.store.read(_key(run)) or "{}"))


def write_assignments(run: Run, assignments: dict[str, str]) -> None:
    run.store.write(_key(run), json.dumps(assignments).encode())


def _key(run: Run) -> str:
    return f"{run.prefix}/katib/{run.resumes}.json"
