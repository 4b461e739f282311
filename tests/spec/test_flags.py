"""What Stepwell spells, the real argparse, click, absl and Hydra read back."""

import argparse
import json
import random
import subprocess
from pathlib import Path

import click
import pytest
from absl import flags
from hypothesis import example, given
from hypothesis import strategies as st

from rig.programs import python_with_libraries
from stepwell.spec.flags import as_flag, as_override

FLOATS = st.floats(allow_nan=False, allow_infinity=False)
TEXT = st.text(" -=,'\"\\$a1.é\n", max_size=6).filter(lambda text: text != "--")
SCALARS = FLOATS | st.integers() | TEXT


def with_argparse(words, **option):
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", **option)
    return parser.parse_args(words).x


def with_click(words, name="--x", **option):
    command = click.Command("train", params=[click.Option([name], **option)])
    return command.make_context("train", [*words]).params["x"]


def with_absl(words, kind, default=None):
    values = flags.FlagValues()
    getattr(flags, f"DEFINE_{kind}")("x", default, "", flag_values=values)
    assert values(["train", *words]) == ["train"]
    return values.x


@given(SCALARS)
@example(-1e-05)
@example(-1e22)
@example(-0.0)
@example("")
@example("-v")
@example("--x")
def test_a_value_comes_back_from_every_parser(value):
    words, kind = as_flag("--x", value), type(value)
    found = [
        with_argparse(words, type=kind),
        with_click(words, type=kind),
        with_absl(words, {float: "float", int: "integer", str: "string"}[kind]),
    ]
    assert list(map(repr, found)) == [repr(value)] * 3


@given(st.lists(FLOATS, max_size=3))
@example([-1e-05, -5e-324, -1e300])
@example([])
def test_a_list_is_spread(values):
    assert with_argparse(as_flag("--x", values), type=float, nargs="*", default=[7]) == values
    if len(values) > 1:
        assert with_click(as_flag("--x", values), type=float, nargs=len(values)) == tuple(values)


def test_text_with_a_dash_can_only_be_a_list_by_itself():
    assert with_argparse(as_flag("--x", ["-v"]), nargs="+") == ["-v"]
    assert with_argparse(as_flag("--x", ["", "-1"]), nargs="+") == ["", "-1"]
    with pytest.raises(ValueError, match="'-v' in a list would be taken for a flag"):
        as_flag("--x", ["a", "-v"])


@pytest.mark.parametrize("value", [True, False])
def test_a_switch_is_given_left_out_or_negated(value):
    plain, paired = as_flag("--x", value), as_flag("--x", value, "--no-x")
    assert with_argparse(plain, action="store_true") is value
    assert with_argparse(paired, action=argparse.BooleanOptionalAction, default=not value) is value
    assert with_click(plain, is_flag=True) is value
    assert with_click(paired, "--x/--no-x", default=not value) is value
    assert with_absl(as_flag("--x", value, "--nox"), "bool", not value) is value


def test_null_leaves_the_default():
    assert with_argparse(as_flag("--x", None, "--no-x"), type=int) is None


HYDRA = """
import json, hydra, omegaconf

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(config):
    print(json.dumps(omegaconf.OmegaConf.to_container(config, resolve=True)))

main()
"""


@pytest.mark.servers
def test_hydra_reads_each_override_back():
    seeded, pieces = random.Random(0), [*" ,=:'\"\\$[]{}()-.#~+1eé\n\ta", "${", "${a}", "\\\\"]
    texts = ["".join(seeded.choices(pieces, k=seeded.randrange(6))) for _ in range(150)]
    values = [
        *(
            "adam",
            "a/b.c",
            "1",
            "1e-3",
            "1_000",
            "true",
            "Null",
            "inf",
            "NaN",
            "choice(a,b)",
            "a\n",
        ),
        *(1, -3, 1.0, -1e-05, 1e22, True, False, None, [], [[1, 2.0], ["a,b", None]]),
        *({"a": 1, "b c": {"d,e": ["1"]}}, *texts, texts[:20]),
    ]
    params = {f"p{index}": value for index, value in enumerate(values)}
    Path("config.yaml").write_text(json.dumps(dict.fromkeys(params)))
    Path("train.py").write_text(HYDRA)
    overrides = [as_override(name, value) for name, value in params.items()]
    printed = subprocess.check_output([python_with_libraries(), "train.py", *overrides])
    assert list(map(repr, json.loads(printed).values())) == list(map(repr, values))
