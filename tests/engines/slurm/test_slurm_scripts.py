"""The `slurm` section, and the scripts that follow from it. None of this needs a cluster."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from stepwell import InputError
from stepwell.engines.slurm.engine import SlurmEngine
from stepwell.engines.slurm.requests import plan
from stepwell.engines.slurm.scratch import node_scratch
from stepwell.engines.slurm.scripts import Scripts
from stepwell.spec import load_spec, parse_overrides
from stepwell.spec.slurm import in_minutes, option_of
from stepwell.spec.steps import plan_steps
from support import command_spec, trial_record

SPEC = {"name": "lab", "data": {"source": "t.csv", "target": "y"}}


def spec_with(settings):
    return load_spec(SPEC, parse_overrides(settings))


def scripts(settings):
    printed = SlurmEngine("slurm").dry_run(spec_with(settings), None)
    subprocess.run(["bash", "-n"], input=printed, text=True, check=True)
    found = re.findall(r"<<'SCRIPT'\n(.*?)^SCRIPT$", printed, re.S | re.M)
    return {re.search(r"--job-name=.*?\.(.*)", script)[1]: script for script in found}


def directives(script):
    lines = re.findall(r"^#SBATCH (.*)", script, re.M)
    return dict(shlex.split(line)[0].partition("=")[::2] for line in lines)


def test_two_hundred_trials_are_six_jobs_and_only_those_that_train_ask_for_gpus():
    slurm = {"account": "def-lab", "partition": "gpu", "time": "1-12", "gpu_type": "a100"}
    slurm |= {"directives": ["--constraint=ib", "exclusive"], "modules": ["cuda/12.4", "gcc"]}
    slurm["other_steps"] = {"partition": "cpu", "time": "90m", "cpu": 16, "directives": []}
    resources = {"cpu": 6, "memory": "30Gi", "gpu": 2, "processes": 2}
    found = scripts(
        {"tune": {"trials": 200, "parallel": 16}, "train.resources": resources, "slurm": slurm}
    )
    asked = {step: directives(script) for step, script in found.items()}
    assert [each["--ntasks"] for each in asked.values()] == ["1", "1", "7", "16", "1", "1"]
    assert " tune-1 --through=tune-3 --trials=7)" in found["tune-1"]
    assert {
        "--account": "def-lab",
        "--partition": "gpu",
        "--time": "36:00:00",
        "--cpus-per-task": "6",
        "--mem-per-cpu": "5120M",
        "--gpus-per-task": "a100:2",
        "--constraint": "ib",
        "--exclusive": "",
        "--signal": "TERM@120",
    }.items() <= asked["tune-4"].items()
    for step in ("preprocess", "evaluate", "register"):
        own = [asked[step][name] for name in ("--partition", "--time", "--cpus-per-task")]
        assert own == ["cpu", "01:30:00", "16"]
        assert not re.search("gpu|--constraint|--signal", found[step].replace(str(Path.cwd()), ""))
        assert "module load cuda/12.4 gcc" in found[step]


def test_a_test_script_gets_a_gpu_only_if_it_asks_for_one_itself():
    own = {"train": {"command": "true", "resources": {"gpu": 1}}, "tune.metric": "loss"}
    own["evaluate.command"] = "true"
    assert "--gpus-per-task" not in directives(scripts(own)["evaluate"])
    asking = scripts(own | {"evaluate.resources": {"gpu": 1}})
    assert directives(asking["evaluate"])["--gpus-per-task"] == "1"
    assert "--gpus-per-task" not in directives(asking["tune-1"])  # it has no trials


def test_trials_on_several_nodes_have_a_task_on_each():
    asked = directives(scripts({"train.resources.nodes": 3, "tune.parallel": 2})["tune-1"])
    assert [asked[name] for name in ("--ntasks", "--nodes", "--ntasks-per-node")] == ["6", "6", "1"]


@pytest.mark.parametrize(
    ("resources", "arrays", "tasks"),
    [
        ({"gpu": 1}, {"tune-1": "0-6", "tune-4": "0-9"}, "1"),
        ({"gpu": 0.25}, {"tune-1": "0-1", "tune-4": "0-2"}, "1"),
        ({"gpu": 1, "nodes": 3}, {"tune-1": "0-6", "tune-4": "0-9"}, "3"),
    ],
)
def test_an_array_has_a_job_for_each_trial_or_shared_gpu_and_a_gate_without(
    resources, arrays, tasks
):
    settings = {"tune": {"trials": 200, "parallel": 10}, "train.resources": resources}
    found = scripts(settings | {"slurm.array": True})
    asked = {name: directives(script) for name, script in found.items()}
    sizes = {name: each["--array"] for name, each in asked.items() if "--array" in each}
    assert sizes == {f"{step}.array": size for step, size in arrays.items()}
    for step in arrays:
        assert asked[f"{step}.array"]["--ntasks"] == tasks
        assert ["--gpus-per-task" in asked[name] for name in (f"{step}.array", step)] == [1, 0]


def test_a_stage_that_is_taken_up_again_asks_only_for_what_it_lacks():
    spec = spec_with({"tune": {"ramp": [4], "trials": 20, "parallel": 8}})
    settled = [trial_record(number, 1.0) for number in range(3)]
    assert [each.trials for each in plan(spec, ["tune-1", "tune-2"], settled)] == [1, 8]


@given(
    st.lists(st.integers(1, 6), max_size=4),
    st.integers(0, 30),
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.integers(0, 4),
)
def test_every_stage_that_may_have_trials_has_room_for_them(ramp, trials, redraws, done):
    """Also on a resume, and however often earlier stages draw again."""
    spec, sizes = spec_with({"tune": {"ramp": ramp, "trials": trials, "parallel": 99}}), []
    for size in [*map(sum, zip(ramp, redraws, strict=False)), trials]:
        sizes.append(min(size, trials - sum(sizes)))
    done = min(done, len(ramp))
    settled = [trial_record(0, 1.0, stage=k + 1) for k in range(done) for _ in range(sizes[k])]
    requests = plan(spec, plan_steps(spec, "tune")[2 + done :], settled)
    *small, last = (request.trials for request in requests)
    assert sizes[-1] <= last <= trials
    assert len(small) == (done < len(ramp))
    assert min(sum(sizes[done:-1]), sum(ramp[done:])) <= sum(small) <= sum(ramp[done:])


def test_with_a_precedent_the_baselines_job_has_room_for_the_ramp():
    spec = spec_with({"tune": {"trials": 31, "parallel": 8, "confirm": 2}})
    requests = plan(spec, plan_steps(spec, "tune")[1:], has_precedent=True)
    assert [(each.step, each.through, each.trials) for each in requests] == [
        *(("train", "tune-3", 8), ("tune-1", "tune-3", 0)),
        *(("tune-4", "tune-4", 8), ("confirm", "confirm", 6)),
    ]
    chained = Scripts(spec, "run", "run", "confirm", Path("logs")).chained(requests)
    assert ["--queued" in script for _, script in chained] == [True, False, True, False]


@pytest.mark.parametrize(("trials", "tasks"), [(0, 3), (1, 6), (3, 12), (20, 12)])
def test_a_confirmation_asks_only_for_the_candidates_that_there_can_be(trials, tasks):
    spec = spec_with({"tune": {"trials": trials, "parallel": 99, "confirm": 3}})
    assert plan(spec, plan_steps(spec, "tune")[1:])[-1].trials == tasks


@pytest.mark.parametrize(
    ("time", "minutes"),
    [
        *(("90", 90), ("1:30", 2), ("04:00:00", 240), ("2-0", 2880), ("1-2:30", 1590)),
        *(("1-00:00:01", 1441), ("90s", 2), ("1.5h", 90), ("2d", 2880)),
    ],
)
def test_a_time_is_read_as_sbatch_reads_it(time, minutes):
    assert in_minutes(time) == minutes


@pytest.mark.parametrize(
    "typed", ["--qos=a b", "--qos 'a b'", 'qos="a b"', "#SBATCH --qos=a b", " --qos=a b "]
)
def test_a_directive_may_be_typed_in_any_usual_way(typed):
    assert option_of(typed) == ("--qos", "a b")


@pytest.mark.parametrize(
    ("slurm", "reason"),
    [
        ({"time": "soon"}, "slurm.time: should be a time such as 4h"),
        ({"time": 0}, "slurm.time: should be a time"),
        ({"account": "a\n#SBATCH -p x"}, "slurm.account: should be a name"),
        ({"modules": ["cuda; rm x"]}, "should be a module"),
        ({"scratch": "/x/$(rm y)"}, "should be an absolute path"),
        ({"container": "docker://lab/image"}, "apptainer pull"),
        ({"directives": ["--qos=a\nrm x"]}, "should be an option of sbatch"),
        ({"directives": "--qos=a --exclusive"}, "List each by itself"),
        ({"directives": ["--gres=gpu:1"]}, "follows from train.resources.gpu"),
        ({"directives": {"job-name": "x"}}, "is Stepwell's own"),
        ({"other_steps": {"directives": ["-t 5"]}}, "is set by slurm.time"),
        ({"array": 10}, "slurm.array: should be true, false, or a time such as 10m"),
        ({"array": "0-15"}, "slurm.array: should be true, false, or a time such as 10m"),
        ({"directives": ["--array=0-3"]}, "follows from slurm.array"),
        ({"mem": "4G"}, "Set train.resources.memory"),
        ({"partion": "x"}, "Did you mean 'partition'"),
    ],
)
def test_a_wrong_setting_is_explained(slurm, reason):
    with pytest.raises(InputError, match=re.escape(reason)):
        spec_with({"slurm": slurm})


@pytest.mark.parametrize("key", ["slurm.venv", "slurm.container", "train.image"])
def test_software_that_is_not_there_is_found_before_the_queue(key):
    with pytest.raises(InputError, match=f"{key}: .*project/nowhere"):
        stepwell.run(command_spec("true", {key: "./nowhere"}), on="slurm")


@given(st.text("a '\"$`;#%(){}*é", min_size=1, max_size=8))
def test_a_path_stays_one_word(name):
    venv = f"/{name}"
    script = scripts({"slurm.venv": venv, "store": f"/s/{name}", "tune.ramp": []})["train"]
    lines = [line for line in script.splitlines() if line.startswith(("export V", "job="))]
    said = subprocess.check_output(
        ["bash", "-c", "\n".join([*lines, 'printf "%s\\n" "${job[@]}"'])]
    )
    python, _, _, _, run, *_ = said.decode().splitlines()
    assert (python, run.partition("/runs/")[0]) == (f"{venv}/bin/python", f"/s/{name}")


def test_a_path_that_no_script_can_name_is_refused():
    for store in ("a\nb", "a\\b"):
        with pytest.raises(InputError, match="A batch script cannot name"):
            scripts({"store": store})


def test_the_last_task_to_leave_a_node_clears_its_scratch(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setenv("TMPDIR", "")
    monkeypatch.setenv("SITE", str(Path.cwd()))
    with node_scratch("$SITE/disk", "job") as folder:
        with node_scratch("${SITE}/disk", "job"):
            (folder / "shard").touch()
        assert Path("disk/job/shard").exists()
    assert not folder.exists()
    with pytest.raises(InputError, match="not set on this node"), node_scratch("$NONE/x", "job"):
        pass
