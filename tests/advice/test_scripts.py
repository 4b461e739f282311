"""What Stepwell says about a user's own script and its command, followed."""

import re
import shlex
import warnings
from pathlib import Path

import pytest
import yaml

import stepwell
from rig.gitlab import Repository
from stepwell.runner.configs import Configs
from stepwell.spec import load_spec, parse_overrides
from stepwell.spec.scripts.misreadings import require_read_as_meant
from stepwell.storage.runs import create_run
from support import command_spec, run_command, write
from support.advice import finding, found, refusal, typed
from support.foreign import words

BOTH, X = [False, True], "tune.space.x"
LR, SAVES = "'--lr', type=float, default=0.1", "torch.save(net, 'model.pt')"
REPORTS = "print(f'val_loss={loss}')"


def script(*options, body=f"{REPORTS}; {SAVES}"):
    start = ["import argparse, json, os", "parser = argparse.ArgumentParser()"]
    lines = (f"parser.add_argument({each})" for each in options)
    return "\n".join([*start, *lines, "args = parser.parse_args()", body])


def checked(source, flags, settings):
    spec = load_spec(command_spec(f"python train.py {flags}", settings, train=source))
    require_read_as_meant(spec)
    return spec


TESTS_IT = script("'--x', default=False", body="if args.x: pass")
BY_WORD = script("'--x', type=lambda text: text == 'true'")
FIVE, SWITCH = "'--x', type=int, default=5", "'--x', action='store_true'"
LENIENT = script("'--a-b', type=int").replace("parse_args()", "parse_known_args()[0]")

# fmt: off
# The script, the flags and the keys; the advice; and those of the three that it changes.
COMMANDS = [
    (TESTS_IT, "--x {x}", {X: BOTH}, "the value '' for false", {"settings": {X: ["", True]}}),
    (BY_WORD, "{args}", {X: BOTH}, r"Write (--x {x}) into", {"flags": r"\1"}),
    (script(FIVE), "{args}", {X: [None, 1]}, "5. Write that in place", {"settings": {X: [5, 1]}}),
    (script(FIVE), "{args}", {X: [None, 1]}, "default None", {"source": script("'--x', type=int")}),
    (script(f"{SWITCH}, default=True"), "{args}", {X: BOTH}, "default False",
     {"source": script(SWITCH)}),
    (script("'--x'"), "{args} --x 3", {X: [1, 2]}, "Take it out", {"flags": "{args}"}),
    (LENIENT, "--a_b {a_b}", {"tune.space.a_b": [1, 2]}, r"Spell it (\S+),",
     {"flags": r"\1 {a_b}"}),
    ("", "{--dept}", {"tune.space.depth": [1]}, "Did you mean '(.*)'", {"flags": r"{--\1}"}),
    ("", "{dept}", {"tune.space.depth": [1]}, "Did you mean (.*)\\?", {"flags": r"\1"}),
    ("", "{args}", {X: [["a", "-v"]]}, r"as JSON, with (\S+)\.", {"flags": r"\1"}),
    ("", "{x}", {X: {"min": -1e308, "max": 1e308}}, r"between (\S+) and (\S+)\.",
     {"settings": r"tune.space.x={min: \1, max: \2}"}),
    ("", "{x}", {X: {"min": 0, "max": 1, "step": 1e-300}}, "a larger step",
     {"settings": {X: {"min": 0, "max": 1, "step": 0.1}}}),
    ("", "{x}", {X: {"min": 1, "max": 1 + 1e-15}}, "Widen it",
     {"settings": {X: {"min": 1, "max": 1.1}}}),
    ("", "{x}", {X: {"min": 1, "max": 1 + 1e-15}}, "list its values",
     {"settings": {X: [1, 1 + 1e-15]}}),
    ("", "{x}", {X: {"min": 0, "max": 1}}, r"write (\[.*?\])", {"settings": r"tune.space.x=\1"}),
    ("", "{x}", {X: {"min": 0, "max": 1}}, r"write (\{.*\})", {"settings": r"tune.space.x=\1"}),
    ("", "{args}", {X: list(range(200_000))}, "as a range",
     {"settings": {X: {"min": 0, "max": 199_999}}}),
    ("", "", {"tune.space": {"a": {"b": [1]}, "a.b": [2]}}, "Keep one",
     {"settings": {"tune.space": {"a.b": [2]}}}),
]
# fmt: on


@pytest.mark.parametrize("row", COMMANDS, ids=lambda row: row[3])
def test_a_command_that_is_mended_as_advised_is_accepted(row):
    source, flags, settings, advice, changes = row
    said = found(advice, refusal(checked, source, flags, settings))
    mended = {"source": source, "flags": flags, "settings": settings} | changes
    if isinstance(line := mended["settings"], str):
        [change] = parse_overrides([said.expand(line)])
        mended["settings"] = {change.key: change.value}
    checked(**mended | {"flags": said.expand(mended["flags"])})


def test_a_switch_of_the_built_in_model_is_listed():
    def loaded(values):
        photos = {"data": {"source": "photos", "format": "images"}}
        return load_spec(photos, parse_overrides([f"tune.space.mirror={values}"]))

    values = found(r"list those: (.*)\.", refusal(loaded, "{min: 0, max: 1}"))[1]
    assert loaded(values).space["mirror"] == BOTH


def test_flags_reach_another_shell_in_the_way_that_is_shown():
    def loaded(command):
        return load_spec(command_spec(command, {"train.params.x": "a b"}))

    command = found("another shell: (.*)", refusal(loaded, "bash -c 'show {args}'"))[1]
    assert words(loaded(command.replace("program", "show"))) == ["--x", "a b"]


@pytest.mark.parametrize("key", ["train.params.api_key", "slurm.directives"])
def test_a_secret_that_is_taken_out_of_the_spec_comes_from_the_shell(monkeypatch, key):
    secret = "tr0ub4dor"
    value = [f"--export=ALL,HF_TOKEN={secret}"] if key == "slurm.directives" else secret
    message = refusal(run_command, "true", {key: value})
    monkeypatch.setenv(variable := found(r"Remove .* export (\w+) in your", message)[1], secret)
    assert run_command(f"echo loss=${{#{variable}}}")["baseline"]["value"] == len(secret)


def test_a_file_that_held_a_secret_is_taken_in_once_it_reads_a_variable(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", token := "hf_" + "q7Zx0Lm3Vb" * 4)
    write({"project/train.sh": f"key={token}; echo loss=${{#key}}"})
    with pytest.warns(UserWarning, match="read the secret from a variable that you export"):
        stepwell.check(command_spec("bash train.sh"))
    write({"project/train.sh": "key=$HF_TOKEN; echo loss=${#key}"})
    assert run_command("bash train.sh")["baseline"]["value"] == len(token)


def obstacle(command, listed=None):
    return Configs(Path("project").resolve(), command, listed).obstacle("x")


@pytest.mark.parametrize(
    ("config", "text", "advice", "listed"),
    [
        ("../a.yaml", "x: 1", "Keep it in the project and name it by a relative path", None),
        ("a.yaml", "x: 1\n y: 2", "Mend that file", None),
        ("b.yaml", "y: 1", "name another file in train.config", ["a.yaml"]),
    ],
)
def test_a_config_is_put_right(config, text, advice, listed):
    write({"project/train.sh": "", f"project/{config}": text})
    assert advice in obstacle(f"run {config}")
    write({"project/a.yaml": "x: 1"})
    assert obstacle(f"run {config if listed else 'a.yaml'}", listed) is None


def test_a_parameter_that_no_config_has_is_passed_in_the_command():
    write({"project/a.yaml": "y: 1"})
    command = "last() { echo loss=${!#} | sed 's/=.*=/=/'; }; last a.yaml"
    stopped = stepwell.run(command_spec(command, {X: [7]}), until="train", quiet=True)
    ways = found(r"as (\S+) or Hydra's (\S+) does", finding(stopped, "cannot-start")).groups()
    for way in ways:
        mended = {"train.command": f"{command} {way}"}
        assert stepwell.resume(set=mended, until="train", quiet=True)["baseline"]["value"] == 7


@pytest.mark.parametrize("advice", [r"Give each change as (--set)", r"or use stepwell (\w+)\."])
def test_an_edit_reaches_a_run_that_knows_no_file(advice):
    create_run(load_spec(command_spec("echo loss=1")), "local").end("cancelled")
    command_spec("echo loss=2")
    with pytest.warns(UserWarning, match="is newer than") as said:
        stepwell.resume(until="preprocess", quiet=True)
    way = found(advice, str(said[0].message))[1]
    change = ["resume", way, "train.command=echo loss=2"]
    typed(*([way, "project"] if way == "run" else change), "--until=train")
    assert stepwell.status()["baseline"]["value"] == 2


def init(source=None, **options):
    """Its notes."""
    write({"train.py": source} if source else {})
    with warnings.catch_warnings(record=True, action="always") as caught:
        stepwell.init("train.py", **options)
    return " ".join(str(each.message) for each in caught)


GETS = "print('val_loss:', {})"
WRITES = f"import os; {GETS.format(7)}; os.system('echo 1 > m.bin')"
SEARCHED = {"tune.space.lr": [7], "train.params.lr": 7}
SHOWS_LAST = "import sys; " + GETS.format("sys.argv[-1].rpartition('=')[2]")

# fmt: off
# The script, the advice, and the keys that follow it. The baseline's value is then 7.
SPECS = [
    (script("'--size', required=True", body=GETS.format("args.size")),
     r"Put (--size) VALUE into train.command, after (\S+)\.",
     {"train.command": r"python \2 \1 7"}),
    (script("'size'", body=GETS.format("args.size")), r"as positional argument 1 after (\S+)\.",
     {"train.command": r"python \1 7"}),
    (script("'--lr', type=float, default=os.cpu_count()", body=GETS.format("args.lr")),
     "computed .* add lr to tune.space, and its baseline to train.params", SEARCHED),
    (script("'--lr', type=float", body="if args.lr is not None: " + GETS.format("args.lr")),
     "of its own.* add lr to tune.space, and its baseline to train.params", SEARCHED),
    (script("'--zoom', type=int", body=GETS.format("args.zoom")), "Add some to tune.space",
     {"tune.space.zoom": [7]}),
    (SHOWS_LAST, r"add (\S+) to train.command, and their names to tune.space",
     {"train.command": r"python train.py \1", X: [7]}),
    (f"hydra = None; {SHOWS_LAST}", r"Add (\S+) to train.command, and the keys",
     {"train.command": r"python train.py \1", X: [7]}),
    ("print('ssol'[::-1], '=', 7)", r"the one that it reports in (\S+),", {"tune.metric": "loss"}),
]
# The script, the advice, and the script that follows it.
SCRIPTS = [
    (script(LR, body=SAVES), "print a line such as val_loss=0.31", script(LR)),
    (script(LR, body=f"print('test loss', a); {SAVES}"), "a validation score", script(LR)),
    (script(LR, body=f"print('loss', a); {SAVES}"), "a validation score", script(LR)),
    (script("'--lr', default=0.1"), "it has no `type`.* Give it one", script(LR)),
    (script(LR, body=f"{REPORTS}; torch.save(net, '/m.pt')"), "at a relative path", script(LR)),
    (script(LR, body=f"open('a.csv'); open('b.csv'); {REPORTS}; {SAVES}"), "all data in one folder",
     script(LR, body=f"open('data/a.csv'); open('data/b.csv'); {REPORTS}; {SAVES}")),
]
# fmt: on


def trained(**settings):
    return stepwell.run(".", set=settings, until="train", quiet=True)["baseline"]["value"]


@pytest.mark.parametrize(("source", "advice", "keys"), SPECS, ids=[row[1] for row in SPECS])
def test_a_new_spec_is_completed_as_its_notes_say(source, advice, keys):
    said = found(advice, init(source))
    assert trained(**{k: said.expand(v) if type(v) is str else v for k, v in keys.items()}) == 7


@pytest.mark.parametrize(("source", "advice", "mended"), SCRIPTS, ids=[row[1] for row in SCRIPTS])
def test_a_script_that_is_mended_as_advised_gets_a_spec_without_notes(source, advice, mended):
    write(dict.fromkeys(["a.csv", "b.csv", "data/a.csv", "data/b.csv"], "1"))
    write({".gitignore": "*.csv"})
    found(advice, init(source))
    assert "Rename it, or delete it" in refusal(init)
    Path("stepwell.yaml").rename("earlier.yaml")
    assert init(mended) == ""


def test_a_model_that_init_cannot_see_is_named_in_outputs():
    keys = found(r"add `(.*)` to train", init(WRITES))[1].replace("FILE", "m.bin")
    settings = {f"train.{key}": value for key, value in yaml.safe_load(keys).items()}
    assert stepwell.run(".", set=settings, quiet=True)["model"]["version"] == 1


def test_a_script_without_an_option_for_its_data_reads_the_place_that_is_named():
    write({"rows/a.txt": "7"})
    place = found(r"Have it read (\S+)\.", init(GETS.format(1), data="rows/a.txt"))[1]
    [path] = shlex.split(place)
    write({"train.py": "import os; " + GETS.format(f"open(os.path.expandvars({path!r})).read()")})
    assert trained() == 7


def test_data_that_a_script_downloads_is_fetched_once(monkeypatch):
    fetch = "if download and not os.path.exists(root): os.mkdir(root); return 1"
    monkeypatch.setenv("PYTHONPATH", str(Path("library").resolve()))
    write(
        {"library/datasets.py": f"import os\ndef MNIST(root, download):\n    {fetch}\n    return 7"}
    )
    source = "import datasets; " + GETS.format("datasets.MNIST('mnist', download=True)")
    keys = found(r"once by hand, and add `(.*?)`", init(source))[1]
    write({"mnist/images": ""})
    write({"stepwell.yaml": f"{Path('stepwell.yaml').read_text()}\n{keys}"})
    assert trained() == 7


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [("train.py --target y", "Leave that out"), ("train.sh", "Name the .py file that trains")],
)
def test_init_is_typed_again_as_advised(wrong, advice):
    write({"train.py": script(LR), "train.sh": ""})
    assert advice in typed("init", *wrong.split(), status=2)
    typed("init", "train.py")
    assert list(load_spec(".").space) == ["lr"]


def test_a_script_that_is_run_gets_its_spec_from_the_command_that_is_named():
    write({"my train.py": script(LR)})
    typed(*shlex.split(found(r"`stepwell (.*?)`", refusal(stepwell.run, "my train.py"))[1]))
    assert list(load_spec(".").space) == ["lr"]


@pytest.mark.servers
@pytest.mark.parametrize("stages", [None, ["deploy"]])
def test_a_projects_own_ci_keeps_its_jobs_and_gets_stepwells(stages):
    own = {"publish": {"stage": "deploy", "script": "true"}}
    project = Path(command_spec("true", {"train.image": "lab/torch:1"})).resolve()
    write({project / ".gitlab-ci.yml": yaml.dump(own)})
    with pytest.warns(UserWarning, match="is unchanged") as said:
        stepwell.init(project)
    advice = r"Add (\S+) to its `include`.* needs (.*), in that order"
    file, needed = found(advice, str(said[0].message)).groups()
    own |= {"include": [file]} | (
        {"stages": [*re.split(", | and ", needed), *stages]} if stages else {}
    )
    write({project / ".gitlab-ci.yml": yaml.dump(own)})
    jobs = Repository(project, "Dockerfile").jobs(
        CI_DEFAULT_BRANCH="main", KUBEFLOW_HOST="http://127.0.0.1:1"
    )
    assert {"build-cpu", "upload", "publish"} <= set(jobs)
