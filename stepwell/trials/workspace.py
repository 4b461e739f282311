"""The folders, the data and the variables that an attempt is given."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stepwell import snapshots
from stepwell.data import raw
from stepwell.paths import is_url
from stepwell.records.dataset import SplitName
from stepwell.records.run import Run
from stepwell.records.trial import Trial
from stepwell.script import MANIFEST_FILE, REPORTS_VARIABLE
from stepwell.spec import Params
from stepwell.storage import in_parallel
from stepwell.trials.gpus import VISIBLE, ids_of
from stepwell.trials.messages import Job

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Workspace:
    def __init__(self, run: Run, trial: Trial, job: Job, scratch: Path) -> None:
        self.run, self.trial, self.job, self.root = run, trial, job, scratch
        self.resources = trial.resources(run.spec)
        names = ("work", "data", "result", "checkpoint", "logs", "tmp")
        self.work, self.data, self.result, self.checkpoint, self.logs, self.tmp = folders = [
            scratch / name for name in names
        ]
        self.model, self.reports = self.result / "model", scratch / "reports.jsonl"
        for folder in (*folders, self.model):
            folder.mkdir(parents=True)

    @property
    def params(self) -> Params:
        return self.run.spec.train.params | self.trial.record.params

    def variables(self) -> dict[str, str]:
        given = {
            "DATA_DIR": self.data,
            "RESULT_DIR": self.result,
            "CHECKPOINT_DIR": self.checkpoint,
            "LOG_DIR": self.logs,
            "SUBID": self.trial.label,
            "TMPDIR": self.tmp,  # it is cleared away, however the program ends
            "PATH": _search_path(),
            "PYTHONUNBUFFERED": 1,
            REPORTS_VARIABLE: self.reports,
            VISIBLE: ",".join(ids_of(self.job.device)),
            **dict.fromkeys(_THREAD_VARIABLES, self.resources.threads),
        }
        if VISIBLE not in os.environ:
            given["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # as NVML counts them
        if self.trial.record.model:
            given |= {"MODEL_DIR": self.root / "model", "TEST_DIR": self.root / "test"}
        return {name: str(value) for name, value in given.items()} | self.run.spec.train.env

    def furnish(self) -> None:
        """For a command: its own copy of the code, its parameters, and the data."""
        code = self.trial.record.code or self.run.code
        assert code is not None
        with self.run.store.fetched(code) as snapshot:
            usual_place = snapshots.unpack(snapshot, self.work)
        self._write_config()
        for leftover in self.outputs():  # of a run by hand, and not of this trial
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        if model := self.trial.record.model:
            (self.root / "test").mkdir()
            self.run.store.download(model, self.root / "model")
        if self.run.spec.has_shards:
            self._link_shards()
        elif self.run.spec.data.source:
            self._link_raw_data(usual_place)

    def gather_model(self) -> bool:
        """Copy `train.outputs` to where the model is. Returns whether there is one."""
        for path in self.outputs():
            if path.exists():  # it may have gone with its folder
                target = self.model / path.relative_to(self.work)
                _copy(path, target)
        return any(path.is_file() for path in self.model.rglob("*"))

    def gather_events(self, files: Iterable[Path]) -> None:
        """Those that a script wrote into its working folder, as SummaryWriter does by default."""
        for path in files:
            if path.is_relative_to(self.work) and path.exists():
                _copy(path, self.logs / path.relative_to(self.work))

    def outputs(self) -> list[Path]:
        patterns = [] if self.trial.record.model else self.run.spec.train.outputs
        return [path for pattern in patterns for path in sorted(self.work.glob(pattern))]

    def _write_config(self) -> None:
        """A config.json of the project's own keeps its other keys."""
        path, own = self.work / "config.json", None
        with suppress(OSError, ValueError):
            own = json.loads(path.read_bytes())
        path.write_text(json.dumps((own if isinstance(own, dict) else {}) | self.params, indent=1))

    def _link_shards(self) -> None:
        from stepwell.data.shards import local_path

        places: dict[SplitName, Path] = {name: self.data / name for name in ("train", "validation")}
        if self.trial.record.model:
            places["test"] = self.root / "test"
        manifest, store = self.run.manifest, self.run.store
        copies = self.job.copies or (None if store.path() else self.root / "copies")
        for split, folder in places.items():
            shards = manifest.splits[split].shards
            folder.mkdir(exist_ok=True)
            for place, path in enumerate(
                in_parallel(lambda s: local_path(store, copies, s), shards)
            ):
                (folder / f"{place:05}.h5").symlink_to(path)
        told = manifest.model_copy(update={"splits": {s: manifest.splits[s] for s in places}})
        (self.data / MANIFEST_FILE).write_bytes(told.encode())

    def _link_raw_data(self, usual_place: str | None) -> None:
        """Also to where it lies in the project, so that a script finds it without being changed."""
        data, scoring = self.run.spec.data, bool(self.trial.record.model)
        in_place = data.access == "mount" or self.run.record.engine == "local"
        source = Path(data.source)
        if is_url(data.source) or not in_place:
            source = raw.copy_of(data, self.job.copies or self.root / "copies", scoring)
        for path in source.iterdir() if source.is_dir() else [source]:
            if path.name != raw.TEST_FOLDER or not path.is_dir():
                (self.data / path.name).symlink_to(path)
            elif scoring:
                (self.root / "test").rmdir()
                (self.root / "test").symlink_to(path)
        if usual_place and not (link := self.work / usual_place).exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(self.data if source.is_dir() and not scoring else source)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    else:
        shutil.copyfile(source, target)


def _search_path() -> str:
    """`python` is that of the active environment or, if none is active, Stepwell's own."""
    folders = [str(Path(sys.executable).parent), os.environ.get("PATH") or os.defpath]
    active = {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys()
    return os.pathsep.join(reversed(folders) if active else folders)
