"""What a script's source shows of whether it reads a searched parameter."""

from pathlib import Path

import pytest

from stepwell.spec import load_spec
from stepwell.spec.scripts.uses import parameters_read
from support import command_spec

PARSES = """
import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, dest="rate")
args = parser.parse_args()
"""
CLICK = "import click\n@click.command()\n@click.option('--lr')\ndef main({}): {}\nmain()"
ABSL = "from absl import app, flags\nflags.DEFINE_float('lr', 1, '')\napp.run(lambda _: {})"
SWITCH = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--quiet", action="store_true")
parser.add_argument("rate")
"""
FIXED = "import torch\nlr = 0.1\ntorch.optim.SGD([], lr=lr)\n"


def reads(script, command, settings=None, **files):
    settings = {"tune.space": {"lr": [1, 2]}} | (settings or {})
    spec = load_spec(command_spec(command, settings, train=script, **files))
    return parameters_read(spec, Path("project").absolute())


@pytest.mark.parametrize("words", ["{args}", "--lr {lr}", "--lr={lr}", "{--lr}"])
@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        (PARSES + "torch.optim.SGD([], lr=args.rate)", True),
        (PARSES + "print(f'loss={args.rate}')", True),
        (PARSES + "rate = args.rate\ntorch.optim.SGD([], lr=rate)", True),
        (PARSES + "rate = 0.1\ntorch.optim.SGD([], lr=rate)", False),
        (PARSES + "rate = float(args.rate)", False),
        (PARSES + "print(args, f'{args.rate=}')\ntorch.save({'args': args}, 'model.pt')", False),
        (PARSES + "torch.optim.SGD([], **vars(args))", None),
        (PARSES + "import theirs\ntheirs.train([args])", None),
        (PARSES + "import json\ntorch.optim.SGD([], **json.load(open('a.json')))", None),
        (PARSES + "from theirs import Trainer\nclass T(Trainer): pass\nT(args).fit()", None),
        (PARSES + "import theirs\ntheirs.train(lambda: args)", None),
        (PARSES + "rate = args.rate\nsettings = {k: globals()[k] for k in ['rate']}", None),
        (PARSES + "class Model(torch.nn.Module):\n    step = args.rate", True),
        (PARSES + "open('{0.rate}'.format(args))", True),
        (PARSES + "print(f'rate={args.rate}', file=open('a', 'w'))", True),
        (PARSES + "match args:\n    case object(rate=r): print(r)", True),
        ("import argparse\n" + CLICK.format("lr", "print(lr * 2)"), True),
        (CLICK.format("**given", "print(given)\ndef step(lr): pass"), None),
        ("import argparse\n" + ABSL.format("flags.FLAGS.flag_values_dict()"), None),
        ("from sys import argv as words\nprint(words[2])", None),
        (CLICK.format("lr", "print(lr)"), True),
        (CLICK.format("lr", "print(dict(lr=1))"), False),
        (CLICK.format("**given", "print(given)"), None),
        (ABSL.format("flags.FLAGS.lr"), True),
        (ABSL.format("0"), None),
        (FIXED, False),
        (FIXED + "import sys\nprint(sys.argv)", True),
        (FIXED + "import theirs\ntheirs.main()", None),
        (FIXED + "print 2", None),
    ],
)
def test_a_flag(script, verdict, words):
    assert reads(script, f"python train.py {words}").get("lr") is verdict


@pytest.mark.parametrize(
    ("script", "command", "verdict"),
    [
        (FIXED, "python train.py", False),
        (FIXED, "python train.py {lr}", False),
        (FIXED, "LR={lr} python train.py", None),
        (FIXED, "./prepare && python train.py", None),
        (PARSES, "python train.py {args} && ./fit {args}", None),
        (PARSES + "torch.save(args, 'a.pt')", "python train.py {args} && ./fit a.pt", None),
        (SWITCH + "print(parser.parse_args().rate)", "python train.py --quiet {lr}", None),
        (FIXED, "python train.py --config a.ini", None),
        (FIXED, "bash train.sh {lr}", None),
        ("import json\nprint(json.load(open('config.json'))['lr'])", "python train.py", True),
        ("import wandb\nprint(wandb.config.lr)", "python train.py", True),
        ("import os\nos.system('./fit')", "python train.py", None),
    ],
)
def test_other_ways_to_a_script(script, command, verdict):
    assert reads(script, command).get("lr") is verdict


def test_a_read_in_another_module_counts():
    script, options = "from options import rate as r\nprint(r)", PARSES + "rate = args.rate"
    assert reads(script, "python train.py {args}", options=options) == {"lr": True}


def test_a_parameter_that_switches_another_on_need_not_be_read():
    space = {"on": [0, 1], "lr": {"choices": [1, 2], "when": {"on": 1}}}
    found = reads(PARSES + "print(args.rate)", "python train.py {--lr}", {"tune.space": space})
    assert found == {"lr": True}


def test_a_module_that_was_not_followed_may_read_it():
    script = PARSES + "def later():\n    import engine"
    assert reads(script, "python train.py {args}", engine="print(1)") == {}
