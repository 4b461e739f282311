"""Reading a script's command line from its source. The real libraries say what is right."""

import json
import random
import runpy
import sys
from pathlib import Path

import pytest

from stepwell import InputError
from stepwell.spec.scripts import read_script
from stepwell.spec.scripts.values import UNKNOWN, is_known
from support import write

PARSER = "import argparse\nparser = argparse.ArgumentParser()\n"
PARSED = "\nseen = vars(parser.parse_args())"


def read(files):
    write(files if isinstance(files, dict) else {"train.py": files})
    return read_script(Path("train.py").absolute(), Path.cwd(), lambda offered: max(offered))


def defaults(script):
    return {option.dest: option.default for option in reversed(script.options)}


def really_parsed(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["train.py", *words])
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    loaded = set(sys.modules)
    seen = runpy.run_path("train.py", run_name="__main__")["seen"]
    for name in set(sys.modules) - loaded:
        if str(Path.cwd()) in str(getattr(sys.modules[name], "__spec__", "")):
            del sys.modules[name]
    return json.loads(json.dumps(seen, default=str))


LAYOUTS = {
    "every kind of option": PARSER
    + """
BASE, SIZES = 1e-3, {"small": 16}
parser.add_argument("-l", "--learning-rate", dest="lr", type=float, default=BASE * 3)
parser.add_argument("-b", type=int, default=2 ** 5)
parser.add_argument("--width", type=int, default=SIZES["small"] // 2)
parser.add_argument("--decay", type=float, default="1e-4")
parser.add_argument("--shift", type=float, default=-0.5)
parser.add_argument("--layers", type=int, nargs="+", default=(64, 32))
parser.add_argument("--tag", action="append")
parser.add_argument("--amp", action="store_true")
parser.add_argument("--no-shuffle", dest="shuffle", action="store_false")
parser.add_argument("--aug", action=argparse.BooleanOptionalAction, default=True)
parser.add_argument("--pin", action="store_true")
parser.add_argument("--no-pin", dest="pin", action="store_false")
parser.add_argument("folder", nargs="?", default=f"data/{BASE}")
parser.add_argument_group("model").add_argument("--depth", type=int, default=2)
parser.add_mutually_exclusive_group().add_argument("--fast", action="store_true")
parser.set_defaults(depth=4, late=7)
parser.add_argument("--late", type=int)
for name, value in {"alpha": 0.1, "beta": 2}.items():
    parser.add_argument(f"--{name}", type=type(value), default=value)
"""
    + PARSED,
    "a function with an alias": """
        from argparse import ArgumentParser as Parser
        def build(lr=0.1):
            parser = Parser()
            add = parser.add_argument
            add("--lr", type=float, default=lr)
            return parser
        def never_called():
            Parser().add_argument("--other")
        def main(argv=None):
            global seen
            seen = vars(build(0.2).parse_args(argv))
        if __name__ == "__main__":
            main()
    """,
    "modules, parents and a dataclass": {
        "train.py": """
            import argparse
            from lab.options import common
            import lab.model
            parser = argparse.ArgumentParser(parents=[common()])
            parser = lab.model.Net.add_options(parser)
            seen = vars(parser.parse_args())
        """,
        "lab/options.py": """
            import argparse
            from .settings import *
            def common():
                parser = argparse.ArgumentParser(add_help=False)
                parser.add_argument("--lr", type=float, default=Settings().lr)
                return parser
        """,
        "lab/settings.py": """
            from dataclasses import dataclass
            @dataclass
            class Settings:
                lr: float = 0.3
        """,
        "lab/model.py": """
            class Net:
                @staticmethod
                def add_options(parent):
                    parent.add_argument_group("net").add_argument("--width", type=int, default=8)
                    return parent
        """,
    },
    "classes that inherit": """
        import argparse
        class Base:
            def __init__(self):
                self.parser = argparse.ArgumentParser()
            def declare(self):
                self.parser.add_argument("--lr", type=float, default=0.1)
            def parse(self):
                self.declare()
                return self.parser.parse_known_args()[0]
        class Training(Base):
            def declare(self):
                super().declare()
                self.parser.add_argument("--epochs", type=int, default=3)
                self.parser.set_defaults(lr=0.5)
        seen = vars(Training().parse())
    """,
    "click": """
        import click
        def shared(function):
            return click.option("--seed", default=3)(function)
        seen = {}
        @click.command()
        @click.option("--learning-rate", "-l", "lr", default=0.1)
        @click.option("-b", "--batch-size", type=click.IntRange(1, 64), default="32")
        @click.option("--amp/--no-amp", default=True)
        @click.option("--fast", is_flag=True)
        @click.option("--tag", multiple=True, default=["a"])
        @click.option("--optimizer", type=click.Choice(["adam", "sgd"]), default="sgd")
        @click.argument("folder", default="data")
        @shared
        def main(**given):
            seen.update(given)
        try:
            main()
        except SystemExit:
            pass
    """,
    "typer": """
        from typing import Annotated, Optional
        import typer
        seen = {}
        def main(
            lr: float = 0.1,
            batch_size: int = typer.Option(32, "--batch", min=1),
            depth: Annotated[int, typer.Option(max=4)] = 2,
            amp: bool = True,
            limit: Optional[int] = None,
        ):
            seen.update(lr=lr, batch_size=batch_size, depth=depth, amp=amp, limit=limit)
        try:
            typer.run(main)
        except SystemExit:
            pass
    """,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_defaults_and_flags_are_what_the_script_gets(layout, monkeypatch):
    script = read(LAYOUTS[layout])
    assert script.is_certain
    assert defaults(script) == really_parsed(monkeypatch)
    for option in script.options:
        if option.takes == "nothing":
            assert really_parsed(monkeypatch, option.flag)[option.dest] is option.const
        elif option.takes == "one" and not (option.repeats or option.choices):
            given = really_parsed(monkeypatch, *option.flags[:1], "3")[option.dest]
            assert repr(given) == repr(option.read("3"))


SUBCOMMANDS = {
    "argparse": PARSER
    + """
parser.add_argument("--seed", type=int, default=1)
commands = parser.add_subparsers()
commands.add_parser("test").add_argument("--weights")
commands.add_parser("train").add_argument("--lr", type=float, default=0.1)
parser.parse_args()
""",
    "click": """
        import click
        @click.group()
        @click.option("--seed", default=1)
        @click.pass_context
        def cli(context, seed): ...
        @cli.command()
        @click.option("--weights")
        def test(weights): ...
        @click.command("train")
        @click.option("--lr", default=0.1)
        def other_name(lr): ...
        cli.add_command(other_name)
        cli()
    """,
    "typer": """
        import typer
        app = typer.Typer()
        @app.callback()
        def common(seed: int = 1): ...
        @app.command()
        def test(weights: str): ...
        @app.command()
        def train(lr: float = 0.1): ...
        app()
    """,
}


@pytest.mark.parametrize("library", SUBCOMMANDS)
def test_only_the_chosen_subcommand_counts(library):
    script = read(SUBCOMMANDS[library])
    assert [(e.flag, e.default, e.level) for e in script.options] == [
        ("--seed", 1, 0),
        ("--lr", 0.1, 1),
    ]
    assert script.subcommands == ["train"]


def test_absl_flags_come_from_every_module():
    script = read(
        {
            "train.py": """
                from absl import app, flags
                import model
                flags.DEFINE_float("lr", 0.1, "", lower_bound=0.01)
                flags.DEFINE_bool("amp", True, "")
                flags.DEFINE_string("data", None, "")
                flags.mark_flag_as_required("data")
                app.run(lambda argv: None)
            """,
            "model.py": "from absl import flags\nflags.DEFINE_enum('act', 'a', ['a', 'b'], '')",
        }
    )
    act, lr, *_, data = script.options
    assert [e.flag for e in script.options] == ["--act", "--lr", "--amp", "--noamp", "--data"]
    assert (act.choices, lr.low, lr.default, data.required) == (["a", "b"], 0.01, 0.1, True)


@pytest.mark.parametrize(
    "lines",
    [
        "lr = float(os.environ.get('LR', 0.1))",
        "lr = 0.1 if torch.cuda.is_available() else 0.2",
        "lr = 0.1\nif os.cpu_count() > 2:\n  lr = 0.2",
        "lr = 0.1\nfor line in open('f'):\n  lr *= 2",
        "lr = 0.1\nfor i in range(3):\n  lr *= 2",
        "lr = 0.1\ntry:\n  import fast\nexcept ImportError:\n  lr = 0.2",
        "lr = 0.1\ndef f():\n  global lr\n  lr = 0.2\nif os.name:\n  f()",
        "d = {'lr': 0.1}\nd.update(yaml.safe_load('f'))\nlr = d['lr']",
        "d = {'lr': 0.1}\nd[os.name] = 0.2\nlr = d['lr']",
        "d = {'lr': 0.1, **yaml.safe_load('f')}\nlr = d['lr']",
        "l = [0.1]\nl.insert(0, 0.2)\nlr = l[0]",
        "l = [0.1]\nl[0] = os.cpu_count()\nlr = l[0]",
        "def f():\n  if os.name:\n    return 0.1\n  return 0.2\nlr = f()",
        "def f():\n  return f()\nlr = f()",
        "lr = 1 / 0",
        "lr = 9 ** 9 ** 9",
        "lr = 'a' * 10 ** 12",
        "lr = [0] * 2000 * 2000 * 2000",
    ],
)
def test_a_default_that_only_running_would_show_is_not_guessed(lines):
    source = f"import os\n{lines}\n{PARSER}parser.add_argument('--lr', default=lr){PARSED}"
    assert not is_known(defaults(read(source))["lr"])


def test_a_subclass_of_the_parser_is_read_but_not_trusted():
    script = read("""
        import argparse
        class Parser(argparse.ArgumentParser):
            def __init__(self):
                super().__init__(description="")
                self.add_argument("--lr", default=0.1)
        Parser().parse_args()
    """)
    assert (defaults(script), script.is_certain) == ({"lr": 0.1}, False)


def test_a_large_package_does_not_hide_the_modules_beside_it():
    library = {f"large/m{n}.py": f"import large.m{n + 1}\n#{'.' * 100_000}" for n in range(9)}
    options = {"options.py": f"{PARSER}parser.add_argument('--lr'){PARSED}"}
    script = read(library | options | {"train.py": "import large.m0, options"})
    assert (defaults(script), len(script.trees)) == ({"lr": None}, 6)


def test_defaults_from_a_file_are_not_guessed():
    lines = "parser.add_argument('--lr', default=0.1)\nparser.set_defaults(**load())"
    assert defaults(read(PARSER + lines + PARSED)) == {"lr": UNKNOWN}


def test_the_script_is_never_run():
    read("open('ran', 'w')\nimport helper\neval('open(\"ran\", \"w\")')\nexec('open(1)')")
    read({"train.py": "import helper", "helper.py": "open('ran', 'w')"})
    assert sorted(path.name for path in Path().iterdir()) == ["helper.py", "train.py"]


def test_calls_that_multiply_end_in_doubt():
    chain = "".join(f"def f{n}():\n  f{n + 1}(); f{n + 1}()\n" for n in range(40))
    assert not read(f"{chain}f0()").is_certain


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x = 1\nprint 'x'", "train.py, line 2"),
        (b"\xff\xfex\0", "as Python"),
        (b"(" * 999, "line"),
    ],
)
def test_what_is_no_python_is_named(content, message):
    Path("train.py").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read({})


def test_no_mixture_of_lines_breaks_the_reader():
    values = ["None", "1", "-2.5", "''", "'--a'", "[]", "[1, 'b']", "{}", "x", "parser", "f", "b''"]
    values += ["int", "C", "C()", "...", "1j", "range(3)", "'{'", "'%'", "{1: x}", "*x", "True"]
    keywords = "default type nargs action choices dest const parents args name min envvar".split()  # noqa: SIM905
    functions = """parser.add_argument parser.set_defaults parser.parse_args parser.add_parser f C
        argparse.ArgumentParser click.option click.argument click.command click.IntRange typer.run
        flags.DEFINE_enum flags.DEFINE_float flags.mark_flags_as_required app.run dict vars str
        os.path.join x.format x.join x.get x.update x.split setattr sys.path.append x list eval"""
    start = "import click, typer, os, sys\nfrom absl import app, flags\n" + PARSER
    start += "def f(a: int = 1, *b, **c): return a\nclass C: pass\n"
    pick = random.Random(0).choice

    def line():
        call = f"{pick(functions.split())}({pick(values)}, {pick(keywords)}={pick(values[:-2])})"
        plain = f"{pick(values[:-2])} {pick(['+', '*', '/', '%', 'in'])} {pick(values[:-2])}"
        return f"x = {pick([call, call, f'{call}(f)', f'{call}(f)()', plain, pick(values[:-2])])}"

    for _ in range(60):
        script = read(start + "\n".join(line() for _ in range(20)) + PARSED)
        assert all(isinstance(option.flag, str) for option in script.options)
