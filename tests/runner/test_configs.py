"""Parameters reach the config file that a script reads, and nothing else in it changes."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from stepwell.errors import CannotStartError
from stepwell.runner.configs import Configs
from stepwell.runner.configs.files import open_config
from stepwell.spec import read_yaml
from support import write

YAML = "optimizer:\n  lr: 1\n  name: no\n"
VALUES = st.recursive(
    st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.sampled_from(["no", "1e-5", "010", "1:30", "~", "2020-01-01"])
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


def edit(name, text, **changes):
    Path(name).write_bytes(text.encode())
    config = open_config(Path(name))
    for key, value in changes.items():
        config.set(key, value)
    config.save()
    return Path(name).read_bytes().decode()


@given(VALUES)
@example(1e-05)
@example(1e22)
@example("é😀\x85\x7f")
def test_every_reader_gets_the_value_with_its_type(value):
    text = edit("c.yaml", "a:\n  b: 1\nc: 2\n", **{"a.b": value})
    found = [
        yaml.safe_load(text),
        read_yaml(text, "c.yaml"),
        json.loads(edit("c.json", '{"a": {"b": 1}, "c": 2}', **{"a.b": value})),
        tomllib.loads(edit("c.toml", "c = 2\n[a]\nb = 1\n", **{"a.b": value})),
    ]
    expected = json.dumps({"a": {"b": value}, "c": 2}, sort_keys=True)
    assert [json.dumps(each, sort_keys=True) for each in found] == [expected] * 4


@pytest.mark.parametrize(
    ("before", "name", "after"),
    [
        ("# é\na: no # 1\nb: 1e-5 # 2\nc: !X y\n", "b", "# é\na: no # 1\nb: 7 # 2\nc: !X y\n"),
        ("a:\r\n  b: 1\r\nc: 2\r\n", "a.b", "a:\r\n  b: 7\r\nc: 2\r\n"),
        ("a:   # none\n\nb:\n", "a", "a: 7   # none\n\nb:\n"),
        ("a: 1\nb:", "b", "a: 1\nb: 7"),
        ("a:\n- 1\n- [2]\n# c\nb: 1\n", "a", "a: 7\n# c\nb: 1\n"),
        ("a:\n  b:\n\nc: 1\n", "a", "a: 7\n\nc: 1\n"),
        ("a: |\n  text\n\nb: 1\n", "a", "a: 7\n\nb: 1\n"),
        ("a: |\n  text\n# c\nb: 1\n", "a", "a: 7\n# c\nb: 1\n"),
        ("a:\n  - n: 1\n  - n: 2\n", "a.1.n", "a:\n  - n: 1\n  - n: 7\n"),
        ("a:\n-\n- 2\n", "a.0", "a:\n- 7\n- 2\n"),
        ("a: {b, c: , d: 1}", "a.b", "a: {b: 7, c: , d: 1}"),
        ('{"a.b": {"c":1}}', "a.b.c", '{"a.b": {"c": 7}}'),
        ("a: &a 1\nb: *a\n", "a", "a: &a 7\nb: *a\n"),
        ("a: &a 1\nb: *a\n", "b", "a: &a 1\nb: 7\n"),
        ("a: &a {x: 1, y: no}\nb: *a\n", "b.x", "a: &a {x: 1, y: no}\nb: {x: 7, y: no}\n"),
        ("a: &a {x: 1}\nb:\n  <<: *a\n", "b.x", 'a: &a {x: 1}\nb:\n  "x": 7\n  <<: *a\n'),
    ],
)
def test_the_rest_of_a_yaml_file_stays_as_it_is(before, name, after):
    assert edit("c.yaml", before, **{name: 7}) == after


def test_toml_keeps_its_comments_and_says_null_by_leaving_a_key_out():
    before = "a.b = 1 # one\nd = 1\n[[e]]\nf = 1\n[g]\nh = {i = 1}\n"
    after = edit("c.toml", before, **{"a.b": 2, "d": None, "e.0.f": 3, "g.h.i": 4})
    assert after == "a.b = 2 # one\n[[e]]\nf = 3\n[g]\nh = {i = 4}\n"


def config_json(own, params, searched=()):
    write({"config.json": json.dumps(own)} if own else {})
    Configs(Path.cwd(), "", None).write_json(params, list(searched), print)
    return json.loads(Path("config.json").read_text())


def test_config_json_takes_every_parameter():
    own = {"opt": {"lr": 1, "name": "a"}, "x.y": 1, "choice": {"a": 1}}
    params = {"opt": {"eps": 2}, "opt.lr": 2, "x.y": 2, "choice": {"b": 2}, "new": {"a.b": 2}}
    merged = {"opt": {"lr": 2, "name": "a", "eps": 2}, "x.y": 2}
    assert config_json(own, params, ["choice"]) == merged | {"choice": {"b": 2}, "new": {"a.b": 2}}


@pytest.mark.parametrize("own", [{}, {"other": 1}])
def test_a_new_dotted_key_is_found_either_way(own):
    found = config_json(own, {"a.b": 1, "a.c": 2, "d": {"e": 3}})
    assert found == own | {"a.b": 1, "a.c": 2, "a": {"b": 1, "c": 2}, "d": {"e": 3}}


def changed_by(command, files, name="optimizer.lr", listed=None):
    """The files that get the parameter, or why it would not arrive."""
    write(files)
    configs = Configs(Path.cwd(), command, listed)
    configs.set(name, 12345)
    configs.save()
    return configs.obstacle(name) or [path for path in files if "12345" in Path(path).read_text()]


OTHERS = dict.fromkeys(("stepwell.yaml", "other.yaml", "runs/1/config.yaml"), YAML) | {
    "pyproject.toml": "optimizer.lr = 1",
    "results.json": '{"optimizer": {"lr": 1}}',
}
HYDRA = '@hydra.main(config_path="conf", config_name="main")'


@pytest.mark.parametrize(
    ("command", "script", "read", "unread"),
    [
        ("", "", "config.yaml", []),
        ("", "open('config.yml'), 'pyproject.toml', 'results.json' # other.yaml", "config.yml", []),
        ("", "Path(__file__).parent / 'etc' / 'a.yaml'", "etc/a.yaml", ["config.yaml"]),
        ("", "from lib.options import (\n  load)", "deep.yaml", []),
        ("--config configs/b.yaml", "'configs/a.yaml'", "configs/b.yaml", ["configs/a.yaml"]),
        ("--config=./b.yaml --out results.json", "", "b.yaml", []),
        ('-c "$PWD/b.yaml"', "", "b.yaml", ["x/b.yaml"]),
        ("; cd src; run --config b.yaml", "", "src/b.yaml", []),
        ("--data data.yaml", "open('params.yaml')", "params.yaml", []),
        ("", HYDRA, "conf/main.yaml", ["conf/config.yaml", "old/main.yaml"]),
        ("--config-name big", HYDRA, "conf/big.yaml", ["conf/main.yaml"]),
    ],
)
def test_only_the_config_that_the_script_reads_is_changed(command, script, read, unread):
    files = OTHERS | dict.fromkeys([read, *unread], YAML) | {"train.py": script}
    files |= {"data.yaml": "path: x", "lib/options.py": "'deep.yaml'", "x.py": "'other.yaml'"}
    assert changed_by(f"python train.py {command}", files) == [read]


@pytest.mark.parametrize(
    ("command", "files", "name", "reason"),
    [
        ("run", {"config.yaml": YAML}, "lr", "in config.yaml. Did you mean 'optimizer.lr'?"),
        ("run a.toml", {"a.toml": "depth = 1"}, "dept", "in a.toml. Did you mean 'depth'?"),
        ("run a.yaml", {"a.yaml": YAML}, "zoom", "no such key in a.yaml. Add the key"),
        ("run lr", {"config.json": '{"a": {"lr": 1}}'}, "lr", "Did you mean 'a.lr'?"),
        ("run config.json", {"config.json": '{"rate": 1}'}, "lr", "no such key in config.json"),
        ("run", {"config.json": "// lr"}, "lr", "config.json cannot be used as a config"),
        ("run", {"config.yaml": "lr: 1\n a: 2"}, "lr", "cannot be used as a config (line 2: "),
        ("run", {"config.yaml": "lr: 1\n---\n"}, "lr", "it holds 2 YAML documents"),
        ("run", {"config.yaml": "[lr]"}, "lr", "it holds no keys and values"),
        ("run a.yml b.yml", {"a.yml": "n: 1", "b.yml": "n: 2"}, "n", "a.yml, b.yml each have"),
        ("run", {"config.yaml": "defaults: [_self_, a: b]\na: {n: 1}"}, "a.n", "{overrides}"),
        (
            "sh run.sh big.yaml",
            {
                "run.sh": "${1:-config.yaml} config.yaml",
                "big.yaml": "a: 1",
                "config.yaml": "a: 1\nn: 1",
            },
            "n",
            "no such key in big.yaml",
        ),
    ],
)
def test_a_parameter_that_would_not_arrive_is_explained(command, files, name, reason):
    assert reason in changed_by(command, files, name)


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("json.load(open('config.json'))", {"config.yaml": "a: 1"}),
        ("json.load(open('config.json'))['lr']", {"config.json": '{"a": 1}'}),
        ("wandb.init(config='config.yaml'); wandb.config.lr", {"config.yaml": YAML}),
    ],
)
def test_a_script_may_get_a_parameter_in_another_way(script, files):
    assert changed_by("python train.py", files | {"train.py": script}, "lr") == []


@pytest.mark.parametrize(("also", "changed"), [("", ["net.json"]), ("'config.json'", [])])
def test_json_of_any_name_counts_if_the_script_has_no_other_way(also, changed):
    files = {"train.py": f"open('net.json'); {also}", "net.json": '{"depth": 1}'}
    assert changed_by("python train.py", files, "depth") == changed


def test_a_key_that_is_added_as_advised_gets_its_value():
    assert "Add the key" in changed_by("run", {"config.yaml": YAML}, "zoom")
    assert changed_by("run", {"config.yaml": YAML + "zoom:"}, "zoom") == ["config.yaml"]


def test_train_config_names_the_files():
    files = dict.fromkeys(("a.yaml", "b.yaml", "config.yaml"), YAML)
    assert changed_by("run", files, listed=["a.yaml", "./b.yaml"]) == ["a.yaml", "b.yaml"]
    assert changed_by("run", files, listed=[]) == []
    with pytest.raises(CannotStartError, match=r"c\.yaml is not in the trial's copy"):
        changed_by("run", files, listed=["c.yaml"])


def test_nothing_outside_the_copy_is_changed(monkeypatch):
    write({"data/a.yaml": YAML, "work/train.py": ""})
    original = Path("data/a.yaml").resolve()
    monkeypatch.chdir("work")
    Path("data").symlink_to(original.parent)
    Path("link.yaml").symlink_to(original)
    for named in (original, "data/a.yaml", "link.yaml"):
        assert "is outside the trial's copy" in changed_by(f"run {named}", {})
    Path("config.yaml").hardlink_to(original)
    assert "is outside the trial's copy" in changed_by(f"run {original}", {})
    assert changed_by("run", {}) == []
    assert (original.read_text(), "12345" in Path("config.yaml").read_text()) == (YAML, True)


@pytest.mark.parametrize(
    ("words", "changed"),
    [
        ("--exp big", ["configs/config.yaml", "configs/big.yaml"]),
        ("experiment=wide", ["configs/config.yaml", "configs/experiment/wide.yaml"]),
        ("--config configs/small.yaml --exp big", ["configs/small.yaml", "configs/big.yaml"]),
        ("--out runs/big", ["configs/config.yaml"]),
    ],
)
def test_a_file_that_a_word_of_the_command_chooses_gets_the_parameter_too(words, changed):
    names = ("config", "small", "big", "experiment/wide")
    files = {f"configs/{name}.yaml": YAML for name in names} | {"old/big.yaml": YAML}
    files["train.py"] = "open(f'configs/{name}.yaml')"
    assert changed_by(f"python train.py {words}", files) == changed


@pytest.mark.parametrize(
    ("words", "files", "advice"),
    [
        ("--drop-rate 1", {"config.yaml": "drop_rate: 1"}, "has --drop-rate. Write {drop_rate}"),
        ("++drop_rate=1", {"config.yaml": "drop_rate: 1"}, "has ++drop_rate=1. Write"),
        ("", {"train.py": "add_argument('--drop-rate')"}, "Add {--drop-rate} to"),
        ("", {"train.py": 'option("--drop_rate/--keep")'}, "Add {--drop_rate} to"),
        ("", {"train.py": "DEFINE_float(\n'drop_rate', 1)"}, "Add {--drop_rate} to"),
    ],
)
def test_a_flag_that_the_command_fixes_or_lacks_is_named(words, files, advice):
    assert advice in changed_by(f"python train.py {words}", files, "drop_rate")


@pytest.mark.parametrize("command", ["true; lr=1", "echo lr=$(cat x)", "run --lr-decay 1 a.lr=1"])
def test_other_words_with_its_name_do_not_fix_a_parameter(command):
    assert changed_by(command, {"config.yaml": "lr: 1"}, "lr") == ["config.yaml"]


def test_a_script_with_a_flag_may_read_config_json_instead():
    files = {"train.py": "add_argument('--lr'); open('config.json')"}
    assert changed_by("python train.py --lr 1", files, "lr") == []


def test_a_group_is_not_offered_for_a_key_that_it_lacks():
    assert "Did you mean" not in changed_by("run a.yaml", {"a.yaml": "train: {a: 1}"}, "train.lr")


@pytest.mark.parametrize(
    ("file", "text", "value", "is_changed"),
    [
        ("config.yaml", "model: cnn", "vit", True),
        ("config.yaml", "model: [1, 2]", [3], True),
        ("config.yaml", "model: {depth: 1}", "vit", False),
        ("vit.yaml", "model: vit_base_16", "vit", False),
        ("labels.json", '{"model": 1}', 2, False),
    ],
)
def test_a_flag_changes_only_a_key_that_means_the_same(file, text, value, is_changed):
    write({file: text})
    configs = Configs(Path.cwd(), f"run {file}", None)
    configs.match_flag("model", value)
    configs.save()
    expected = {"model": value} if is_changed else yaml.safe_load(text)
    assert yaml.safe_load(Path(file).read_text()) == expected


@pytest.mark.parametrize(
    ("files", "is_dropped"),
    [
        ({"run.sh": "python train.py  # $1"}, True),
        ({"run.sh": 'python train.py "$@"'}, False),
        ({"run.sh": "python train.py --lr ${2}"}, False),
        ({"run.sh": ". options.sh", "options.sh": "getopts a b"}, False),
        ({"run.sh": "python train.py", "config.yaml": "lr: 1"}, False),
        ({"run.sh": "python train.py", "train.py": "wandb.config.lr"}, False),
        ({"other.sh": ""}, False),
    ],
)
def test_a_shell_script_may_drop_a_flag(files, is_dropped):
    write(files)
    obstacle = Configs(Path.cwd(), "./run.sh --lr 1", None).obstacle_to_flag("lr")
    assert bool(obstacle) == is_dropped
