"""The advice in findings about trainings, and in the lines that follow a stop."""

import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

import pytest
from typer.testing import CliRunner

from advice.made_up_cluster import MadeUpCluster
from stepwell.cli.commands import app
from stepwell.engines import ENGINES
from stepwell.errors import Cause, NoRoomError
from stepwell.reporting.next_steps import steps_after_stop
from stepwell.spec import in_seconds
from stepwell.spec.plugins import GATES
from stepwell.storage.records.trial import Usage
from stepwell.storage.trial import Failure
from support import TINY, command_spec, houses, last_run, save, write


class Advice(NamedTuple):
    """`project/` is run, and its finding `says` this. After `mend` and `follow`, it is gone."""

    code: str
    says: str  # a regular expression, whose groups fill the braces in `follow`
    follow: str  # a command line, without "stepwell"
    command: str = "true"
    settings: dict = {}  # noqa: RUF012
    files: dict = {}  # noqa: RUF012
    mend: dict = {}  # noqa: RUF012 - files to write
    cluster: Callable | None = None  # the outcome of each training on a MadeUpCluster


PASTED = r"\n  stepwell (.*)\n"
SCRIPT, PYTHON = "bash train.sh {x}", "python train.py"
SAVES = "echo 1 > $RESULT_DIR/model/m"
SAVES_TOKEN = "echo loss=1; printf hf_MADEUPX%027d 1 > $RESULT_DIR/model/m.pt"
ONE = {"train.params.x": 1}
GPU = {"train.resources.gpu": 1}


def script(text):
    return {"project/train.sh": text}


def python(text, **others):
    return {"project/train.py": f"{text}\nopen('m.pt', 'w').write('1')\nprint('loss=1')"} | others


def grid(values, ramp=(), **more):
    """Its baseline has x = 1."""
    search = {"tune.space.x": list(values), "tune.algorithm": "grid", "tune.ramp": list(ramp)}
    return ONE | search | {key.replace("__", "."): value for key, value in more.items()}


def rows(first, end):
    return "x\n" + "".join(f"{number:030}\n" for number in range(first, end))


def above(limit, then):
    """A command that works up to x = limit."""
    return f"if (( {{x}} > {limit} )); then {then}; fi; echo loss={{x}}"


def fails(cause, error, unless, from_outside=False):
    return lambda spec, trial: None if unless(spec) else Failure(cause, error, from_outside)


def uses(gpu=lambda spec: None):
    usage = {"cpu": 1.2, "memory": 1 << 30, "gpu_samples": 50}
    return lambda spec, trial: {"usage": Usage(gpu=gpu(spec), **usage)}


def is_mended(spec):
    return Path("mended").exists()


def hourly(spec, trial):
    return None


MENDED = {"mended": ""}
NO_MEMORY, NO_GPU_MEMORY = "echo MemoryError; exit 1", "echo CUDA out of memory; exit 1"
FULL_SCRATCH = str(NoRoomError(28, "its scratch folder in /tmp"))
BUDGET = grid(range(2, 22), [1, 2], tune__budget__hours=10)
SPENT = grid(range(2, 8), [1, 2], tune__budget__hours=1.5)
IMPORTS = "import sys; sys.path.append({!r}); import {}"
OUTPUTS = {"train.outputs": ["m.pt"]}
CURVE = "for n in 1 2 3 4 5 6; do echo loss=$(( {} )); done"

# fmt: off
FAILURES = [
    Advice("crashed", "Check the code", "resume", SCRIPT, ONE,
           script("exit 1"), script("echo loss=1")),
    Advice("crashed", "parameters in train.params", "resume --set train.params.x=0",
           above(0, "exit 1"), ONE),
    Advice("crashed", "parameters in tune.space", "rerun --set tune.space.x=[0]",
           above(1, "exit 1"), grid([2, 3])),
    Advice("crashed", r"x ≥ 7 crashed.*Lower that bound", "rerun --set tune.space.x=[5,6]",
           settings=grid(range(1, 13), tune__max_failed=1),
           cluster=lambda _, t: t.record.params["x"] > 6 and Failure(Cause.CRASHED, "it broke")),
    Advice("crashed", "a line !NAME in .stepwellignore", "resume", PYTHON, {},
           python("open('.vocabulary')") | {"project/.vocabulary": ""},
           {"project/.stepwellignore": "!.vocabulary"}),
    Advice("crashed", "Name data in data.source", "resume --set data.source=project/data", PYTHON,
           {}, python("open('data/a')") | {"project/data/a": "", "project/.gitignore": "data"}),
    Advice("diverged", "Check train.params", "resume --set train.params.x=0",
           above(0, "echo loss=nan; exit"), ONE),
    Advice("out-of-memory", "Ask less in train.params", "resume --set train.params.x=0",
           above(0, NO_MEMORY), ONE),
    Advice("out-of-memory", "smaller batch or model in tune.space", "rerun --set tune.space.x=[0]",
           above(1, NO_GPU_MEMORY), grid([2])),
    Advice("out-of-memory", "a GPU with more memory", "resume --set slurm.gpu_type=a100",
           cluster=fails("out-of-memory", "CUDA out of memory", lambda s: s.slurm.gpu_type)),
    Advice("out-of-memory", "raise train.resources.memory",
           "resume --set train.resources.memory=16Gi",
           cluster=fails("out-of-memory", "it was killed", lambda s: s.train.resources.memory)),
    Advice("timeout", "Raise train.timeout", "resume --set train.timeout=1h",
           "sleep 1.5; echo loss=1", {"train.timeout": "1s"}),
    Advice("timeout", "ask less in train.params", "resume --set train.params.x=0",
           settings=ONE, cluster=fails("timeout", "it ran on", lambda s: not s.train.params["x"])),
    Advice("timeout", "Raise slurm.time", "resume --set slurm.time=2h",
           cluster=fails("timeout", "its job ended", lambda s: s.slurm.time)),
    Advice("evicted", "Raise train.restarts", "resume --set train.restarts=2",
           "echo >> $TRIES; (( $(wc -l < $TRIES) > 3 )) || kill $$; echo loss=1",
           {"train.restarts": 0}),
    Advice("evicted", "train.resources.disk", "resume --set train.resources.disk=99Gi",
           cluster=fails("evicted", "it used up its disk", lambda s: s.train.resources.disk, True)),
    Advice("cannot-start", "Check train.command", "resume --set 'train.command=echo loss=1'",
           "eco loss=1"),
    Advice("cannot-start", "and train.setup", "resume --set train.setup=true",
           "echo loss=1", {"train.setup": "activate"}),
    Advice("cannot-start", "all it needs is installed", "resume", PYTHON,
           {"train.setup": "export PYTHONPATH=$TRIES"}, python("import lacking"),
           {"tries/lacking.py": ""}),
    Advice("cannot-start", "train.image names the image", "resume --set train.image=python:3",
           cluster=fails("cannot-start", "python: command not found", lambda s: s.train.image)),
    Advice("storage", "Check the store", "resume", mend=MENDED,
           cluster=fails("storage", "access is denied", is_mended)),
    Advice("storage", "Raise `ulimit -f`", "resume --set 'train.setup=ulimit -f 99999'",
           "head -c 99999 /dev/zero > m.pt; echo loss=1", {"train.setup": "ulimit -f 9"}),
    Advice("storage", "raise train.resources.disk", "resume --set train.resources.disk=99Gi",
           cluster=fails("storage", FULL_SCRATCH, lambda s: s.train.resources.disk)),
    Advice("queue-timeout", "Ask for less in train.resources", "resume --set train.resources.gpu=0",
           settings=GPU, cluster=fails("queue-timeout", "no", lambda s: not s.train.resources.gpu)),
    Advice("queue-timeout", "raise tune.queue_timeout", "resume --set tune.queue_timeout=48h",
           cluster=fails("queue-timeout", "no", lambda s: in_seconds(s.tune.queue_timeout) > 1e5)),
    Advice("nothing-succeeded", "Mend what failed, and start a new run", "rerun", SCRIPT,
           ONE | {"tune.ignore": ["crashed"]}, script("exit 1"), script("echo loss=1")),
]

OUTSIDE = [
    Advice("cannot-start", PASTED, "{}", PYTHON, OUTPUTS,
           python(IMPORTS.format("..", "common.tools")) | {"common/tools.py": ""}),
    Advice("cannot-start", PASTED, "{}", PYTHON, {"train.setup": "test -e train.py"},
           python(IMPORTS.format("../common", "tools")) | {"common/tools.py": ""}),
    Advice("cannot-start", PASTED, "{}", PYTHON, {},
           python("import tools") | {"tools.py": ""}),
    Advice("crashed", PASTED, "{}", PYTHON, ONE,
           python("open('../config.yaml'); open('config.json')") | {"config.yaml": ""}),
    Advice("crashed", PASTED, "{}", PYTHON, {"train.code": "inner"},
           {"project/inner/train.py": "import pathlib; print('loss=1', "
            "(pathlib.Path(__file__).resolve().parents[2] / 'a/b').read_text())", "a/b": ""}),
    Advice("cannot-start", PASTED, "{}", "echo loss=$LOSS", {"train.setup": "source ../env.sh"},
           {"env.sh": "LOSS=1"}),
    Advice("crashed", r"\n  stepwell (rerun .*)\n", "{}", above(1, "cat ../words"), grid([2]),
           {"words": ""}),
    Advice("crashed", r"\n  stepwell (.* data.source=.*)\n", "{}", "cat ../data/a", {},
           {"data/a": "loss=1\n"}),
    Advice("crashed", "set train.code to a folder that holds both, and begin train.setup with cd",
           "resume --set train.code=. --set 'train.setup=cd project'", "cat ../a", {},
           mend={"a": "loss=1\n"}),
]

GATED = [
    Advice("no-model", r"Save it under \$RESULT_DIR/model", "rerun", SCRIPT, ONE,
           script("echo loss=1"), script(f"echo loss=1; {SAVES}")),
    Advice("no-model", "name its files in train.outputs", "resume --set train.outputs=m.pt",
           PYTHON, {}, python("")),
    Advice("no-model", "Check the names in train.outputs", "resume --set train.outputs=m.pt",
           PYTHON, {"train.outputs": ["m.pt", "n.pt"]}, python("")),
    Advice("not-learning", "Check the learning rate", "resume --set train.params.x=1",
           CURVE.format("9 - {x} * n"), {"train.params.x": 0}),
    Advice("not-learning", "tune.goal", "resume --set tune.goal=maximize", CURVE.format("n")),
    Advice("leak", "no input gives the target away", "rerun", SCRIPT,
           ONE | {"tune.metric": "acc"}, script("echo acc=1"), script("echo acc=0.9")),
    Advice("params-ignored", r"Put (\S+) or {args} into train.command",
           "rerun --trials 3 --set 'train.command=bash train.sh {}'", "bash train.sh",
           grid([2, 3, 4]), script(CURVE.format("${1:-1} * 9 - n"))),
    Advice("params-ignored", "name the script's config in train.config",
           "rerun --set train.config=a/b/c.json", "bash train.sh", grid([2, 3, 4]),
           script("x=$(cat a/*/* | tr -dc 0-9); " + CURVE.format("x * 9 - n"))
           | {"project/a/b/c.json": '{"x": 1}'}),
    Advice("params-ignored", "check that the script uses it", "rerun", SCRIPT, grid([2, 3, 4]),
           script(CURVE.format("9 - n")), script(CURVE.format("$1 * 9 - n"))),
    Advice("best-at-edge", "lower end, 20.* Widen tune.space there",
           "rerun --set tune.space.x=[1,2,3,4,5,6,7,8,9,10,20,30]", settings=grid(range(20, 32)),
           cluster=lambda _, trial: {"value": abs(trial.record.params["x"] - 5)}),
    Advice("within-noise", "they do not reach the training", "rerun", settings=grid(range(2, 18)),
           mend=MENDED, cluster=lambda spec, trial: {
               "value": Random(x := trial.record.params["x"]).random() + x * is_mended(spec)}),
    Advice("oversized-request", r"Lower train.resources.cpu to (\d+)",
           "rerun --set train.resources.cpu={}", settings={"train.resources.cpu": 8},
           cluster=uses()),
    Advice("oversized-request", r"Lower train.resources.memory to (\w+)",
           "rerun --set train.resources.memory={}", settings={"train.resources.memory": "64Gi"},
           cluster=uses()),
    Advice("gpu-idle", "Move the model and its batches to the GPU", "resume",
           settings=GPU | grid([2]), mend=MENDED, cluster=uses(lambda s: 0.9 * is_mended(s))),
    Advice("gpu-idle", "set train.resources.gpu to 0", "resume --set train.resources.gpu=0",
           settings=GPU | grid([2]), cluster=uses(lambda _: 0)),
    Advice("gpu-idle", "Use larger batches", "resume --set train.params.x=9",
           settings=GPU | ONE, cluster=uses(lambda s: s.train.params["x"] / 10)),
    Advice("gpu-idle", "ask for less in train.resources.gpu", "rerun --set train.resources.gpu=1",
           settings={"train.resources.gpu": 4},
           cluster=uses(lambda s: 0.4 / s.train.resources.gpu)),
    Advice("over-budget", r"Lower tune.trials to about (\d+)", "resume --trials {}",
           settings=BUDGET, cluster=hourly),
    Advice("over-budget", "raise tune.parallel", "resume --set tune.parallel=20",
           settings=BUDGET, cluster=hourly),
    Advice("over-budget", r"raise the budget to (\S+)\.", "resume --set tune.budget.hours={}",
           settings=BUDGET, cluster=hourly),
    Advice("over-budget", r"resume with a higher (\S+)\.", "resume --set {}=9",
           settings=SPENT, cluster=hourly),
    Advice("over-budget", r"The best so far is taken.* with a higher (\S+)\.", "resume --set {}=9",
           settings=SPENT | {"tune.ramp": []}, cluster=hourly),
]
SETTING = r"(--set .*)\n"
ZERO = "for n in 3 2 1; do echo loss=$(( {x} > 2 ? 0 : n ))e-{x}; done"
OVERFITS = "echo loss=0.$(( 5 - {x} )); echo loss=0.$(( 5 + {x} ))"
METRICS = [
    Advice("metric-missing", f"Did you mean.*{SETTING}", "resume {}", "echo aux_loss=1"),
    Advice("metric-missing", f"is the value: {SETTING}", "resume {}", "echo 'a loss near 0.5'"),
    Advice("metric-missing", f"that file: {SETTING}", "resume {}", "echo loss=1 > $LOG_DIR/a.txt"),
    Advice("metric-missing", f"instead: {SETTING}", "resume {}", "echo Objective: 1; echo f1=1"),
    Advice("metric-missing", "Print a line such as loss=0.5", "resume", "bash train.sh", {},
           script(""), script("echo loss=0.5")),
    Advice("metric-ambiguous", f"'loss' is 1.*{SETTING}", "resume {}",
           "echo loss=1; echo Test loss=2"),
    Advice("metric-ambiguous", f"'Test loss' is 2.*{SETTING}", "resume {}",
           "echo Train loss=1; echo Test loss=2"),
    Advice("cannot-start", r"write to (\S+), and name that",
           "resume --set 'train.command=echo loss=1 > {0}' --set 'tune.metrics_file={0}'",
           settings={"tune.metrics_file": "/katib/a.log"}),
    Advice("suspect-result", "keep tune.space out", "rerun --set tune.space.x=[2]", ZERO,
           grid([2, 3])),
    Advice("suspect-result", "Have the script fail", "rerun", SCRIPT, grid([2, 3]),
           script(ZERO.replace("{x}", "$1")), script("(( $1 < 3 )) && echo loss=0.$1")),
    Advice("last-not-best", "rerun with (--set tune.value=best)", "rerun {}", OVERFITS, grid([2])),
    Advice("last-not-best", "tune.value: last", "rerun --set tune.value=last", OVERFITS, grid([2])),
    Advice("tuned-on-test", "name it in tune.metric", "rerun --set tune.metric=test_loss",
           "echo Test loss: 1"),
    Advice("tuned-on-test", "a validation value too", "rerun", "bash train.sh", {},
           script("echo Test loss: 1"), script("echo Test loss: 1, val loss: 2")),
    Advice("test-not-held-out", r"--ignore (\S+)\.", "rerun --set tune.ignore={}",
           "echo Test loss: {x}", grid([2], evaluate__command="echo loss=1")),
    Advice("test-not-held-out", "report a validation value, and tune by that", "rerun",
           SCRIPT, grid([2], evaluate__command="echo loss=1"),
           script("echo Test loss: $1"), script("echo Test loss: 1, val loss: $1")),
    Advice("duplicates", "5 test rows.*Remove the copies", "rerun", "echo loss=1",
           {"data.source": "../data"}, {"data/a.csv": rows(0, 9), "data/test/a.csv": rows(4, 9)},
           {"data/a.csv": rows(0, 4)}),
    Advice("secret-saved", "Leave it out of what the script saves", "resume", SCRIPT, ONE,
           script(SAVES_TOKEN), script(f"echo loss=1; {SAVES}")),
    Advice("secret-saved", "rerun with (--set tune.ignore=secret-saved)", "rerun {}", SAVES_TOKEN),
    Advice("data-changed", r"have it use \$DATA_DIR",
           "rerun --set 'train.command=echo 1 >> $DATA_DIR/tries; echo loss=1'",
           "echo 1 >> $TRIES; echo loss=1", {"data.source": "../tries"}, {"tries": ""}),
]
SLOW, FAST = "echo loss={x} ms=$(( 9 - {x} ))", {"tune.require": {"ms": "< 5"}}
LIMITS = [
    Advice("metric-unreported", r"print ms=VALUE", "resume", "bash train.sh", FAST,
           script("echo loss=1"), script("echo loss=1 ms=2")),
    Advice("infeasible", "a looser tune.require", "resume --set 'tune.require.ms=< 8'", SLOW,
           FAST | grid([2, 3])),
    Advice("infeasible", "with more --trials", "resume --trials 7", SLOW,
           FAST | grid([0, 1, 2, 3, 4, 5, -1], tune__trials=0)),
    Advice("infeasible", "another tune.space", "rerun --set tune.space.x=[6]", SLOW,
           FAST | grid([2, 3])),
]
# fmt: on
ADVICE = [*FAILURES, *OUTSIDE, *GATED, *METRICS, *LIMITS]
WITHOUT_ADVICE = {"constrained", "target-reached"}


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    monkeypatch.setitem(ENGINES, "made-up", "advice.made_up_cluster:MadeUpCluster")
    monkeypatch.setattr(MadeUpCluster, "outcome", None)
    monkeypatch.setenv("TRIES", str(Path("tries").resolve()))  # a place outside the snapshot


def stepwell(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def provoke(advice):
    write(advice.files)
    MadeUpCluster.outcome = advice.cluster
    project = command_spec(advice.command, advice.settings)
    return stepwell("run", project, "--on", "made-up" if advice.cluster else "local")


def messages(summary):
    return {f["code"]: f["message"] for f in summary["findings"] if f["level"] != "note"}


def test_every_cause_and_every_gate_has_a_row():
    assert {*Cause, *GATES} - WITHOUT_ADVICE <= {advice.code for advice in ADVICE}


@pytest.mark.parametrize("advice", ADVICE, ids=lambda advice: f"{advice.code}: {advice.follow}")
def test_the_advice_works(advice):
    before = messages(provoke(advice))
    found = re.search(advice.says, before.get(advice.code, ""))
    assert found, before
    write(advice.mend)
    summary = stepwell(*shlex.split(advice.follow.format(*found.groups())))
    assert (summary["status"], messages(summary).get(advice.code)) == ("succeeded", None)
    if "m.pt" in advice.settings.get("train.outputs", []):
        assert summary["model"]


@pytest.mark.parametrize(
    ("config", "reads"),
    [
        ("project/config.json", "config.json"),
        ("config.json", "../config.json"),
        ("project/conf/a.yaml", "conf/a.yaml"),
        ("config.yaml", "../config.yaml"),
    ],
)
def test_parameters_reach_their_config_once_the_folder_above_is_taken_in(config, reads):
    text = f"import json; open('../words'); print('loss=%d' % json.load(open({reads!r}))['x'])"
    files = {"project/train.py": text, "words": "", config: '{"x": 9}'}
    [message] = messages(provoke(Advice("", "", "", PYTHON, grid([2]), files))).values()
    assert re.search(PASTED, message), message
    summary = stepwell(*shlex.split(re.search(PASTED, message)[1]))
    assert [each["value"] for each in (summary["baseline"], *summary["trials"])] == [1, 2], summary


def test_a_package_that_is_not_installed_is_not_sought_beside_the_project():
    write({"other/lacking/__init__.py": ""})
    advice = Advice("", "", "", PYTHON, files=python("import lacking"))
    assert "train.code" not in messages(provoke(advice))["cannot-start"]


def test_an_error_of_several_lines_keeps_its_commands_whole():
    error = "it printed:\n  val loss 0.5\nTo read that:\n  stepwell resume r --set tune.metric=a"
    advice = Advice("", "", "", cluster=fails("metric-missing", error, is_mended))
    assert f"{error}\nIts log is " in messages(provoke(advice))["metric-missing"]


def test_a_hook_is_mended_and_the_run_resumed():
    network = "import torch\nbuild = lambda params, data: torch.nn.Linear(data.inputs, 1)\n"
    write({"model.py": f"{network}stepwell_loss = 1"})
    flags = [f"--set={key}={value}" for key, value in (TINY | {"train.params": {}}).items()]
    flags += ["--set=train.model=model.py:build", "--target=price", "--until=train"]
    assert (
        "Mend the hook" in messages(stepwell("run", str(save(houses(60))), *flags))["cannot-start"]
    )
    write({"model.py": network})
    assert stepwell("resume", "--until=train")["status"] == "succeeded"


def test_a_run_from_a_checkpoint_gets_more_epochs_or_starts_afresh():
    command = """
        done=$(cat $CHECKPOINT_DIR/n || echo 0); echo {x} > $CHECKPOINT_DIR/n
        (( done >= {x} )) || echo loss=$done"""
    first = provoke(Advice("", "", "", command, ONE))["run"]
    stopped = stepwell("rerun", first, "--from-checkpoint")
    assert "give this one more epochs" in messages(stopped)["metric-missing"]
    longer = stepwell("resume", "--set=train.params.x=2")
    [note] = (each["message"] for each in longer["findings"] if each["code"] == "started-from")
    afresh = stepwell("resume", *note.partition("To start afresh: ")[2].split())
    assert (longer["baseline"]["value"], afresh["baseline"]["value"]) == (1, 0)


BROKEN = "[ -e $TRIES -o $SUBID = baseline ] || exit 1; echo loss=$1"
# What each line after a stop asks for: new code, a mended environment, a flag, or nothing.
STOPS = {
    "baseline": (
        Advice("", "", "", SCRIPT, ONE, script("exit 1")),
        {"resume": script("echo loss=1")},
    ),
    "trials": (
        Advice("", "", "", SCRIPT, grid([2]), script(BROKEN)),
        {"rerun": script("echo loss=$1"), "resume": {"tries": ""}, "--ignore=crashed": {}},
    ),
    "budget": (
        Advice("", "", "", settings=SPENT, cluster=hourly),
        {"resume": {"project/stepwell.yaml": lambda t: t.replace("1.5", "9")}}
        | {"--ignore=over-budget": {}},
    ),
    "gate": (
        Advice(
            *("", "", ""),
            settings=GPU | grid(range(2, 10), [5]),
            cluster=lambda s, t: uses(lambda s: float(is_mended(s) or t.label == "baseline"))(s, t),
        ),
        {"rerun": MENDED, "--ignore=gpu-idle": {}},
    ),
    "test script": (
        Advice("", "", "", f"echo loss=1; {SAVES}", {"evaluate.command": "bash train.sh"}),
        {"resume": script("echo loss=1")},
    ),
}


@pytest.mark.parametrize(
    ("stop", "way"), [(stop, way) for stop, (_, ways) in STOPS.items() for way in ways]
)
def test_each_way_to_go_on_after_a_stop_works(stop, way):
    advice, ways = STOPS[stop]
    summary = provoke(advice)
    offered = [step.arguments for step in steps_after_stop(last_run(), summary)]
    by_way = {each[-1] if len(each) > 2 else each[0]: each for each in offered}
    assert list(by_way) == list(ways)
    write({f: to(Path(f).read_text()) if callable(to) else to for f, to in ways[way].items()})
    assert stepwell(*by_way[way])["status"] == "succeeded"
