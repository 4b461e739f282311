"""A parameter's value reaches a command as typed, wherever its name stands. Real bash runs it."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stepwell.errors import CannotStartError
from stepwell.runner.shell import substitute

NASTY = """a  b 'c' "d" $(touch hit) `touch hit` $HOME * \\ ; {x} é"""


def bash(script, **params):
    filled, variables = substitute(script, params, {"epochs": 3})
    result = subprocess.run(["bash", "-c", filled], env=variables, capture_output=True, check=True)
    assert not Path("hit").exists()
    return result.stdout.decode()


@pytest.mark.parametrize(
    "script",
    [
        "printf [%s] {x}",
        'printf [%s] "{x}"',
        "printf [%s] '{x}'",
        "printf [%s] $'{x}'",
        'printf %s "$(printf [%s] {x})"',
        "printf %s \"$(printf [%s] '{x}')\"",
        'printf %s "`printf [%s] {x}`"',
        "# it's a comment\nprintf [%s] {x}",
        ": \"it's\" 'a \" \\' \\' ' #'; printf [%s] {x}",
        ": $((1 + (2))); printf [%s] \\\n {x}",
        ": <<EOF\nit's\nEOF\nprintf [%s] {x}",
    ],
)
@settings(max_examples=10)
@given(st.text(" \n\t'\"`$\\(){}*?;&|<>#!~-=aé", max_size=12))
@example(NASTY)
def test_a_value_is_one_word_as_typed(script, value):
    assert bash(script, x=value) == f"[{value}]"


@pytest.mark.parametrize("start", ["<<EOF", "<<'EOF'", '<<-"EOF"'])
def test_a_value_may_stand_in_a_here_document(start):
    assert bash(f"cat {start}\nit's {{x}}\nEOF\n", x=NASTY) == f"it's {NASTY}\n"


def test_a_value_cannot_end_a_here_document():
    with pytest.raises(CannotStartError, match=r"config\.json"):
        bash("cat <<'EOF'\n{x}\nEOF", x="\nEOF\ntouch hit")


def test_braces_that_name_no_parameter_stay():
    script = """x=shell; echo {y} {} {a,b} '{"k": {x}}' ${x} { x } | awk '{print}'"""
    assert bash(script, x=1) == '{y} {} a b {"k": 1} shell { x }\n'


def test_values_are_spelt_as_in_json():
    params = {"a": 1e-5, "b": True, "c": None, "d": [64, "é"], "e.f": 3, "g": ""}
    assert bash("printf '%s|' {a} {b} {c} {d} {e.f} {g}", **params) == (
        '1e-05|true|null|[64, "é"]|3||'
    )


@pytest.mark.parametrize(
    ("placeholders", "words"),
    [
        ("{args}", "--lr|0.1|--amp|--sizes|64|32|--batch_size|8|--opt.name|adam"),
        ("{lr} {--batch-size} {args}", "0.1|--batch-size|8|--amp|--sizes|64|32|--opt.name|adam"),
        ("{opt} {--amp} {--off} {--none}", '{"name": "adam"}|--amp'),
        ("{--amp/--no-amp} {--off/--nooff} {--none/--no-none}", "--amp|--nooff"),
        ("{--epochs} {opt.name} {--opt.name}", "--epochs|3|adam|--opt.name|adam"),
        (
            "{opt} {overrides}",
            '{"name": "adam"}|lr=0.1|amp=true|off=false|none=null|sizes=[64,32]|batch_size=8',
        ),
        ("$(echo {--lr}) `echo {--amp}` # {lr} {args}", "--lr|0.1|--amp"),
    ],
)
def test_parameters_become_flags_and_overrides(placeholders, words):
    params = {"lr": 0.1, "amp": True, "off": False, "none": None, "sizes": [64, 32]}
    params |= {"batch_size": 8, "opt": {"name": "adam"}}
    assert bash(f"printf '%s|' {placeholders}", **params) == f"{words}|"


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("echo runs/{x} {x}-a {args}", "runs/1 1-a --x 1"),
        ("echo -j{x} {args}", "-j1"),
        ("echo configs/{x}.yaml {args}", "configs/1.yaml"),
        ("""echo '{"x": {x}}' {args}""", '{"x": 1}'),
        ("""bash -c 'echo "$@"' - {args}""", "--x 1"),
    ],
)
def test_args_leaves_out_only_what_is_passed_as_an_argument(script, printed):
    assert bash(script, x=1) == f"{printed}\n"


def test_a_large_whole_number_is_spelt_so_that_int_takes_it():
    assert (
        bash("echo {args}", a=1e4, b=[1.0, -2e3], c=1000.5)
        == "--a 10000 --b 1.0 -2000 --c 1000.5\n"
    )


def test_a_parameter_keeps_its_name_even_if_that_is_a_form():
    params = {"args": "a b", "overrides": [1], "--lr": 2}
    assert bash("printf '%s|' {args} '{overrides}' {--lr}", **params) == "a b|[1]|2|"


def test_a_searched_member_joins_its_group():
    params = {"opt": {"name": "adam", "lr": 1}, "opt.lr": 2}
    assert bash("echo {opt}; echo {opt.lr}", **params) == '{"name": "adam", "lr": 2}\n2\n'
    assert bash("echo {args}", **params) == "--opt.name adam --opt.lr 2\n"


def test_a_choice_of_hydras_does_not_stand_for_the_names_below_it():
    params = {"model": "vit", "model.depth": 2}
    assert bash("echo model={model} {overrides}", **params) == "model=vit model.depth=2\n"


def test_the_shell_reads_no_flag_and_no_override():
    assert bash("printf '[%s]' {args}", **{"$(touch hit)": [NASTY, ""]}) == (
        f"[--$(touch hit)][{NASTY}][]"
    )
    assert bash("printf '[%s]' {overrides}", x="$(touch hit) *") == "[x='$(touch hit) *']"
