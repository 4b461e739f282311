"""The runner that is copied into a user's image: what it holds, and trainings under buildah."""

import ast
import json
import os
import ssl
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import pytest
from torch.utils.tensorboard import SummaryWriter

import stepwell
from rig import servers
from rig.gitlab import call
from rig.user_images import NVML_STUB, Containers, root_of
from stepwell.engines.kubeflow.katib import injection, pods
from stepwell.engines.kubeflow.katib.runner_copy import _with_requirements, copy_runner
from stepwell.spec import plugins
from stepwell.storage import open_store
from stepwell.storage.runs import find_run
from support import NO_DEFAULT_HOSTS, ROOT, command_spec, houses, need, save, unavailable, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pods run Linux")

# What these modules import in functions that the pod of a command never calls.
NEVER_IN_A_POD = {
    "stepwell.charsets": ("chardet",),  # a pod has its spec from the store, and not from a file
    "stepwell.engines": ("stepwell.engines.kubeflow.client",),
    "stepwell.engines.local.devices": ("joblib", "torch"),
}
# They are meant for the image's own programs, and would break the runner.
OF_THE_IMAGE = {
    "PYTHONHOME": "/opt",
    "PYTHONPATH": "/scratch/shadows",
    "LD_LIBRARY_PATH": "/lib64:/opt/lib",
    "OPENSSL_CONF": "/scratch/shadows/openssl.cnf",
    "SSL_CERT_FILE": "/no/such/file",
    "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "cpp",
    "PATH": "/opt/bin",
}
SHADOWS = {
    "scratch/shadows/pydantic.py": "raise SystemExit('not the one')",
    "scratch/shadows/openssl.cnf": "config_diagnostics=1\nopenssl_conf=nowhere",
}


def imports_of(module):
    """Each statement, also those in functions, with the module that it names."""
    path = ROOT / module.replace(".", "/")
    file = next(filter(Path.exists, [path / "__init__.py", path.with_suffix(".py")]), None)
    nodes = [ast.parse(file.read_text())] if file else []
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((alias.name, f"import {alias.name}") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{alias.name}", ast.unparse(node)) for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)


def test_the_runner_has_all_that_a_pods_code_imports(tmp_path):
    named = [*plugins.STORES.values(), *plugins.METRIC_SOURCES.values()]
    modules = [*injection.RUN_COMMAND[-2:], *(name.partition(":")[0] for name in named)]
    statements = {"import grpc, google.protobuf", *(f"import {name}" for name in modules)}
    for module in modules:
        found = [(module.rpartition(".")[0], "pass"), *imports_of(module)]
        for name, statement in found:
            if not name.startswith(NEVER_IN_A_POD.get(module, ())):
                statements.add(statement)
                modules += [name] * (name.startswith("stepwell") and name not in modules)
    assert "import pynvml" in statements, "it no longer sees the imports in functions"

    copy_runner(folder := tmp_path / "runner")
    python = [word.replace(injection.FOLDER, str(folder)) for word in injection.PYTHON_COMMAND]
    program = "\n".join(sorted(statements - {"from __future__ import annotations"}))
    mapped = call(*python, "-c", f"{program}\nprint(open('/proc/self/maps').read())").stdout
    libraries = {word for word in mapped.split() if word.startswith("/") and ".so" in word}
    assert {Path(each).is_relative_to(folder) for each in libraries} == {True}
    assert sum(path.stat().st_size for path in folder.rglob("*")) < 150e6


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """It has run the init container, in an image that trusts a private authority."""
    containers = Containers(folder := tmp_path_factory.mktemp("containers"))
    (runner := folder / "runner").mkdir()
    runner.chmod(0o777)
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    call(
        *(need("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=store"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate),
    )
    mounts = {injection.FOLDER: runner, "/authority.pem": certificate}
    copied = containers.run_with_stepwell(
        injection.COPY_COMMAND, mounts, {"SSL_CERT_FILE": "/authority.pem"}
    )
    assert copied.returncode == 0, copied.stderr
    yield SimpleNamespace(containers=containers, runner=runner, tls=(certificate, key))
    containers.close()


def start(node, root, command, variables=(), mounts=(), **options):
    Path("scratch").mkdir(exist_ok=True)
    Path("scratch").chmod(0o777)
    mounts = {injection.FOLDER: node.runner, "/scratch": Path("scratch").resolve()} | dict(mounts)
    variables = NO_DEFAULT_HOSTS | {"TMPDIR": "/scratch"} | dict(variables)
    return node.containers.run(root, command, mounts, variables, **options)


def train(node, root, project, variables=(), mounts=(), **options):
    """The baseline, as its pod trains it."""
    summary = stepwell.run(project, until="preprocess", quiet=True)
    store = open_store(json.loads(Path(project, "stepwell.yaml").read_text()).get("store", "store"))
    record = json.loads(store.read(key := f"runs/{summary['run']}/run.json"))
    record["spec"]["train"]["image"] = "lab/own:1"  # which this machine could not have pulled
    store.write(key, json.dumps(record).encode())
    (run := find_run(store, "last")).trials.add_baseline({})
    if folder := store.path():
        call("chown", "-R", "1000", folder)
        mounts = dict(mounts) | {str(folder): folder}
    own = {
        pods.RUN_VARIABLE: run.uri,
        pods.RESUME_VARIABLE: "0",
        pods.TRIAL_VARIABLE: "baseline",
    }
    ended = start(node, root, injection.RUN_COMMAND, own | dict(variables), mounts, **options)
    trial = run.trials.baseline()
    assert trial.finished, ended.stdout + ended.stderr
    assert (ended.returncode == 0) == (trial.state == "succeeded"), ended.stderr
    return trial


def project(command, settings=(), **files):
    return command_spec(command, {"store": str(Path("store").resolve())} | dict(settings), **files)


def model_file(trial, name):
    return trial.store.read(f"{trial.model_key}/{name}").decode()


@pytest.mark.servers
def test_an_image_with_no_python_trains_against_a_bucket_in_its_own_environment(node, bucket):
    write(SHADOWS)
    with SummaryWriter("project/events") as writer:
        writer.add_scalar("loss", 0.25, 1)
    next(Path("project/events").iterdir()).rename("project/scalars")
    command = """
        ! command -v python python3
        mapfile -d '' parts <scalars; printf '%s\\0' "${parts[@]}" >$LOG_DIR/events.tfevents.1
        : >~/writable; for name in $(compgen -e); do echo "$name=${!name}"; done >variables
    """
    variables = OF_THE_IMAGE | servers.s3_variables(os.environ["AWS_ENDPOINT_URL"])
    settings = {"store": bucket, "train.outputs": "variables"}
    trial = train(node, root_of("no-python"), project(command, settings), variables)
    assert trial.value == 0.25, trial.attempt.error
    seen = dict(line.split("=", 1) for line in model_file(trial, "variables").splitlines())
    seen["PYTHONPATH"] = seen["PYTHONPATH"].removeprefix(seen["STEPWELL_LENT"] + ":")
    assert {name: seen[name] for name in OF_THE_IMAGE} == OF_THE_IMAGE
    assert not {"LC_CTYPE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"} & seen.keys()
    assert not [value for value in seen.values() if value.startswith(injection.FOLDER)]


@pytest.mark.servers
def test_an_image_with_python_3_8_and_only_numpy_reads_shards_and_logs(node):
    fit = """
        import getpass, importlib.util, os, pickle, sys, numpy as np, stepwell
        assert sys.version_info[:2] == (3, 8) and not importlib.util.find_spec("h5py")
        assert (os.getuid(), getpass.getuser()) == (1000, "stepwell")
        train, validation = stepwell.shards("train"), stepwell.shards("validation")
        x, y = map(np.concatenate, zip(*pickle.loads(pickle.dumps(train)).batches(64, seed=1)))
        weights = np.linalg.lstsq(x, y, rcond=None)[0]
        try:
            stepwell.shards("test")
        except stepwell.InputError:
            stepwell.log(1, loss=np.abs(validation.x @ weights - validation.y).mean(), rows=len(x))
    """
    settings = {"data": {"source": str(save(houses())), "target": "price"}}
    own = project("python fit.py", settings, fit=fit)
    trial = train(node, root_of("python-3.8"), own, {"PATH": "/opt/bin"})
    assert trial.state == "succeeded", trial.attempt.error
    assert trial.value < houses().price.std() / 5
    assert (
        trial.attempt.metrics["rows"] == find_run(trial.store, "last").manifest.splits["train"].rows
    )


@pytest.mark.servers
def test_an_image_with_its_own_torch_trains_two_processes_that_listen_on_loopback_only(node):
    version = sysconfig.get_python_version()
    if not (node.containers.debian / f"usr/bin/python{version}").exists():
        unavailable(f"the base image has no Python {version}, for which this torch is built")
    fit = """
        import sys, torch, stepwell, torch.distributed as group
        group.init_process_group("gloo")
        group.all_reduce(total := torch.tensor(group.get_rank() + 1.0))
        rows = [line.split() for kind in ("tcp", "tcp6") for line in open(f"/proc/net/{kind}")]
        listening = {row[1].split(":")[0] for row in rows if row[3] == "0A"}
        assert listening == {"0100007F"}, listening
        assert (sys.executable, hasattr(stepwell, "run")) == ("/usr/bin/python3", False)
        stepwell.log(1, loss=total)
        group.barrier()
    """
    installed = metadata.distribution("torch").locate_file("")
    names = {file.parts[0] for each in _with_requirements(["torch"]) for file in each.files}
    names -= {"..", "__pycache__"}
    mounts = {f"/packages/{name}": installed / name for name in names}
    own = project("python3 fit.py", {"train.resources.processes": 2}, fit=fit)
    variables = {"PATH": "/usr/bin", "PYTHONPATH": "/packages"}
    trial = train(node, node.containers.debian, own, variables, mounts, network=False)
    assert trial.value == 3, trial.attempt.error


@pytest.mark.servers
def test_an_image_without_bash_is_named(node):
    Path("empty").mkdir()
    attempt = train(node, Path("empty"), project("echo loss=1"), {"PATH": "/bin"}).attempt
    assert attempt.cause == "cannot-start"
    assert attempt.error.startswith("lab/own:1 has no bash")


@pytest.mark.servers
def test_a_program_in_roots_home_gets_advice_that_works(node):
    write({"root/bin/fit": "#!/bin/bash\necho loss=2"})
    Path("root/bin/fit").chmod(0o755)
    Path("root").chmod(0o700)
    given = {"PATH": "/root/bin:/opt/bin"}, {"/root": Path("root").resolve()}
    attempt = train(node, root_of("no-python"), project("fit"), *given).attempt
    assert (attempt.cause, "kubeflow.run_as_user: 0" in attempt.error) == ("cannot-start", True)
    assert train(node, root_of("no-python"), project("fit"), *given, user=0).value == 2


def probe(node, program, variables=(), mounts=(), **options):
    """What a module prints that the runner runs in the trial's place, beside an old glibc."""
    # buildah may lose what a container printed last, so it goes to a file.
    into_a_file = "import sys; sys.stdout = open('/scratch/printed', 'w')\n"
    write(SHADOWS | {(module := "scratch/probe.py"): into_a_file + dedent(program)})
    place = f"{injection.FOLDER}/{sys.platlibdir}/python{sysconfig.get_python_version()}/probe.py"
    mounts = {place: Path(module).resolve()} | dict(mounts)
    command, variables = [*injection.RUN_COMMAND[:-1], "probe"], OF_THE_IMAGE | dict(variables)
    ended = start(node, root_of("no-python"), command, variables, mounts, **options)
    assert ended.returncode == 0, ended.stderr
    return Path("scratch/printed").read_text().strip()


@pytest.mark.servers
def test_the_runner_reaches_both_kinds_of_bucket_and_trusts_what_stepwells_image_trusts(node, gs):
    program = f"""
        from stepwell.storage import open_store
        (google := open_store("{gs.bucket}")).write("a", b"from Google")
        print(google.read("a").decode(), open_store("s3://private").read("b").decode())
    """
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*node.tls)
    with servers.serving(lambda *_: (200, {}, b"over TLS"), tls) as url:
        variables = servers.s3_variables(url) | {"STORAGE_EMULATOR_HOST": gs.url}
        assert probe(node, program, variables) == "from Google over TLS"


@pytest.mark.servers
def test_the_runner_asks_the_pods_name_server_and_loads_the_drivers_nvml(node):
    program = r"""
        import socket, threading, pynvml
        server = socket.socket(type=socket.SOCK_DGRAM)
        server.bind(("127.0.0.1", 53))

        def answer():
            question, client = server.recvfrom(512)
            record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4\x7f\0\0\x09"
            header = question[:2] + b"\x81\x80\0\1\0\1\0\0\0\0"
            server.sendto(header + question[12:] + record, client)

        threading.Thread(target=answer, daemon=True).start()
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            print(socket.gethostbyname("store.kubeflow.test"), type(error).__name__)
    """
    mounts = {"/usr/local/nvidia/lib64/libnvidia-ml.so.1": NVML_STUB}
    printed = probe(node, program, mounts=mounts, user=0, network=False)
    assert printed == "127.0.0.9 NVMLError_DriverNotLoaded"
