"""A spec that is mended as its message says is accepted.

A row has the wrong keys, a pattern for the advice, and the keys that take their place. Those may
quote the pattern's groups, so that the mend comes from the message itself.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stepwell
from stepwell.data.checks import check_data
from stepwell.engines import get_engine
from stepwell.spec import load_spec, parse_overrides
from stepwell.storage.snapshots import store_code
from support import command_spec, houses, pictures, run_command, save, write
from support.advice import found, refusal

TABLE = {"data": {"source": "t.csv", "target": "y"}}
COMMAND = {"train": {"command": "echo {x}"}, "tune": {"metric": "loss", "space": {"x": [1, 2]}}}
NEAREST = r"Did you mean '(.*?)'"
FIRST = r"Choose from '(.*?)'"
X = "tune.space.x="
SIDECAR = "{name: proxy, image: 'proxy:1', restartPolicy: Always}"


def loaded(base, keys, check_data=None):
    return load_spec(base, parse_overrides(filter(None, keys.split(" & "))), check_data)


def follow(accept, wrong, advice, mended):
    accept(found(advice, refusal(accept, wrong)).expand(mended))


def rows(*table):
    names = ("wrong", "advice", "mended")
    return pytest.mark.parametrize(names, table, ids=[wrong for wrong, *_ in table])


@rows(
    ("trian.epochs=3", NEAREST, r"\1.epochs=3"),
    ("train.epoch=3", NEAREST, r"train.\1=3"),
    ("train.zzz=3", FIRST, r"train.\1=tabular"),
    ("train.params.widht=8", NEAREST, r"train.params.\1=8"),
    ("train.model=tabluar", NEAREST, r"train.model=\1"),
    ("train.model=model.py", r"function, as (\S+),", r"train.model=\1"),
    ("tune.algorithm=randon", NEAREST, r"tune.algorithm=\1"),
    ("tune.algorithm=hyperband", FIRST, r"tune.algorithm=\1"),
    ("tune.ignore=not_learning", NEAREST, r"tune.ignore=\1"),
    ("tune.metric=rsme", NEAREST, r"tune.metric=\1"),
    ("tune.metric=r2 & tune.goal=minimize", r"is to (\w+)", r"tune.metric=r2 & tune.goal=\1"),
    ("data.task=regression & tune.metric=auc", FIRST, r"data.task=regression & tune.metric=\1"),
    (
        "data.task=regression & tune.metric=auc",
        r"or change (data\.task)",
        r"\1=classification & tune.metric=auc",
    ),
    (
        "data.task=regression & train.balance=true",
        r"use (data\.\w+)",
        r"data.task=regression & \1=w",
    ),
    ("data.types.y=categorical", r"Use (\S+) to say", r"\1=classification"),
    (
        "data.target=[y, z] & data.task=classification",
        "one at a time",
        "data.task=classification",
    ),
    ("data.encoding=ansi8", r"Try (\S+) or (\S+)\.", r"data.encoding=\2"),
    ("data.delimiter=;;", r"such as '(.)'", r"data.delimiter=\1"),
    ("data.target={a: 1}", "a list of names", "data.target=[a, b]"),
    (
        "data.images=file & data.image_folder=s3://lab/a",
        "a path from the table's folder",
        "data.images=file & data.image_folder=a",
    ),
    ("data.header=0", "counted from 1", "data.header=1"),
    ("data.split={validation: 0.5, test: 0.5}", "less than 1", "data.split={test: 0.5}"),
    ("data.split={group: a, time: b}", r"one of (\w+)", r"data.split={\1: a}"),
    ("data.image_folder=a", r"needs (data\.\w+)", r"data.image_folder=a & \1=file"),
    ("data.images=file & data.format=table", r"Drop data\.format", "data.images=file"),
    ("data.access=mount & store=s3://lab/s", "must be a folder", "data.access=mount & store=s"),
    (
        "train.resources.gpu=2",
        r"(\S+): should be (\d)",
        r"train.resources.gpu=2 & \1=\2",
    ),
    ("train.resources.gpu=1.5", r"such as ([\d.]+)", r"train.resources.gpu=\1"),
    ("train.resources.memory=4GB", r"such as \S+ or (\w+)", r"train.resources.memory=\1"),
    ("train.timeout=1 hour", r"such as (\w+)", r"train.timeout=\1"),
    (
        "train.setup=true",
        r"needs a (train\.\w+)",
        r"train.setup=true & \1=true & tune.metric=loss",
    ),
    ("register.require.rmse=6", 'such as (".*?")', r"register.require.rmse=\1"),
    ("name=my model", "letters, digits", "name=my-model"),
    ("train.epochs", r"such as (\S+),", r"\1"),
    ("store=minio://lab/s", r"write (\S+)BUCKET/PATH", r"store=\1lab/s"),
    ("store=s3://me:key@lab/s", "without a host or keys", "store=s3://lab/s"),
    ("data.endpoint=s3.example", r"start with (\S+)", r"data.endpoint=\1s3.example"),
    ("data.endpoint=https://s3.example/lab", "not have a path", "data.endpoint=https://s3.example"),
    ("data.endpoint=https://a:b@s3.example", "not hold keys", "data.endpoint=https://s3.example"),
)
def test_a_table(wrong, advice, mended):
    follow(lambda keys: loaded(TABLE, keys), wrong, advice, mended)


@rows(
    ("tune.metric=null", r"(\S+): is required: name", r"\1=loss"),
    ("tune.metric=score", r"(\S+): is required.* or (\w+)\?", r"tune.metric=score & \1=\2"),
    ("tune.space=null & tune.trials=5", r"(\S+): is required", r"\1={x: [1]} & tune.trials=5"),
    ("evaluate.metric=acc", r"(\S+): is required by", r"evaluate.metric=acc & \1=true"),
    (X + "{min: 0.9, max: 0.1}", "Swap them", X + "{min: 0.1, max: 0.9}"),
    (X + "{min: 0.5, max: 0.5}", r"value in (\S+)\.", r"tune.space=null & \1.x=0.5"),
    (X + "{min: 0.0, max: 0.5, log: true}", "above 0", X + "{min: 0.01, max: 0.5, log: true}"),
    (X + "{min: 1, max: 9, log: true, step: 2}", "not both", X + "{min: 1, max: 9, step: 2}"),
    (X + "{min: 1, max: 9, step: 20}", "at most max - min", X + "{min: 1, max: 9, step: 8}"),
    (X + "3", r"such as (\{.*?\})", X + r"\1"),
    (
        X + "{min: 0.1, max: 0.5} & tune.algorithm=grid",
        "a range with a step",
        X + "{min: 0.1, max: 0.5, step: 0.1} & tune.algorithm=grid",
    ),
    (
        X + "{min: 1, max: 999999} & tune.algorithm=grid",
        r"Use (\w+) or",
        X + r"{min: 1, max: 999999} & tune.algorithm=\1",
    ),
    ("tune.settings.a=1", "(katib/)NAME", r"tune.settings.a=1 & tune.algorithm=\1tpe"),
    ("tune.pattern=loss", "needs one group", "tune.pattern=loss (.*)"),
    ("train.model=tabular", "Keep one", ""),
    ("train.outputs=out**.pt", r"as in (\S+),", r"train.outputs=['\1']"),
    ("train.outputs=../model.pt", "inside the working folder", "train.outputs=model.pt"),
    ("train.image=Lab/Torch 2", r"registry, as (\S+),", r"train.image=\1"),
    ("train.image=Lab/Torch 3", r"Apptainer image, as (\S+)\.$", r"train.image=\1"),
    ("train.image=/sif/${USER}.sif", "Write the path out", "train.image=/sif/ada.sif"),
    ("train.image=a.sif & slurm.container=b.sif", "Keep one", "train.image=a.sif"),
    ("slurm.mem=4G", r"Set (\S+)\.", r"\1=4G"),
    ("slurm.cpus_per_task=4", r"Set (\S+)\.", r"\1=4"),
    ("slurm.gpus=2", r"Set (\S+)\.", r"\1=2"),
    ("slurm.time=4 hours", r"such as \S+ \S+ or (\S+),", r"slurm.time=\1"),
    ("slurm.array=long", r"such as (\w+)", r"slurm.array=\1"),
    ("slurm.modules=cuda 12", r"such as (\S+),", r"slurm.modules=\1"),
    ("slurm.gpu_type=a100:2", r"such as (\w+)", r"slurm.gpu_type=\1"),
    ("slurm.scratch=scratch", r", as (\S+),", r"slurm.scratch=\1"),
    ("slurm.container=docker://a", "should be a path", "slurm.container=a.sif"),
    ("slurm.directives=['=']", r", as (\S+),", r"slurm.directives=[\1]"),
    ("slurm.directives=[-q a -C b]", "each by itself", "slurm.directives=[-q a, -C b]"),
    ("kubeflow.volumes.eos=eos", "an absolute path", "kubeflow.volumes.eos=/eos"),
    (
        "kubeflow.pod_template.spec.initContainers=[{name: a}]",
        "needs an image",
        "kubeflow.pod_template.spec.initContainers=[{name: a, image: b}]",
    ),
    ("kubeflow.image=my app", r"such as (\S+),", r"kubeflow.image=\1"),
    ("kubeflow.labels={kueue.x-k8s.io/queue-name: a}", r"Set (\S+)\.", r"\1=a"),
    (
        "kubeflow.tolerations=[{operator: Exists, value: a}]",
        r"operator (\w+) and no value",
        r"kubeflow.tolerations=[{operator: \1}]",
    ),
    (
        f"kubeflow.pod_template.spec.containers=[{SIDECAR}]",
        r"sidecar into (\S+), with restartPolicy: Always",
        rf"kubeflow.pod_template.\1=[{SIDECAR}]",
    ),
)
def test_a_command(wrong, advice, mended):
    follow(lambda keys: loaded(COMMAND, keys), wrong, advice, mended)


@rows(
    ("", r"(\S+): .*name the column to predict", r"\1=price"),
    ("data.source=tabel.csv & data.target=price", NEAREST, r"data.source=\1 & data.target=price"),
    (
        "data.source=a.npz & data.images=x",
        r"Name an array in (\S+)\.",
        r"data.source=a.npz & \1=x",
    ),
    (
        "data={source: photos} & train.model=hf:a b",
        r"Hugging Face as (hf:)",
        r"data={source: photos} & train.model=\1lab/net",
    ),
)
def test_with_the_data_at_hand(wrong, advice, mended):
    save(houses(60)), pictures("photos", each=2)
    np.savez("a.npz", x=np.zeros((20, 8, 8)), y=np.arange(20) % 2)
    follow(lambda keys: loaded("table.csv", keys, check_data), wrong, advice, mended)


@pytest.mark.parametrize(
    ("directive", "value"),
    [
        *(("--time=01:30:00", "90m"), ("--cpus-per-task=3", 3), ("--gpus-per-task=2", 2)),
        *(("--ntasks=6", 6), ("--array=0-3", "true")),
    ],
)
def test_a_refused_directive_names_the_key_that_asks_for_the_same(directive, value):
    message = refusal(loaded, COMMAND, f"slurm.directives=[{directive}]")
    key = found(r"(?:set by|follows from) ([\w.]*\w)", message)[1]
    script = get_engine("slurm").dry_run(loaded(COMMAND, f"tune.trials=20 & {key}={value}"), None)
    assert f"#SBATCH {directive}\n" in script


TRADEOFF = "tune.tradeoff.ms=minimize & "


@rows(
    (
        "tune.target=< 0.1",
        r"^tune.target: should be the number alone, (\S+)\. [^\n]*$",
        r"tune.target=\1",
    ),
    ("tune.warm_start=true", r"^tune.warm_start: cannot be true. Leave it out[^\n]*$", ""),
    (
        "tune.warm_start=[a]",
        r"^tune.warm_start: should be a run's id or (\w+),",
        r"tune.warm_start=\1",
    ),
    ("tune.confirm=11", r"^tune.confirm: should be at most (\d+), not 11.$", r"tune.confirm=\1"),
    ("tune.tradeoff=ms", r"as in (\{.*\})", r"tune.tradeoff=\1"),
    (TRADEOFF + "tune.tradeoff.mb=minimize", r"limit in (\S+)\.$", TRADEOFF + r"\1.mb=< 9"),
    ("tune.tradeoff.loss=minimize", r"tuned metric itself. Name another one", TRADEOFF),
    (TRADEOFF + "tune.algorithm=cmaes", r"Remove tune.algorithm\.", TRADEOFF),
    (TRADEOFF + "tune.algorithm=katib/tpe", r"Remove tune.algorithm\.", TRADEOFF),
    (
        TRADEOFF + "tune.early_stopping=asha",
        r"Set it to (\w+)",
        TRADEOFF + r"tune.early_stopping=\1",
    ),
)
def test_the_limits_of_a_search(wrong, advice, mended):
    follow(lambda keys: loaded(COMMAND, keys), wrong, advice, mended)


@rows(
    ("tune.require.maee=< 3", NEAREST, r"tune.require.\1=< 3"),
    ("tune.tradeoff.maee=minimize", NEAREST, r"tune.tradeoff.\1=minimize"),
    ("tune.tradeoff.r2=minimize", r"r2 is to (\w+)", r"tune.tradeoff.r2=\1"),
    ("tune.require.auc=> 0.9", r"Choose from '\w+', '(\w+)'", r"tune.require.\1=< 3"),
    ("tune.tradeoff.rmse=minimize", "Name another one", "tune.tradeoff.mae=minimize"),
)
def test_the_limits_of_the_built_in_loops_search(wrong, advice, mended):
    follow(lambda keys: loaded(TABLE, f"data.task=regression & {keys}"), wrong, advice, mended)


KATIB = "tune.algorithm=katib/"
WHOLE_LOG = X + "{min: 1, max: 99, log: true}"


@rows(
    (KATIB + "hyperband", r"Stepwell's own (\w+)", r"tune.algorithm=\1"),
    (KATIB + "pbt", "Choose another", KATIB + "tpe"),
    (KATIB + "grid & tune.trials=9", r"at most (\d+)", KATIB + r"grid & tune.trials=\1"),
    (KATIB + "tpe & tune.space={a$: [1]}", "Rename", KATIB + "tpe & tune.space={a: [1]}"),
    (
        f"{KATIB}cmaes & {X}{{min: 1, max: 9}}",
        "two parameters that are ranges",
        f"{KATIB}cmaes & {X}{{min: 1, max: 9}} & tune.space.y={{min: 1, max: 9}}",
    ),
    (
        f"{KATIB}bayesianoptimization & {WHOLE_LOG}",
        "Remove log: true",
        f"{KATIB}bayesianoptimization & {X}{{min: 1, max: 99}}",
    ),
    (
        f"{KATIB}bayesianoptimization & {X}{{min: 1, max: 9, step: 4}}",
        "Give a list",
        f"{KATIB}bayesianoptimization & {X}[1, 5, 9]",
    ),
    (
        f"{KATIB}multivariate-tpe & {X}{{min: 1e-14, max: 0.1, log: true}}",
        r"at (\S+)\. Raise min",
        rf"{KATIB}multivariate-tpe & {X}{{min: \1, max: 0.1, log: true}}",
    ),
    (
        f"{KATIB}random & {X}{{min: 0, max: 9000, step: 2}}",
        "larger step",
        f"{KATIB}random & {X}{{min: 0, max: 9000, step: 10}}",
    ),
)
def test_katibs_algorithms(wrong, advice, mended):
    require = get_engine("kubeflow").require_algorithm
    follow(lambda keys: require(loaded(COMMAND, keys)), wrong, advice, mended)


def test_an_engine_without_katib_names_one_that_has_it_and_the_algorithms_that_it_has():
    spec = loaded(COMMAND, KATIB + "tpe & tune.settings.gamma=0.2")
    message = refusal(get_engine("local").require_algorithm, spec)
    get_engine(found(r"--on (\w+)", message)[1]).require_algorithm(spec)
    names, key = found(r"own algorithms: (.*), and without (\S+)\.", message).groups()
    for name in names.split(", "):
        mended = loaded(spec.as_given(), f"tune.algorithm={name} & {key}=null")
        get_engine("local").require_algorithm(mended)


def test_a_secret_reaches_the_command_from_the_shell(monkeypatch):
    token = "hf_0123456789abcdef"
    assert "HF_TOKEN in your shell" in refusal(run_command, "true", {"train.env.HF_TOKEN": token})
    monkeypatch.setenv("HF_TOKEN", token)
    assert run_command("echo loss=${#HF_TOKEN}")["baseline"]["value"] == len(token)


def test_a_table_in_memory_is_saved_to_a_file():
    table = pd.DataFrame({"x": range(60), "y": np.arange(60) / 2})
    assert "Save a table to a file" in refusal(stepwell.check, table, target="y")
    assert {each["result"] for each in stepwell.check(save(table), target="y")} == {"ok"}


def test_code_that_is_too_large_is_ignored_or_named_as_data():
    project = command_spec("echo loss=1")
    write({"project/big.txt": ""})
    with Path("project/big.txt").open("r+b") as file:
        file.truncate(51 << 20)

    def code(**keys):
        return next(c for c in stepwell.check(project, set=keys) if c["check"] == "code")

    advice = r"with '(.*?)'.* without in (\S+), and its data as (\S+)\."
    largest, ignore_file, key = found(advice, code()["message"]).groups()
    assert code(**{key: f"project/{largest}"})["result"] == "ok"
    write({f"project/{ignore_file}": largest})
    assert code()["result"] == "ok"


def test_a_script_is_named_in_the_spec_that_the_message_shows():
    write({"project/train.py": "import sys; print('val_loss:', sys.argv[2])"})
    message = refusal(stepwell.run, "project/train.py")
    file, example = found(r"in a (\S+) beside it, and run that folder:\n(.*)", message).groups()
    write({f"project/{file}": example})
    assert stepwell.run("project", until="train", quiet=True)["baseline"]["value"] == 0.001


def test_an_empty_spec_names_the_least_that_it_needs():
    write({"stepwell.yaml": ""})
    section, key = found(r"at least (\w+)\.(\w+)", refusal(load_spec, ".")).groups()
    write({"stepwell.yaml": f"{section}: {{{key}: photos}}"})
    assert load_spec(".").model == "cnn"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("data:\n\tsource: photos\n", "Line 2 is indented with a tab. Use spaces"),
        ("name:\xa0pets\ndata:\n source: photos\n", "Line 1 has a no-break space"),
        ("```yaml\ndata:\n source: photos\n```\n", "Delete the lines that begin with ```"),
    ],
)
def test_a_slip_of_pasting_is_named(text, advice):
    write({"stepwell.yaml": text})
    found(advice, refusal(load_spec, "."))
    lines = (line for line in text.splitlines() if not line.startswith("```"))
    write({"stepwell.yaml": "\n".join(lines).replace("\t", " ").replace("\xa0", " ")})
    assert load_spec(".").model == "cnn"


def test_a_model_file_that_is_ignored_is_taken_back_in():
    write({"model.py": "", ".gitignore": "*.py"})
    spec = loaded(TABLE, "train.model=model.py:build")
    write({found(r"because (\S+) or", refusal(store_code, spec))[1]: ""})
    assert store_code(spec)
