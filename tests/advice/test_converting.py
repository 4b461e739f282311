"""What Stepwell says about a Katib Experiment or a W&B sweep, followed.

A row has the file as it is, a pattern for the advice, and the file as mended.
"""

import re
import warnings
from pathlib import Path

import pytest
import yaml

import stepwell
from stepwell.spec import load_spec
from support import write
from support.advice import found, refusal
from support.foreign import LR, converted, experiment, parameter, sweep, words

JOB = "trialTemplate.trialSpec"
PYTHON = {"command": ["python", "train.py", LR]}
F_STRING = "show '{lr}' "  # braces like Stepwell's own, so the script goes to a shell of its own


def katib(changes=(), **container):
    return experiment(container, changes=changes)


def searching(kind, **space):
    return {"parameters": [parameter(kind, **space)]}


def collecting(kind, path=None, pattern=None, **container):
    source = {"fileSystemPath": {"path": path}, "filter": {"metricsFormat": pattern and [pattern]}}
    return katib(
        {"metricsCollectorSpec": {"collector": {"kind": kind}, "source": source}}, **container
    )


def ranking(strategy):
    return katib({"objective.metricStrategies": [{"name": "loss", "value": strategy}]})


def algorithm(name, **settings):
    pairs = [{"name": key, "value": value} for key, value in settings.items()]
    return {"algorithm": {"algorithmName": name, "algorithmSettings": pairs}}


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def train_job(**spec):
    trainer = {"command": ["torchrun", LR], "image": "lab/app:1"}
    spec |= {"runtimeRef": {"name": "torch-gpu"}, "trainer": trainer}
    return katib({f"{JOB}.kind": "TrainJob", f"{JOB}.spec": spec})


def of_x(**keys):
    return sweep({"x": keys})


SPACED = searching("categorical", list=["a b", "c"])
TWO = r"(\w+)=(\d+)"

# fmt: off
REFUSED = [
    (katib(command=None, args=[LR]), "ENTRYPOINT. Write it here", katib(command=["a"], args=[LR])),
    (katib(command=["show"]), "use that in .* args", katib(command=["show"], args=[LR])),
    (katib(command=["show"]), "use that in .* env", katib(command=["show"], env=variables(A=LR))),
    (katib(env=variables(**{"a.b": LR})), "letters, digits and _", katib(env=variables(a_b=LR))),
    (katib(env=variables(LOG_DIR="a", RESULT_DIR="b")), "needs one",
     katib(env=variables(LOG_DIR="a"))),
    (katib(args=["${trialParameters.rat}"]), "Did you mean 'rate'", katib(args=[LR])),
    (katib({"trialTemplate.trialParameters": [{"name": "rate", "reference": "lrr"}]}),
     "Did you mean 'lr'", katib()),
    (katib({"trialTemplate.primaryContainerName": "x"}), "There is main", katib()),
    (katib(SPACED, command=["sh", "-c", F_STRING + LR]), "in env instead",
     katib(SPACED, command=["sh", "-c", F_STRING + '"$A"'], env=variables(A=LR))),
    (katib(searching("categorical", list=[True, "b"])), "Put it in quotes",
     katib(searching("categorical", list=["true", "b"]))),
    (katib(searching("int", min=9, max=1)), "Swap them", katib(searching("int", min=1, max=9))),
    (katib(searching("int", min=1, max=9, stp=2)), "Did you mean 'step'",
     katib(searching("int", min=1, max=9, step=2))),
    (katib(algorithm("grid")), "step: is required",
     katib(algorithm("grid") | searching("double", min="0", max="1", step="0.25"))),
    (katib(algorithm("hyperband")), "needs resource_name and r_l",
     katib(algorithm("hyperband", resource_name="lr", r_l="9"))),
    (katib({"objective.type": "minimise"}), "Did you mean 'minimize'", katib()),
    (katib(resources={"limits": {"cpu": "two"}}), "as 2 or 500m",
     katib(resources={"limits": {"cpu": "500m"}})),
    (ranking("max"), "Use min or", ranking("min")),
    (ranking("max"), "or latest", ranking("latest")),
    (collecting("Push"), "use the kind StdOut", collecting("StdOut")),
    (collecting("Custom"), "use the kind File", collecting("File", "/k/m", args=["/k/m"])),
    (collecting("TensorFlowEvent", "/tb"), "to the script in args",
     collecting("TensorFlowEvent", "/tb", args=["/tb"])),
    (collecting("TensorFlowEvent", "/tb"), "or env",
     collecting("TensorFlowEvent", "/tb", env=variables(LOGS="/tb"))),
    (collecting("StdOut", pattern="(.*)"), "two groups", collecting("StdOut", pattern=TWO)),
    (collecting("StdOut", pattern=r"(\w+)=([[:digit:]]+)"), "Spell it out",
     collecting("StdOut", pattern=r"(\w+)=([0-9]+)")),
    (train_job(initializer={"dataset": {}}), "remove the initializer", train_job()),
    (sweep(program=None), "Add `program: train.py`", sweep(program="train.py")),
    (sweep(metric=None), "Add `metric: {name: val_loss, goal: minimize}`",
     sweep(metric={"name": "val_loss", "goal": "minimize"})),
    (sweep(metric=None, metrics=[{"name": "a"}]), "in `metric` instead",
     sweep(metric={"name": "a"})),
    *((sweep(method="custom"), f"Use .*{name}", sweep({"x": {"values": [1, 2]}}, method=name))
      for name in ("bayes", "random", "grid")),
    (sweep(method="grid"), "List its `values`", sweep({"lr": {"values": [1, 2]}}, method="grid")),
    (sweep(method="grid"), "or change the method", sweep(method="random")),
    (sweep(command=["${arg}"]), "Did you mean 'args'", sweep(command=["${args}"])),
    (sweep({"x": [1, 2]}), "as {value: 3}", of_x(value=3)),
    (sweep({"x": [1, 2]}), r"{values: \[1, 2\]}", of_x(values=[1, 2])),
    (sweep({"x": [1, 2]}), "{min: 1, max: 4}", of_x(min=1, max=4)),
    (of_x(values=[1, 2], probabilities=[1]), "one for each value, and add up to 1",
     of_x(values=[1, 2], probabilities=[0.5, 0.5])),
]
NOTED = [
    (katib(workingDir="/app"), "became a cd.* take it out", katib()),
    (katib(**PYTHON), "set the container's workingDir", katib(**PYTHON, workingDir="/app")),
    (katib({"paralelTrialCount": 3}), "Did you mean parallelTrialCount",
     katib({"parallelTrialCount": 3})),
    (katib(algorithm("randon")), "Did you mean random", katib(algorithm("random"))),
    (collecting("File", "/k/m"), "pass the path to the script in args",
     collecting("File", "/k/m", args=["/k/m"])),
    (collecting("File", "/k/m"), "pass the path .* or env",
     collecting("File", "/k/m", env=variables(METRICS="/k/m"))),
    (sweep(metric={"name": "accuracy"}), "Did you mean maximize",
     sweep(metric={"name": "accuracy", "goal": "maximize"})),
    *((of_x(distribution=kind, min=1, max=5), f"write {kind}_values",
       of_x(distribution=f"{kind}_values", min=1, max=5))
      for kind in ("log_uniform", "q_log_uniform", "inv_log_uniform")),
]
# fmt: on


def rows(table):
    return pytest.mark.parametrize(("given", "advice", "mended"), table, ids=[r[1] for r in table])


def notes(source, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        load_spec(source, *arguments)
    return "\n".join(str(each.message) for each in caught)


@rows(REFUSED)
def test_a_file_that_is_mended_as_advised_is_accepted(given, advice, mended):
    found(advice, refusal(notes, given))
    notes(mended)


@rows(NOTED)
def test_a_note_goes_once_it_is_followed(given, advice, mended):
    found(advice, notes(given))
    assert not re.search(advice, notes(mended))


@pytest.mark.parametrize(
    ("one", "advice"), [(sweep(), "Split it at ---"), (katib(), "Give each a file of its own")]
)
def test_several_searches_get_a_file_each(one, advice):
    write({"all.yaml": f"{yaml.dump(one)}---\n{yaml.dump(one)}"})
    assert advice in refusal(stepwell.convert, "all.yaml")
    write({"one.yaml": Path("all.yaml").read_text().partition("---")[0]})
    assert load_spec("one.yaml").trials == 4


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"value": "hf_0123456789abcdef"}, "Export it in your shell"),
        ({"valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}, "export the variable"),
    ],
)
def test_a_variable_that_is_left_out_comes_from_the_shell(given, advice):
    spec, said = converted(
        katib(command=["sh", "-c", f"show {LR} $HF_TOKEN"], env=[{"name": "HF_TOKEN"} | given])
    )
    assert advice in said
    assert words(spec, HF_TOKEN="exported") == ["0.5", "exported"]


def test_the_image_of_a_runtime_is_named_by_a_flag():
    given = train_job()
    del given["spec"]["trialTemplate"]["trialSpec"]["spec"]["trainer"]["image"]
    key = found(r"unknown here. Set (\S+)\.", notes(given))[1]
    write({"stepwell.yaml": stepwell.convert(given, set={key: "lab/app:2"})})
    assert load_spec(".").train.image == "lab/app:2"
