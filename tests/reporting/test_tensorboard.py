"""`stepwell board`, with a real TensorBoard."""

import socket
import subprocess
from pathlib import Path

import psutil
import pytest
import requests
import yaml

import stepwell
from rig.kubernetes import Namespace
from rig.servers import until
from stepwell import InputError
from support import COMMAND, alive, cli, command_spec, listening, run_command

TRAIN = """
    import os, sys, time, stepwell
    from pathlib import Path
    from tensorboard.summary import Writer
    x, flag = float(sys.argv[1]), Path(sys.argv[2])
    own = Writer(os.environ["LOG_DIR"])
    own.add_scalar("mine", x, 0)
    own.flush()
    stepwell.log(1, loss=2 * x)
    while x == 3 and not flag.exists():
        time.sleep(0.05)
    stepwell.log(2, loss=x)
"""


def test_one_live_board_has_every_trial_and_its_parameters(bucket):
    flag = Path("flag").resolve()
    settings = {"store": bucket, "tune.space.x": [1, 3], "train.params": {"x": 2, "kind": [1]}}
    project = command_spec(
        f"python train.py {{x}} {flag}", settings | {"tune.trials": 2}, train=TRAIN
    )
    stepwell.run(project, until="train", quiet=True)
    command = [*COMMAND, "board", "--port=0", "--store", bucket]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as board,
        subprocess.Popen([*COMMAND, "resume", "--store", bucket]),
    ):
        try:
            url = board.stdout.readline().strip()
            [server] = psutil.Process(board.pid).children()
            assert listening(server.pid) == ["127.0.0.1"]

            def curves(tag):
                path, runs = f"{url}data/plugin/scalars", requests.get(f"{url}data/runs").json()
                found = requests.post(f"{path}/scalars_multirun", {"tag": tag, "runs": runs or "-"})
                return sorted([point[2] for point in each] for each in found.json().values())

            until(lambda: [6] in curves("loss") and [3] in curves("mine"))
            flag.touch()
            until(lambda: len(curves("final/loss")) == 3)
            assert curves("loss") == [[2, 1], [4, 2], [6, 3]]
            query = {"sliceSize": 9, "allowedStatuses": ["STATUS_SUCCESS"]}
            found = requests.post(f"{url}data/plugin/hparams/session_groups", json=query).json()
            for group in found["sessionGroups"]:
                values = {each["name"]["tag"]: each["value"] for each in group["metricValues"]}
                assert values["final/loss"] == group["hparams"]["x"]
            assert found["totalSize"] == 3
        finally:
            flag.touch()
            board.kill()
    until(lambda: not alive(server))


def test_a_port_that_is_taken_is_named():
    run_command("echo loss=1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}.*in use"):
            stepwell.board(port=port)


def test_the_cluster_accepts_the_manifest(api_server, s3):
    namespace = Namespace(api_server)
    settings = {"store": f"{s3.bucket}/$(HOME)", "kubeflow.secret": "store"}
    run = run_command("echo loss=1", settings | {"kubeflow.endpoint": s3.url})["run"]
    manifest = yaml.safe_load(cli("board", "--manifest", "--store", settings["store"]).stdout)
    made = namespace.create("deployments", manifest)
    [container] = made["spec"]["template"]["spec"]["containers"]
    assert container["command"][4:7] == ["board", run, f"--store={s3.bucket}/$$(HOME)"]


def test_a_store_that_no_pod_sees_has_no_manifest():
    run_command("echo loss=1")
    with pytest.raises(InputError, match="other pods cannot see"):
        stepwell.board_manifest()
