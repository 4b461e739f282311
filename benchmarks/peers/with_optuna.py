"""python with_optuna.py FOLDER JOBS"""

import sys
from pathlib import Path

import optuna
import plain
import torch

folder, jobs = Path(sys.argv[1]), int(sys.argv[2])
sweep = plain.settings(folder)
if jobs > 1:
    torch.set_num_threads(1)


def objective(trial: optuna.Trial) -> float:
    params = {
        name: trial.suggest_float(name, each["min"], each["max"], log=each["log"])
        for name, each in sweep["space"].items()
    }
    return plain.train(folder, params)


study = optuna.create_study()
study.optimize(objective, n_trials=sweep["trials"], n_jobs=jobs)
print(study.best_value)
