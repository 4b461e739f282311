import gc
import math
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from hypothesis import HealthCheck, settings

from rig import programs, servers, warm
from rig.katib import Katib
from rig.katib_db import katib_db
from rig.kubernetes import Namespace, kubernetes
from rig.node import Node, reconciling
from rig.pipelines import TOKEN, pipelines
from rig.proxy import as_google, proxied
from rig.slurm import slurm as slurm_cluster
from rig.webhooks import webhooks
from stepwell.spec import in_seconds
from support import NO_DEFAULT_HOSTS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

CALLERS_ENVIRONMENT = dict(os.environ)
for name in list(os.environ):
    if name.startswith(("STEPWELL_", "AWS_", "GOOGLE_", "KUBE", "KFP_", "KF_", "SLURM", "SBATCH")):
        del os.environ[name]
os.environ.update(NO_DEFAULT_HOSTS)
# Importing transformers would set it later, and processes could then no longer start warm.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Test workers share the cores, and idle threads that spin would slow each other down.
os.environ.setdefault("OMP_NUM_THREADS", "1")
warm.speed_up_kfp()


# A test that uses one of these, itself or through another fixture, is marked `servers`.
SERVER_FIXTURES = {"minio", "seaweedfs", "gcs_emulator", "api_server", "slurm_servers"}
SERVER_FIXTURES |= {"browser", "mlflow", "builder"}
# A file stays on one worker, so the slowest must start first, or the others wait for it.
SLOWEST_FILES = (
    *("container", "slurm", "readme", "engines", "katib", "kubeflow", "pipeline", "real_data"),
    *("distributed", "notebook", "install", "resume", "export", "pretrained", "checkpoints"),
    *("commands", "interrupts", "run", "init", "faulty_sweeps", "champion", "store", "publishing"),
)


def pytest_addoption(parser):
    parser.addoption("--e2e", action="store_true", help="use the Kubeflow that E2E_SPEC names")


def pytest_configure(config):
    needs_server = not (hasattr(config, "workerinput") or config.getoption("e2e"))
    if needs_server and sys.platform == "linux":
        stack = ExitStack()
        os.environ[warm.ADDRESS_VARIABLE] = stack.enter_context(warm.server())
        config.add_cleanup(stack.close)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """The workers start warm too, or each would import the libraries for itself."""
    for spec in specs:
        spec.python = warm.PYTHON


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The garbage collector would walk the libraries' objects again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVER_FIXTURES.intersection(item.fixturenames):
            item.add_marker("servers")
    starts = [f"test_{name}" for name in SLOWEST_FILES] + [""]
    items.sort(key=lambda item: [item.path.name.startswith(each) for each in starts].index(True))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """It is a hook, since a fixture would not cover the fixtures of a wider scope."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "current_test", item)
        if item.get_closest_marker("fresh_processes"):
            patch.delenv(warm.ADDRESS_VARIABLE, raising=False)
        else:
            patch.setattr(subprocess, "Popen", warm.PopenWithWarmForkServer)
        return (yield)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture
def bucket(minio, monkeypatch):
    """The URL of a new bucket in MinIO, which the environment names."""
    for name, value in servers.s3_variables(minio).items():
        monkeypatch.setenv(name, value)
    return f"s3://{servers.new_bucket(minio)}"


@pytest.fixture
def s3(minio, bucket, monkeypatch):
    """A proxy in front of MinIO, with which a test sees requests or changes their answers."""
    with proxied(minio) as proxy:
        proxy.client, proxy.bucket = servers.s3_client(minio), bucket
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    with servers.gcs_emulator(tmp_path_factory.mktemp("gcs")) as url:
        yield url


@pytest.fixture
def gs(gcs_emulator, monkeypatch):
    """As `s3`, for Google's storage."""
    name = f"bucket-{os.urandom(4).hex()}"
    requests.post(
        f"{gcs_emulator}/storage/v1/b", json={"name": name}, timeout=10
    ).raise_for_status()
    with proxied(gcs_emulator) as proxy:
        proxy.bucket, proxy.intercept = f"gs://{name}", as_google(proxy)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.url)
        yield proxy


@pytest.fixture(scope="session")
def api_server(tmp_path_factory):
    with kubernetes(tmp_path_factory.mktemp("kubernetes")) as api, webhooks(api):
        yield api


@pytest.fixture
def database():
    with katib_db() as database:
        yield database


@pytest.fixture
def cluster(api_server, minio, bucket, database, request, tmp_path, monkeypatch):
    """This process, and those it starts, are a task's pod under the Role from deploy/."""
    namespace = Namespace(api_server)
    namespace.add_secret("store", {"accesskey": servers.KEY, "secretkey": servers.SECRET})
    # It stands for the run's Workflow, which owns the tasks' pods.
    workflow = namespace.create("configmaps", {"metadata": {"name": "workflow"}})["metadata"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "workflow", "uid": workflow["uid"]}
    task = {"serviceAccountName": "stepwell", "containers": [{"name": "main", "image": "task"}]}
    namespace.create(
        "pods", {"metadata": {"name": "task", "ownerReferences": [owner]}, "spec": task}
    )
    monkeypatch.setenv("KUBECONFIG", namespace.as_task)
    monkeypatch.setenv("KFP_POD_NAME", "task")
    monkeypatch.setenv("STEPWELL_TIMEOUT", "30")
    katib, has_proxy = Katib(namespace, database), "s3" in request.fixturenames
    node = Node(namespace, tmp_path / "node")
    settings = {
        "store": f"{bucket}/stepwell",
        "kubeflow.secret": "store",
        "kubeflow.katib_db": database.address,
        "kubeflow.endpoint": request.getfixturevalue("s3").url if has_proxy else minio,
    }
    parts = {"namespace": namespace, "katib": katib, "node": node, "controllers": [katib]}
    with reconciling(parts["controllers"], node):
        yield SimpleNamespace(**parts, settings=settings, store=settings["store"])


@pytest.fixture
def time_out_once_shown(cluster, monkeypatch):
    """Holds tune.queue_timeout back until the cluster shows a text, however slow the machine is."""

    def hold(kind, text):
        looks = []

        def limit(timeout):
            looks.append(text in str(cluster.namespace.all(kind)))
            # The first look that finds it may follow the product's own reading.
            return in_seconds(timeout) if sum(looks) > 1 else math.inf

        monkeypatch.setattr("stepwell.engines.kubeflow.katib.queue.in_seconds", limit)

    return hold


@pytest.fixture
def kfp_server(monkeypatch):
    with pipelines() as server:
        monkeypatch.setenv("KUBEFLOW_HOST", server.url)
        monkeypatch.setenv("KUBEFLOW_NAMESPACE", "lab")
        monkeypatch.setenv("KUBEFLOW_TOKEN", TOKEN)
        yield server


@pytest.fixture
def callers_spec(request, monkeypatch):
    """The file that names a real cluster, with the caller's own keys back in the environment."""
    if not (name := CALLERS_ENVIRONMENT.get("E2E_SPEC")):
        pytest.skip("no cluster is named: make e2e E2E_SPEC=FILE, as docs/testing.md shows")
    for variable in NO_DEFAULT_HOSTS:
        monkeypatch.delenv(variable)
    for variable, value in CALLERS_ENVIRONMENT.items():
        monkeypatch.setenv(variable, value)
    return request.config.invocation_params.dir / name


@pytest.fixture(scope="session")
def slurm_servers():
    with slurm_cluster() as servers:
        yield servers


@pytest.fixture
def slurm(slurm_servers, monkeypatch):
    """This process, and those it starts, are on the login node."""
    monkeypatch.setenv("SLURM_CONF", slurm_servers.variables["SLURM_CONF"])
    monkeypatch.setenv("PATH", str(slurm_servers.folder / "bin"), prepend=os.pathsep)
    yield slurm_servers
    slurm_servers.empty()


@pytest.fixture
def run_locally(monkeypatch):
    """Run pipeline.yaml with KFP's own local runner, in a process for each task."""
    from kfp import components, local

    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root=str(Path.cwd() / "kfp"))
    return lambda **form: components.load_component_from_file("pipeline.yaml")(**form)
