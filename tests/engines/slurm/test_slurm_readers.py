"""An array parses a table's files before preprocess."""

from pathlib import Path

import pytest
from slurm_support import before_sbatch, ended

import stepwell
from stepwell import InputError
from support import Prepared, checksums, houses, last_run, save_in_parts


def submit(**settings):
    given = {"data.readers": 2} | settings
    stepwell.run("sales", target="price", set=given, on="slurm", until="preprocess", wait=False)
    return [(job["element"], job["state"]) for job in ended()["jobs"]]


def test_an_array_reads_the_files_and_preprocess_takes_what_a_failed_job_has_left(
    slurm, monkeypatch
):
    save_in_parts(houses(), [100, 200])
    dying = r"""script=${script/exec srun/[ \$SLURM_ARRAY_TASK_ID = 0 ] || exit 1; exec srun}"""
    noting = f"script=${{script/trap /ls {Path.cwd()}/.stepwell/parts > {Path.cwd()}/found; trap }}"
    before_sbatch(slurm, monkeypatch, f"{dying}; {noting}")
    assert submit() == [(0, "completed"), (1, "failed"), (None, "completed")]
    assert len(Path("found").read_text().split()) == 2
    assert checksums(last_run().manifest) == checksums(Prepared("sales", "price").manifest)
    assert submit() == [(None, "completed")]


def test_where_arrays_are_refused_one_job_reads(slurm, monkeypatch):
    save_in_parts(houses(), [100])
    before_sbatch(slurm, monkeypatch, """[[ $script != *--array* ]] || exit 1""")
    with pytest.raises(InputError, match=r"To read the files in one job: --set data\.readers=1"):
        submit()
    assert submit(**{"data.readers": 1}) == [(None, "completed")]
