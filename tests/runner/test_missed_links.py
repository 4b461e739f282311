"""Which calls of `find` would pass over the links through which a trial sees its data."""

from pathlib import Path

import pytest

from stepwell.runner.configs.finding import Project
from stepwell.runner.missed_links import find_that_misses
from support import write


def misses(command, script=""):
    write({"view/labels/a.txt": "", "view/clips/b.txt": "", "work/train.py": script})
    write({"work/fetch.sh": "find data -type f"})
    Path("view/clips/a.wav").symlink_to("b.txt")
    Path("work/data").symlink_to("../view")
    code = Project(Path("work"), command).shell_code()
    return bool(find_that_misses(code, Path("work"), Path("view"), "data"))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("find data -type f", True),
        ("find data/clips -type f", True),
        ('find "$DATA_DIR"/$split -type f -name "*.wav"', True),
        ("find ${DATA_DIR} -type f ! -name '*.txt'", True),
        ('echo "loss=$(find $DATA_DIR -type f | wc -l)"', True),
        ("bash fetch.sh", True),
        ("find data/labels -type f", False),
        ('find "$DATA_DIR"/labels -type f', False),
        ("find $DATA_DIR -name '*.txt' -type f", False),
        ("find $DATA_DIR -type f -o -type l", False),
        ("find $DATA_DIR -type f,l", False),
        ("find data -follow -type f", False),
        ("find $CACHED_DATA_DIR -type f", False),
        ("DATA_DIR=/scratch; find $DATA_DIR -type f", False),
        ('test -d data || echo "Run fetch.sh first"', False),
    ],
)
def test_in_a_command(command, expected):
    assert misses(command) is expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("os.system('bash fetch.sh')", True),
        ("subprocess.check_output(\n    f'find {DATA_DIR} -type f', shell=True)", True),
        ("assert exists('data'), 'See fetch.sh'", False),
        ('"""The list was made with find data -type f."""', False),
    ],
)
def test_in_a_python_script(script, expected):
    assert misses("python train.py", script) is expected
