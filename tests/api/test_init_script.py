"""`init train.py`: a spec that runs as it is, and says what is left to do."""

import json
import random
import warnings
from pathlib import Path

import pytest

import stepwell
from stepwell import InputError
from stepwell.spec import Range, load_spec
from stepwell.spec.scripts.misreadings import require_read_as_meant
from stepwell.spec.space import holds
from support import ROOT, cli, cli_json, last_run, write

REPORTS = "print(f'val_loss={loss}')\ntorch.save(net, 'model.pt')"
LR = "'--lr', type=float, default=0.01"


def script(*options, body=REPORTS):
    lines = (each if "parser" in each else f"parser.add_argument({each})" for each in options)
    start = (
        "import argparse, os, torch\nfrom pathlib import Path\nparser = argparse.ArgumentParser()"
    )
    return "\n".join([start, *lines, "args = parser.parse_args()", body])


def init(source, file="train.py", **arguments):
    """The spec, and the notes."""
    write({file: source})
    with warnings.catch_warnings(record=True, action="always") as caught:
        [written] = stepwell.init(file, **arguments)
    require_read_as_meant(spec := load_spec(written))
    return spec, " ".join(str(each.message) for each in caught)


def blocks_of_the_page():
    return (ROOT / "docs/init.md").read_text().split("```")[1::2]


def test_the_pages_script_gets_the_pages_spec_and_is_tuned_by_two_commands():
    source, console, spec = (block.partition("\n")[2] for block in blocks_of_the_page()[:3])
    write({"train.py": source, "points.csv": "1,3\n2,6\n3,9\n4,12"})
    started = cli("init", "train.py")
    assert (started.returncode, started.stderr) == (0, "")
    assert started.stdout in console
    assert Path("stepwell.yaml").read_text() == spec
    summary = cli_json("run", "--trials=2")
    assert summary["model"]["version"] == 1
    assert list(Path(".stepwell/models").rglob("model.json"))


@pytest.mark.parametrize(
    ("option", "name", "baseline", "dimension"),
    [
        (LR, "lr", 0.01, Range(min=0.001, max=0.1, log=True)),
        (
            "'--weight-decay', type=float, default=0",
            "weight-decay",
            0.0,
            [0, 1e-5, 1e-4, 1e-3, 0.01],
        ),
        ("'--dropout', type=float, default=0", "dropout", 0.0, Range(min=0.0, max=0.5)),
        ("'-b', '--batchSize', type=int, default=32", "batchSize", 32, [16, 32, 64]),
        ("'--batch', type=int, choices=[8, 24], default=8", "batch", 8, [8, 24]),
        ("'--opt', choices=['adam', 'no'], default='no'", "opt", "no", ["adam", "no"]),
        ("'--n_layers', type=int, default=1", "n_layers", 1, Range(min=1, max=3)),
        ("'--hidden', type=int, nargs='+', default=[4]", "hidden", [4], [[2], [4], [8]]),
        ("'--max-depth', type=int", "max-depth", None, [None, 4, 8, 16]),
        ("'--batch-norm', action='store_true'", "batch-norm", False, [False, True]),
        ("'--no-aug', dest='aug', action='store_false'", "no-aug", False, [False, True]),
        ("'--residual', type=bool, default=True", "residual", "true", ["", "true"]),
    ],
)
def test_the_default_is_the_baseline_and_the_space_is_around_it(option, name, baseline, dimension):
    spec, notes = init(script(option))
    assert (repr(spec.train.params), spec.space) == (repr({name: baseline}), {name: dimension})
    assert notes == ""


def test_nothing_else_is_searched_or_copied_into_the_spec():
    numbers = (
        "seed log-interval workers gpu local_rank test-batch-size lr-step-size num-classes port"
    )
    options = [f"'--{name}', type=int, default=8" for name in f"{numbers} width height".split()]
    options += [f"'--{name}', action='store_true'" for name in ("dry-run", "no-cuda", "resume")]
    options += ["'--device', choices=['cpu', 'cuda']", "'--token', default='hunter2hunter2'"]
    options += ["'--depth', type=int, default=50", "'-c', type=float, default=1.0"]
    spec, _ = init(script(LR, *options, "'--epochs', type=int, default=9"))
    assert (spec.train.params, list(spec.space)) == ({"lr": 0.01, "epochs": 9}, ["lr"])
    assert "hunter2" not in Path("stepwell.yaml").read_text()


@pytest.mark.parametrize(
    ("option", "flag", "seed"),
    [
        ("'--seed', type=int, default=42", "--seed {seed} ", 42),
        ("'--manualSeed', type=int, default=0", "--manualSeed {seed} ", 0),
        ("'--random_state', type=int, default=7", "--random_state {seed} ", 7),
        ("'--seed', required=True", "--seed {seed} ", 0),
        ("'--seed', type=int", "", 0),
        ("'--seed', type=int, default=-1", "", 0),
        ("'--seed', default=42", "", 0),
        ("'--split-seed', type=int, default=42", "", 0),
    ],
)
def test_a_fixed_seed_becomes_the_specs_and_is_passed_on(option, flag, seed):
    spec, _ = init(script(LR, option))
    assert (spec.train.command, spec.seed) == (f"python train.py {flag}{{args}}", seed)


def test_of_two_seeds_the_one_that_is_plainly_named_is_taken():
    spec, _ = init(script("'--random-state', type=int, default=7", "'--seed', type=int, default=4"))
    assert (spec.train.command, spec.seed) == ("python train.py --seed {seed} {args}", 4)


def test_the_baseline_keeps_the_scripts_seed_and_a_confirmation_gets_others():
    body = "print(f'val_loss={args.seed + 0 * args.lr}'); open('model.json', 'w').write('{}')"
    init(script(LR, "'--seed', type=int, default=42", body=body).replace(", torch", ""))
    summary = stepwell.run(".", set={"tune.trials": 1, "tune.confirm": 2}, quiet=True)
    assert summary["baseline"]["value"] == 42
    assert [each["values"] for each in summary["confirmation"]] == [[43, 44]] * 2


def test_a_config_file_that_is_not_given_leaves_the_defaults_alone():
    loading = "if parser.parse_known_args()[0].config: parser.set_defaults(**load())"
    assert init(script(LR, "'--config'", loading))[0].train.params == {"lr": 0.01}


def test_a_positional_argument_is_never_given_in_anothers_place():
    options = "'name', nargs='?'", "'lr', type=float, nargs='?', default=0.1"
    assert init(script(*options))[0].space == {}


def test_a_required_option_gets_the_default_that_it_names():
    spec, notes = init(script(LR, "'--model', required=True, default='a net'"))
    assert (spec.train.command, notes) == ("python train.py --model 'a net' {args}", "")


def test_a_width_stays_a_multiple_of_the_heads():
    spec, _ = init(script("'--d-model', type=int, default=24", "'--heads', type=int, default=8"))
    assert spec.space == {"d-model": [24, 48]}


def test_any_range_holds_its_default_and_keeps_to_the_type_and_the_bounds():
    rng = random.Random(0)
    floats, whole = ["lr", "wd", "dropout", "momentum", "subsample"], ["bs", "depth", "units"]
    for _ in range(40):
        lines, kinds = ["import click", "@click.command()"], {}
        for name in rng.sample(floats + whole, 5):
            values = [0, 1, 2, 3, 12, 257] if name in whole else [0, 1, 1e-9, 0.3, 0.999, 25.5]
            low, default, high = sorted(rng.choices([-1, *values], k=3))
            kind = "IntRange" if name in whole else "FloatRange"
            bounds = rng.choice([(low, high), (low, None), (None, None)])
            lines.append(f"@click.option('--{name}', type=click.{kind}{bounds}, default={default})")
            kinds[name] = (default, *bounds)
        spec, _ = init("\n".join([*lines, "def main(**given): ...", "main()"]))
        Path("stepwell.yaml").unlink()
        for name, dimension in spec.space.items():
            default, low, high = kinds[name]
            ends = dimension if isinstance(dimension, list) else [dimension.min, dimension.max]
            assert spec.train.params[name] == default
            assert holds(dimension, spec.train.params[name])
            assert {type(each) for each in ends} == {int if name in whole else float}
            assert (low is None or low <= min(ends)) and (high is None or max(ends) <= high)  # noqa: PT018


ODD_FLAGS = """
import argparse, json
def str2bool(text):
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    raise argparse.ArgumentTypeError(text)
parser = argparse.ArgumentParser()
parser.add_argument("--layer-norm", type=str2bool, default=True)
parser.add_argument("--dropout", type=float, default=0.1)
train = parser.add_subparsers().add_parser("train")
train.add_argument("--hidden", type=int, nargs="+", default=[4, 2])
train.add_argument("-lr", type=float, default=0.1)
train.add_argument("batch_size", type=int, nargs="?", default=8)
train.add_argument("--aug", action=argparse.BooleanOptionalAction, default=True)
args = parser.parse_args()
print("got", json.dumps(vars(args)))
print(f"val_loss={args.lr}")
"""


def test_every_trial_gets_its_values_whatever_the_form_of_the_flags():
    spec, _ = init(ODD_FLAGS, "my project/it's.py")
    assert len(spec.space) == 6
    stepwell.run("my project", trials=1, quiet=True, set={
        "tune.space.aug": [False], "tune.space.layer-norm": [False]
    })  # fmt: skip
    for trial in ("baseline", 0):
        got = json.loads(stepwell.logs(trial=trial).partition("got")[2].splitlines()[0])
        run = last_run()
        params = run.trials.named(str(trial)).record.params
        assert got == {name.replace("-", "_"): value for name, value in params.items()}


@pytest.mark.parametrize(
    ("body", "metric", "note"),
    [
        ("print('train loss', a, 'val loss', b)", "val_loss", ""),
        ("print(f'Validation: loss {a:.3f}, accuracy {b:.1%}')", "validation_accuracy", ""),
        ("logging.info('epoch %d valid_rmse=%.4f', epoch, a)", "valid_rmse", ""),
        ("print('Best val acc: {}'.format(a), 'val_loss: ' + str(b))", "val_loss", ""),
        ("print(json.dumps({'loss': a, 'val_f1': b}))", "val_f1", ""),
        ("wandb.log({'train/loss': a, 'val/loss': b})", "val/loss", ""),
        ("mlflow.log_metric('rmse', a)", "rmse", ""),
        ("for s in ('train', 'val'): writer.add_scalar(f'loss/{s}', a)", "loss/val", ""),
        ("class M(L.Module):\n  def hook(self): self.log('val_auc', a)\nM()", "val_auc", ""),
        ("keras.Sequential().fit(x, y, validation_split=0.2)", "val_loss", ""),
        ("import transformers as t\nt.Trainer(eval_dataset=d)", "eval_loss", ""),
        ("print('Test set: Average loss: {:.4f}'.format(a))", "test_loss", "optimistic"),
        ("print(f'epoch {e} loss {a}')", "loss", "reward overfitting"),
        ("print(f'Error: {e}', 'loss weight', w)", "val_loss", "is a guess"),
    ],
)
def test_the_metric_is_the_one_that_is_reported_for_validation(body, metric, note):
    spec, notes = init(script(LR, body=f"{body}\ntorch.save(net, 'model.pt')"))
    assert spec.tune.metric == metric
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("options", "body", "words", "outputs"),
    [
        ([], "torch.save(net, f'net-{args.lr}.pt'); plt.savefig('model.png')", "", ["net-*.pt"]),
        ([], "for e in r: torch.save(net, f'{e}.pt')\ntorch.save(net, 'last.pt')", "", ["last.pt"]),
        ([], "with open('clf.pkl', 'wb') as f: pickle.dump(m, f)", "", ["clf.pkl"]),
        (["'--out', type=Path, default='runs'"], "m.save(args.out / 'm.h5')", "", ["runs/m.h5"]),
        (["'--save', action='store_true'"], "if args.save: m.save('m.h5')", "--save ", ["m.h5"]),
        (["'--out', default='/models/m.pt'"], "torch.save(m, args.out)", "--out m.pt ", ["m.pt"]),
        (["'--out'"], "if args.out: m.save(args.out + '/m.h5')", "--out . ", ["m.h5"]),
        (
            ["'--save-dir', required=True"],
            "os.makedirs(args.save_dir); torch.save(m, os.path.join(args.save_dir, 'm.pt'))",
            "--save-dir output ",
            ["output/m.pt"],
        ),
    ],
)
def test_the_model_is_saved_in_the_trials_own_folder(options, body, words, outputs):
    spec, notes = init(script(LR, *options, body=f"{body}\nprint('val_loss', a)"))
    assert (spec.train.command, spec.train.outputs) == (f"python train.py {words}{{args}}", outputs)
    assert notes == ""


@pytest.mark.parametrize(
    ("body", "source", "note"),
    [
        ("pd.read_csv('data/a.csv'); yaml.load(open('config.yaml'))", "data/a.csv", ""),
        ("for s in 'ab': np.load(f'data/{s}.csv')", "data", ""),
        ("datasets.ImageFolder(Path(__file__).parent / 'photos')", "photos", ""),
        ("open('large.csv'); open('small.csv')", "large.csv", ""),
        ("open('large.csv'); open('ignored.csv')", "large.csv", "will not find ignored.csv"),
        ("open('photos/test/1.png'); open('photos/train/1.png')", "", ""),
        ("datasets.MNIST('mnist', download=True)", "", "data: {source: mnist}"),
        ("open('small.csv', 'w')", "", ""),
    ],
)
def test_the_data_is_what_it_reads(body, source, note):
    names = "data/a.csv data/b.csv photos/test/1.png photos/train/1.png small.csv ignored.csv"
    write(dict.fromkeys([*names.split(), "config.yaml"], "1"))
    write({"large.csv": "1,2,3", ".gitignore": "ignored.csv"})
    spec, notes = init(script(LR, body=f"{body}\n{REPORTS}"))
    assert spec.data.source == (source and str(Path(source).absolute()))
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("option", "body", "note"),
    [
        ("'--lr', type=float, default=os.cpu_count()", "", "its default is computed"),
        ("'--lr', default=0.1", "", "it has no `type`"),
        ("'--lr', type=float", "if args.lr is None: pass", "a meaning of its own"),
        ("'--size', required=True", "", "Put --size VALUE into train.command, after train.py."),
        ("'--api-key', required=True", "", '--api-key "$VARIABLE"'),
        ("'--seed', type=int", "torch.save(m, '/shared/m.pt')", "trials may overwrite it"),
    ],
)
def test_what_cannot_be_worked_out_is_said_and_kept_in_the_spec(option, body, note):
    spec, notes = init(script(option, body=body))
    assert note in notes
    assert note in " ".join(Path("stepwell.yaml").read_text().replace("\n#", "").split())
    assert spec.space == {}


def test_an_option_without_a_default_gets_usual_values():
    spec, notes = init(script("'--lr', type=float, required=True"))
    assert spec.train.params == {"lr": 0.001}
    assert "no default for --lr" in notes


READS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--dataset", default="mnist")
parser.add_argument("data")
print("val_loss:", open(parser.parse_args().data).read())
"""


def test_data_that_is_asked_for_reaches_the_script():
    write({"elsewhere/my rows.txt": "0.25"})
    assert "run init again with --data PATH" in init(READS, "project/train.py")[1]
    Path("project/stepwell.yaml").unlink()
    init(READS, "project/train.py", data="elsewhere/my rows.txt")
    assert stepwell.run("project", quiet=True)["best"]["value"] == 0.25


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("from lab.rates import LR", "../data.txt"),
        ("from .rates import LR", "data.txt"),
        ("from rates import LR", "data.txt"),
    ],
)
def test_a_script_below_its_projects_root_finds_its_modules_and_data(line, path):
    write({"lab/rates.py": "LR = 0.5", "data.txt": "0.25"})
    source = script(
        "'--lr', type=float, default=LR", body=f"print('val_loss:', open({path!r}).read())"
    )
    spec, _ = init(f"{line}\n{source.replace(', torch', '')}", "lab/train.py")
    assert spec.train.params == {"lr": 0.5}
    assert stepwell.run("lab", trials=0, quiet=True)["best"]["value"] == 0.25


@pytest.mark.parametrize("text", ["no", "1e3", "a: b # c", "{lr}", "größe", "a\u2028b", "a\nb: 1"])
def test_the_scripts_text_stays_text(text):
    options = f"'--opt', choices=['a', {text!r}], default={text!r}", f"{text!r}"
    spec, _ = init(script(*options))
    assert (spec.train.params, spec.space) == ({"opt": text}, {"opt": ["a", text]})


@pytest.mark.parametrize(
    ("file", "arguments", "message"),
    [
        ("trian.py", {}, "Did you mean 'train.py'"),
        ("train.py", {"target": "y"}, "takes no --target"),
        ("train.py", {"data": "nowhere"}, "no file or folder"),
        ("train.ipynb", {}, "only Python scripts"),
        ("old.py", {}, "line 1"),
        ("done/train.py", {}, "overwrites nothing"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(file, arguments, message):
    write({"train.py": "", "old.py": "print 1", "done/train.py": "", "done/stepwell.yaml": "mine"})
    before = set(Path().rglob("*"))
    with pytest.raises(InputError, match=message):
        stepwell.init(file, **arguments)
    assert (set(Path().rglob("*")), Path("done/stepwell.yaml").read_text()) == (before, "mine")


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("import hydra\n@hydra.main()\ndef train(config): pass", "Add {overrides}"),
        ("from hydra import main\n@main()\ndef train(config): pass", "Add {overrides}"),
        ("import wandb\nwandb.init(config={'lr': 1})", "wandb.config go into tune.space alone"),
    ],
)
def test_a_script_without_options_is_told_its_own_way(source, advice):
    assert advice in init(source)[1]
