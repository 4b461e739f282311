"""A command whose script would read a parameter as another value is refused, with a cure."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import stepwell
from stepwell import InputError
from stepwell.runner.shell import substitute
from stepwell.spec import load_spec
from stepwell.spec.scripts.misreadings import require_read_as_meant
from support import command_spec, write
from support.foreign import converted, sweep
from support.foreign import words as words_of

BOTH = [False, True]


def with_argparse(*options, parse="parse_args()", after=""):
    return "\n".join(
        [
            "import argparse, json, os, sys",
            "parser = argparse.ArgumentParser()",
            *(each if "parser." in each else f"parser.add_argument({each})" for each in options),
            f"args = parser.{parse}",
            after,
            "print(json.dumps(vars(args)['x_y']))",
        ]
    )


def with_click(option):
    return (
        f"import click, json\n@click.command()\n@click.option({option})\n"
        "def main(x_y): print(json.dumps(x_y))\nmain()"
    )


ABSL = (
    "import json\nfrom absl import app, flags\nflags.DEFINE_bool('x_y', True, '')\n"
    "app.run(lambda argv: print(json.dumps(flags.FLAGS.x_y)))"
)
TYPER = "import json, typer\ndef main(x_y: bool = True): print(json.dumps(x_y))\ntyper.run(main)"
TYPE_BOOL = with_argparse("'--x_y', type=bool")
NEGATABLE = "'--x_y', action=argparse.BooleanOptionalAction, default=True"
STR2BOOL = "'--x_y', type=lambda text: text.lower() in ('true', 'yes')"
KNOWN = "parse_known_args()[0]"


def check(script, words, values, command="python train.py", **settings):
    settings = {"tune.space": {"x_y": values}, **settings}
    spec = load_spec(command_spec(f"{command} {words}", settings, train=script))
    require_read_as_meant(spec)


def received(words, value):
    command, variables = substitute(f"{sys.executable} train.py {words}", {"x_y": value}, {})
    printed = subprocess.check_output(["bash", "-ec", command], cwd="project", env=variables)
    return json.loads(printed)


# The script, the wrong words, the values, the advice, and the words and values that follow it.
REFUSED = {
    "type=bool": (TYPE_BOOL, "--x_y {x_y}", BOTH, "'' for false", "--x_y {x_y}", ["", "true"]),
    "only True": (
        with_argparse("'--x_y', type=lambda text: text == 'True'"),
        *("--x_y={x_y}", BOTH, "'False' for false, and 'True' for", "--x_y={x_y}"),
        ["False", "True"],
    ),
    "negatable": (with_argparse(NEGATABLE), "{args}", BOTH, "{--x_y/--no-x_y}"),
    "one flag": (with_argparse(NEGATABLE), "{--x_y}", BOTH, "{--x_y/--no-x_y}"),
    "click": (with_click("'--x-y/--no-x-y', default=True"), "{--x-y}", BOTH, "{--x-y/--no-x-y}"),
    "absl": (ABSL, "{args}", BOTH, "{--x_y/--nox_y}"),
    "absl with a value": (ABSL, "--x_y {x_y}", BOTH, "{--x_y/--nox_y}"),
    "store_true": (with_argparse("'--x_y', action='store_true'"), "--x_y {x_y}", BOTH, "{--x_y}"),
    "store_false": (
        with_argparse("'--x_y', action='store_false'"),
        *("{args}", BOTH, "$({x_y} || echo --x_y)"),
    ),
    "only a negation": (
        with_argparse("'--no-x', dest='x_y', action='store_false'"),
        *("{args}", BOTH, "$({x_y} || echo --no-x)"),
    ),
    "a pair": (
        with_argparse(
            "'--x_y', action='store_true'",
            "'--plain', dest='x_y', action='store_false'",
            "parser.set_defaults(x_y=True)",
        ),
        *("{args}", BOTH, "{--x_y/--plain}"),
    ),
    "str2bool": (with_argparse(f"{STR2BOOL}, default=True"), "{args}", BOTH, "--x_y {x_y}"),
    "null as text": (
        with_argparse("'--x_y'", after="if args.x_y is None: pass"),
        *("--x_y {x_y}", [None, "a"], "{--x_y}"),
    ),
    "a list as text": (with_argparse("'--x_y', nargs='+'"), "--x_y {x_y}", [["a", "b"]], "{--x_y}"),
    "an unknown flag": (with_argparse("'--x-y', type=int", parse=KNOWN), "{args}", [1], "{--x-y}"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_the_advice_gives_the_script_each_value(case):
    script, wrong, values, advice, *cure = REFUSED[case]
    with pytest.raises(InputError, match=rf"^train\.command: .*train\.py.*{re.escape(advice)}"):
        check(script, wrong, values)
    words, given = cure or (advice, values)
    check(script, words, given)
    assert [received(words, value) for value in given] == values


@pytest.mark.parametrize(
    ("script", "words", "values", "message"),
    [
        (TYPER, "{--x-y}", BOTH, "{--x-y/--no-x-y}"),
        (TYPE_BOOL, "--x_y {x_y}", [0, 1], "reads `--x_y 0` as true"),
        (TYPE_BOOL, "--x_y {x_y}", ["False"], "reads `--x_y False` as true"),
        (TYPE_BOOL, "{args}", BOTH, "wants a value after --x_y"),
        (with_argparse("'--x_y', type=int, default=5"), "{args}", [None, 1], "its default, 5"),
        (with_argparse("'--x_y', action='store_true', default=True"), "{args}", BOTH, "no flag"),
        (with_argparse("'--xy'", parse=KNOWN), "{args}", [1, 2], "Did you mean '--xy'?"),
        (
            with_argparse("'--z'", parse=KNOWN, after="args, rest = parser.parse_known_args()"),
            *("--x_y={x_y}", [1, 2], "has no --x_y, and passes over"),
        ),
        (with_argparse("'--x_y'"), "{args} --x_y 3", [1, 2], "comes again"),
        (
            with_argparse("'--x_y', default=False", after="if args.x_y: pass"),
            *("--x_y {x_y}", BOTH, "a text, which counts as true"),
        ),
    ],
)
def test_more_that_is_refused(script, words, values, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check(script, words, values)


@pytest.mark.parametrize(
    "command",
    [
        "python3 -u ./train.py",
        "A=1 /env/bin/python -m train",
        "echo start && torchrun --nproc-per-node 2 train.py --data $DATA_DIR \\\n",
        "# isn't it\nuv run python 'train.py'",
    ],
)
def test_the_script_is_found_however_it_is_started(command):
    with pytest.raises(InputError, match="as true"):
        check(TYPE_BOOL, '--x_y "{x_y}" 2>&1 | tee log', BOTH, command)


@pytest.mark.parametrize(
    ("script", "words", "values"),
    [
        (TYPE_BOOL, "--x_y {x_y}", [True]),
        (TYPE_BOOL, "{args}", [False]),
        (ABSL, "--x_y={x_y}", BOTH),
        (with_click("'--x_y', type=bool"), "--x_y {x_y}", BOTH),
        (with_click("'--x_y/--no', default=True, envvar='X'"), "{args}", BOTH),
        (with_argparse(STR2BOOL), "--x_y {x_y}", BOTH),
        (with_argparse("'--x_y', type=int", after="if args.x_y: pass"), "--x_y {x_y}", [0, 1]),
        (with_argparse("'--x_y', type=other.read, default=True"), "{args}", BOTH),
        (with_argparse("'--x_y', type=bool, action=Own"), "--x_y {x_y}", BOTH),
        (with_argparse("'--x_y', default=False", after="b(args.x_y)"), "--x_y {x_y}", BOTH),
        (with_argparse("'--x_y'", after="args.x_y and 'null'"), "--x_y {x_y}", [None, "a"]),
        (with_argparse("'--x_y', action='store_true'"), "{args}", [None, *BOTH]),
        (with_argparse("'--x_y', dest='other', action='store_false'"), "{args}", BOTH),
        (with_argparse("'--x_y', type=int, default=os.cpu_count()"), "{args}", [None, 1]),
        (with_argparse(NEGATABLE), "--no-x_y {args}", BOTH),
        (with_argparse(NEGATABLE, "'--file'"), "--file base.yaml {args}", BOTH),
        (with_argparse(NEGATABLE), "$FLAGS {args}", BOTH),
        (with_argparse(NEGATABLE), "{args} $(cat flags)", BOTH),
        (with_argparse(NEGATABLE, "parser.set_defaults(**load())"), "{args}", BOTH),
        (with_argparse(NEGATABLE, "if os.name: parser.set_defaults(x_y=False)"), "{args}", BOTH),
        (with_argparse(NEGATABLE, "library.extend(parser.usage, parser)"), "{args}", BOTH),
        (with_argparse(NEGATABLE, after="json.load(open('config.json'))"), "{args}", BOTH),
        (with_argparse(NEGATABLE, after="wandb.init().config"), "{args}", BOTH),
        (with_argparse("'--x_y', type=bool", parse="parse_args(own())"), "--x_y {x_y}", BOTH),
        ("import sys\nsys.argv = own()\n" + TYPE_BOOL, "--x_y {x_y}", BOTH),
        ("import sys\nsys.argv[2] = ''\n" + TYPE_BOOL, "--x_y {x_y}", BOTH),
        *(
            (with_argparse("'--z'", parse=KNOWN, after=other_reader), "{args}", [1, 2])
            for other_reader in (
                "args, rest = parser.parse_known_args(); merge(rest)",
                "merge(sys.argv)",
                "import transformers; transformers.HfArgumentParser(Own)",
                "import wandb; wandb.init().config",
                "open('config.yaml')",
            )
        ),
        (TYPE_BOOL + "\nprint 2", "--x_y {x_y}", BOTH),
    ],
)
def test_what_is_right_or_unsure_passes(script, words, values):
    check(script, words, values)


@pytest.mark.parametrize(
    "command", ["cd other && python train.py", "python -m pytest train.py", "echo train.py"]
)
def test_a_script_that_may_not_be_the_one_started_passes(command):
    check(TYPE_BOOL, "--x_y {x_y}", BOTH, command)


def test_a_flag_that_is_named_for_the_negation_passes():
    script = with_argparse("'--no-amp', action='store_false'")
    check(script, "{args}", [1], **{"train.params": {"no-amp": False}})


@pytest.mark.parametrize("verb", [stepwell.check, stepwell.run])
def test_it_is_refused_and_a_fixed_value_and_the_test_script_count_too(verb):
    settings = {"train.params": {"x_y": False}, "evaluate.command": "python train.py --x_y {x_y}"}
    with pytest.raises(InputError, match=r"^evaluate\.command: train\.py reads `--x_y false`"):
        verb(command_spec("true", settings, train=TYPE_BOOL))
    assert not Path(".stepwell/runs").exists()


def check_sweep(script, values, **keys):
    write({"train.py": script})
    spec, _ = converted(sweep({"x_y": {"values": values}}, **keys))
    require_read_as_meant(spec)
    return spec


def test_a_sweep_is_checked_with_the_agents_words():
    with pytest.raises(InputError, match=r"reads `--x_y=False` as true. Give x_y the value ''"):
        check_sweep(TYPE_BOOL, BOTH)
    assert words_of(check_sweep(TYPE_BOOL, ["", "true"]), {"x_y": ""}) == ["train.py", "--x_y="]
    check_sweep(with_argparse("'--x_y', type=lambda text: text == 'True'"), BOTH)


def test_a_sweep_is_told_the_macro_for_a_switch():
    script, macro = with_argparse("'--x_y', action='store_true'"), "${args_no_boolean_flags}"
    with pytest.raises(InputError, match=re.escape(macro)):
        check_sweep(script, BOTH)
    spec = check_sweep(script, BOTH, command=["python", "${program}", macro])
    assert [words_of(spec, {"x_y": each})[1:] for each in BOTH] == [[], ["--x_y"]]


def test_a_misread_flag_does_no_harm_to_a_script_that_takes_wandbs_config():
    start = f"import wandb\n{TYPE_BOOL}\nwandb.init(config=args)\n"
    check_sweep(start + "if wandb.config.x_y: pass", BOTH)
    with pytest.raises(InputError, match="as true"):
        check_sweep(start + "wandb.config.update(args)\nif args.x_y: pass", BOTH)


@pytest.mark.parametrize(("setup", "command"), [("cd fit", ""), (None, "cd fit && ")])
def test_a_change_of_folder_is_followed(setup, command):
    write({"project/fit/train.py": TYPE_BOOL})
    with pytest.raises(InputError, match="reads `--x_y false` as true"):
        check("", "--x_y {x_y}", BOTH, f"{command}python train.py", **{"train.setup": setup})
