"""`init`: a new project that runs as it is, and harms nothing that was there."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from rig import warm
from rig.venvs import environment_without_stepwell
from stepwell import InputError
from stepwell.api.scaffold import wheel
from stepwell.api.scaffold.project import init
from stepwell.spec import load_spec
from support import cli, cli_json, houses, pictures, save, write

QUICK = ["--trials=1", "--set=train.epochs=3", "--set=register.export=[]"]


def everything_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_new_project_runs_as_it_is():
    written = init(Path("My Flats"))
    assert sorted(written) == sorted(everything_in("My Flats"))
    summary = cli_json("run", "My Flats")
    assert (summary["model"]["name"], summary["model"]["promoted"]) == ("my-flats", True)
    assert [stage["trials"] for stage in summary["stages"]] == [1, 2, 4, 3]
    assert summary["test"]["r2"] > 0.9


def test_it_runs_on_a_table_elsewhere():
    started = cli("init", "project", "--data", save(houses()).name, "--target", "price")
    assert started.returncode == 0, started.stderr
    assert not Path("project/data").exists()
    assert cli_json("run", "project", *QUICK)["data"]["columns"]["town"] == "categorical"


def test_it_runs_on_images_that_moved_with_the_project():
    pictures("project/data/photos")
    init(Path("project"), "project/data/photos", None)
    Path("project").rename("moved")
    assert cli_json("run", "moved", *QUICK)["data"]["classes"] == ["blue", "red"]


@pytest.mark.parametrize(
    "text",
    [
        "no",
        "1e3",
        "007",
        "null",
        "a: b # c",
        'a "b" \\n',
        "$name {x}",
        "größe 価格",
        "~",
        "a\u2028b",
    ],
)
def test_a_users_text_stays_text(text):
    table = save(houses().rename(columns={"price": text}), f"{text}.parquet")
    init(Path(), str(table), text)
    data = load_spec(".").data
    assert (data.source, data.target) == (str(table), text)


@pytest.mark.parametrize(
    ("folder", "name"), [("2026", "2026"), ("価格", "model"), ("_a b.", "a-b")]
)
def test_any_folder_gives_a_valid_name(folder, name):
    init(Path(folder), None, None)
    assert load_spec(folder).name == name


def test_a_bucket_is_named_without_being_read():
    init(Path(), "s3://bucket/houses.csv", "price")
    assert load_spec(".").data.source == "s3://bucket/houses.csv"


def test_nothing_is_overwritten_or_half_written():
    Path("model.py").write_text("mine")
    Path("Dockerfile").symlink_to("missing")
    with pytest.raises(InputError, match=r"'model\.py', 'Dockerfile', and init overwrites nothing"):
        init(Path(), None, None)
    assert everything_in(".") == {Path("model.py"): b"mine"}


@pytest.mark.parametrize(
    ("folder", "data", "target", "message"),
    [
        ("new", None, "price", "Name the data too"),
        ("new", "tabel.csv", "price", "Did you mean 'table.csv'"),
        ("new", "table.csv", "prise", "Did you mean 'price'"),
        ("new", "table.csv", None, "name the column to predict"),
        ("table.csv", None, None, "table.csv is not a folder"),
        (".", None, None, "vendor is not a folder"),
        ("photos", "photos", None, "cannot be the data's own folder"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(folder, data, target, message):
    save(houses())
    pictures("photos", each=1)
    Path("vendor").touch()
    before = set(Path().rglob("*"))
    with pytest.raises(InputError, match=message):
        init(Path(folder), data, target)
    assert set(Path().rglob("*")) == before


def test_git_takes_the_project_but_no_data_store_or_secret():
    written = init(Path(), None, None)
    for private in (".env", "tls.key", "data/private.csv", ".stepwell/runs/run.json"):
        Path(private).parent.mkdir(parents=True, exist_ok=True)
        Path(private).touch()
    subprocess.run(["git", "init", "--quiet"], check=True)
    taken = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard"], text=True
    )
    assert sorted(map(Path, taken.split())) == sorted(written)


OWN_IMAGE = {
    "stepwell.yaml": "train: {command: python train.py, image: lab/torch}\ntune: {metric: loss}",
    "train.py": "print('loss=1')",
    "Dockerfile": "FROM mine",
    "requirements.txt": "mine",
    ".gitignore": "mine",
}
BESIDE = ["Dockerfile", "requirements.txt", f"vendor/{wheel.NAME}"]


def test_a_script_with_its_own_image_gets_only_stepwells_image_and_ci():
    write(OWN_IMAGE)
    before = everything_in(".")
    assert sorted(map(str, init(Path()))) == [
        ".gitlab-ci.yml",
        ".gitlab/stepwell.yml",
        *(f".gitlab/stepwell/{name}" for name in BESIDE),
    ]
    assert before.items() <= everything_in(".").items()
    assert f"\n./{BESIDE[-1]}\n" in Path(".gitlab/stepwell/requirements.txt").read_text()


def test_its_own_ci_is_kept_and_told_what_to_include():
    write(OWN_IMAGE | {".gitlab-ci.yml": "mine"})
    with pytest.warns(UserWarning, match=r"Add \.gitlab/stepwell/gitlab-ci\.yml to its `include`"):
        assert Path(".gitlab/stepwell/gitlab-ci.yml") in init(Path())
    assert Path(".gitlab-ci.yml").read_text() == "mine"


def test_a_script_without_an_image_gets_the_same_and_is_told_where_its_packages_go():
    write(OWN_IMAGE | {"stepwell.yaml": "train: {command: python train.py}\ntune: {metric: loss}"})
    with pytest.warns(UserWarning, match=r"\.gitlab/stepwell/requirements\.txt.*train\.image"):
        assert Path(".gitlab/stepwell/requirements.txt") in init(Path())
    assert Path("Dockerfile").read_text() == "FROM mine"


def test_the_projects_own_checks_pass():
    init(Path(), None, None)
    subprocess.run([sys.executable, "-m", "ruff", "check", "."], check=True)
    tested = warm.run([sys.executable, "-m", "unittest"])
    assert tested.returncode == 0, tested.stderr
    assert "Ran 2 tests" in tested.stderr


def code_in(project):
    with zipfile.ZipFile(Path(project, "vendor", wheel.NAME)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "dist-info" not in name}


def test_the_vendored_wheel_installs_compiles_and_starts_projects_too():
    init(Path("first"), None, None)
    programs, packages = environment_without_stepwell("venv")

    def python(*arguments, **options):
        return subprocess.check_output([programs / "python", *arguments], text=True, **options)

    offline = ["--no-index", "--no-deps", "--ignore-installed", "--no-compile"]
    python("-m", "pip", "install", *offline, "-r", "requirements.txt", cwd="first")
    python(programs / "stepwell", "compile", "first", "-o", "p.yaml", "--set=kubeflow.code=/code")
    assert "comp-register" in Path("p.yaml").read_text()

    again = "import stepwell.api.scaffold.project as s; s.init('second'); print(s.__file__)"
    assert python("-c", again).startswith(str(packages))
    assert code_in("second") == code_in("first")
