"""Katib Experiments and W&B sweeps to convert, and what their commands then do."""

import os
import subprocess
import warnings
from pathlib import Path

import stepwell
from stepwell.runner.shell import substitute
from stepwell.spec import load_spec, parse_overrides

LR = "${trialParameters.rate}"
_SHOW = """show() { printf '%s\\0' "$@"; }; python() { show "$@"; }; export -f show python"""


def experiment(container=(), pod=(), changes=()):
    """`changes` are dotted keys of its spec. It searches lr, whose trial parameter is `rate`."""
    main = {"name": "main", "image": "lab/app:1", "command": ["show", LR], **dict(container)}
    template = {"spec": {"containers": [main], **dict(pod)}}
    spec = {
        "objective": {"type": "minimize", "objectiveMetricName": "loss"},
        "algorithm": {"algorithmName": "random"},
        "maxTrialCount": 4,
        "parameters": [parameter("double", min="0.1", max="0.9")],
        "trialTemplate": {
            "primaryContainerName": "main",
            "trialParameters": [{"name": "rate", "reference": "lr"}],
            "trialSpec": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}},
        },
    }
    for override in parse_overrides(dict(changes)):
        override.apply(spec)
    head = {"apiVersion": "kubeflow.org/v1beta1", "kind": "Experiment"}
    return head | {"metadata": {"name": "search"}, "spec": spec}


def parameter(kind, **space):
    return {"name": "lr", "parameterType": kind, "feasibleSpace": space}


def sweep(parameters=None, **keys):
    usual = {"program": "train.py", "method": "random", "metric": {"name": "loss"}, "run_cap": 4}
    return usual | {"parameters": parameters or {"lr": {"min": 0.1, "max": 0.9}}} | keys


def converted(source):
    """The spec and the warning's text. The printed spec must be the same, and say the same."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        spec = load_spec(source)
    folder = Path() if isinstance(source, dict) else Path(source).parent
    (printed := folder / "printed.yaml").write_text(text := stepwell.convert(source))
    assert repr(load_spec(printed).as_given()) == repr(spec.as_given())
    notes = [note for each in caught for note in str(each.message).split("\n  - ")[1:]]
    assert text.count("\n# - ") == len(notes)
    return spec, "\n".join(notes)


def words(spec, params=(), **variables):
    """What `show` or `python` gets from the command."""
    script, own = substitute(spec.train.command, spec.workload.params(dict(params), None), {})
    given = {"PATH": os.defpath, "LOG_DIR": "/my logs", "SUBID": "7", "TMPDIR": str(Path.cwd())}
    bash = ["bash", "-e", "-o", "pipefail", "-c", f"{_SHOW}\n{script}"]
    printed = subprocess.check_output(bash, env=given | spec.train.env | own | variables)
    return printed.decode().split("\0")[:-1]
