"""What the real libraries print and write is read with no change to the script."""

import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

import stepwell
from rig.programs import ROOT, need, python_with_libraries
from support import last_run, run_command
from support.metrics import heard, result

pytestmark = pytest.mark.servers

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_BASE_URL": "http://127.0.0.1:1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PYTHONUNBUFFERED": "1",
}
# The training, the metric's spellings, where it is found, and to how many digits.
CASES = [
    ("lightning_csv", ["val_loss", "loss"], "logs/lightning_logs/version_0/metrics.csv", 7),
    ("lightning_tensorboard", ["val_loss", "loss"], "lightning_logs/version_0", 7),
    ("keras", ["val_loss", "loss"], "the line", 4),
    ("keras_lines", ["val_loss", "loss"], "the line", 4),
    ("keras_csv", ["val_loss", "loss"], "training.log", 7),
    ("trainer", ["eval_loss", "val_loss", "loss"], "the line", 3),
    ("trainer_tensorboard", ["eval_loss", "eval/loss", "loss"], "out/runs/", 7),
    ("xgboost", ["validation_0-logloss", "logloss", "val_log_loss"], "the line", 5),
    ("lightgbm", ["binary_logloss", "logloss", "valid_1's binary_logloss"], "the line", 5),
    ("wandb", ["val/loss", "val_loss", "loss"], "wandb/offline-run-", 7),
    ("hypertune", ["loss"], "katib/metrics.json", 7),
    ("mlflow", ["val/loss", "loss"], "mlflow.db", 7),
    ("mlflow_folder", ["val/loss", "loss"], "mlruns/0/", 7),
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Returns a function, since only a test may ask for an environment."""
    home, names = tmp_path_factory.mktemp("libraries"), [case[0] for case in CASES]

    def folder_of(name):
        is_mlflow = name.startswith("mlflow")
        if not (home / name).exists():
            group = [each for each in names if each.startswith("mlflow") == is_mlflow]
            script = [python_with_mlflow() if is_mlflow else python_with_libraries(), "-P"]
            script += [ROOT / "tests/rig/libraries.py", *group]
            subprocess.run(script, cwd=home, env=os.environ | OFFLINE, check=False)
        assert (home / name / "truth").exists(), (home / name / "output").read_text()
        return home / name

    return folder_of


def python_with_mlflow():
    return Path(need("mlflow")).resolve().with_name("python")


def copy_of(folder):
    shutil.rmtree("work")
    shutil.copytree(folder / "work", "work", symlinks=True, copy_function=shutil.copyfile)


@pytest.mark.parametrize(
    ("name", "spellings", "origin", "digits"), CASES, ids=[c[0] for c in CASES]
)
def test_the_validation_curve_is_read(name, spellings, origin, digits, trained):
    folder = trained(name)
    truth = pytest.approx(float((folder / "truth").read_text()), abs=10**-digits)
    file = "katib/metrics.json" if name == "hypertune" else None
    for metric in spellings:
        shutil.rmtree("work", ignore_errors=True)
        metrics = heard(
            (folder / "output").read_bytes(), metric, partial(copy_of, folder), file=file
        )
        assert (metrics.outcome().value, metrics.curve.reports) == (truth, 3)
        assert metrics.progress["origins"][metric].startswith(origin)


@pytest.mark.parametrize("name", ["lightning_csv", "wandb", "mlflow", "mlflow_folder"])
def test_the_logs_of_a_run_by_hand_are_not_taken_for_the_trials(name, trained):
    shutil.copytree(trained(name) / "work", "work", symlinks=True)
    assert result(metric="val_loss") == "metric-missing"


@pytest.mark.parametrize(
    ("name", "kept"),
    [("lightning_csv", "metrics.csv"), ("wandb", ".wandb"), ("mlflow", "mlflow.db")],
)
def test_a_loggers_file_is_kept_even_if_it_lacks_the_metric(name, kept, trained):
    summary = run_command(f"cp -R {trained(name)}/work/. .", {"tune.metric": "val_accuracy"})
    assert summary["baseline"]["cause"] == "metric-missing"
    assert any(file.key.endswith(kept) for file in last_run().trials.baseline().logged_files())


def test_a_script_that_logs_to_a_server_is_told_how_to_log_to_a_file(trained, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    database = trained("mlflow") / "work/mlflow.db"
    command = f"if [[ $MLFLOW_TRACKING_URI = sqlite:* ]]; then cp {database} mlflow.db; fi"
    [setting] = re.findall(r"--set (train.env[^ )]+)", str(run_command(command)["findings"]))
    assert stepwell.resume(set=[setting], quiet=True)["baseline"]["value"] == 1 / 3
