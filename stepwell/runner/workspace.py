"""The folders and the variables that an attempt is given."""

import os
import pwd
import sys
from pathlib import Path

from stepwell.errors import CannotStartError
from stepwell.runner.checkpoints import Checkpoints
from stepwell.runner.gpus import AS_IN_NVML, ORDER, VISIBLE, ids_of, is_restricted
from stepwell.runner.image_variables import is_in_image
from stepwell.runner.request import TrialRequest
from stepwell.script import REPORTS_VARIABLE
from stepwell.spec import Params
from stepwell.spec.secrets import with_secrets_filled_in
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.run import Run
from stepwell.storage.runs import find_run
from stepwell.storage.trial import Trial

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Workspace:
    def __init__(self, run: Run, trial: Trial, request: TrialRequest, scratch: Path) -> None:
        self.run, self.trial, self.request, self.root = run, trial, request, scratch
        self.is_scoring = trial.kind == TrialKind.SCORING
        self.resources = trial.resources(run.spec)
        self.gpus = ids_of(request.device)
        self.code = trial.record.code or run.preprocessed.code
        self.checkpoints = Checkpoints(trial, trial.given_up)
        self.outputs = [] if self.is_scoring else run.spec.train.outputs
        # The working folder has a parent of its own, for data that lies beside the project.
        names = ("work/project", "data", "result", "checkpoint", "logs", "tmp")
        self.work, self.data, self.result, self.checkpoint, self.logs, self.tmp = folders = [
            scratch / name for name in names
        ]
        self.model, self.reports = self.result / "model", scratch / "reports.jsonl"
        self.scored, self.test = scratch / "model", scratch / "test"  # for a scoring
        for folder in (*folders, self.model):
            folder.mkdir(parents=True)

    @property
    def params(self) -> Params:
        return self.run.spec.params_of(self.trial.record.params)

    def origin(self) -> Trial | None:
        """The earlier training that `train.start_from` names."""
        named = self.run.spec.train.start_from
        if not named or self.is_scoring:
            return None
        run, _, label = named.partition("/")
        if origin := find_run(self.run.store, run).trials.get(label):
            return origin
        raise CannotStartError(f"train.start_from: {run} has no trial {label}")

    def variables(self) -> dict[str, str]:
        given = {
            "DATA_DIR": self.data,
            "RESULT_DIR": self.result,
            "CHECKPOINT_DIR": self.checkpoint,
            "LOG_DIR": self.logs,
            "SUBID": self.trial.label,
            "STEPWELL_SEED": self.trial.record.seed,
            "TMPDIR": self.tmp,  # it is cleared away, however the program ends
            "PYTHONUNBUFFERED": 1,
            REPORTS_VARIABLE: self.reports,
            VISIBLE: ",".join(self.gpus),
            **dict.fromkeys(_THREAD_VARIABLES, self.resources.threads),
        }
        if not is_restricted():
            given[ORDER] = AS_IN_NVML
        if not (self.run.spec.train.image or is_in_image()):
            given["PATH"] = _search_path()
        given |= _account(self.root / "home")
        if self.is_scoring:
            given |= {"MODEL_DIR": self.scored, "TEST_DIR": self.test}
        own = with_secrets_filled_in(self.run.spec.train.env)
        return {name: str(value) for name, value in given.items()} | own


def _search_path() -> str:
    """`python` is that of the active environment or, if none is active, Stepwell's own."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH") or os.defpath]
    active = {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys()
    return os.pathsep.join(reversed(folders) if active else folders)


def _account(spare_home: Path) -> dict[str, str]:
    """A pod may run as a user of whom its image knows nothing."""
    variables, home = {}, os.environ.get("HOME") or "/"
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:  # getpass.getuser(), which torch calls, would raise it too
        variables = {name: os.environ.get(name) or "stepwell" for name in ("USER", "LOGNAME")}
    # Outside an image, a home that a node may only read still holds the user's settings.
    if (is_in_image() or home == "/") and not os.access(home, os.W_OK):
        spare_home.mkdir(exist_ok=True)
        variables["HOME"] = str(spare_home)
        if os.access(installed := f"{home}/.local", os.X_OK):  # by pip install --user
            variables["PYTHONUSERBASE"] = os.environ.get("PYTHONUSERBASE", installed)
    return variables
