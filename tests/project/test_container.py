"""The images and the GitLab jobs. The jobs' own scripts run, against servers on loopback."""

import json
import os
import shlex
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from rig import gateway, job_image
from rig.gitlab import TOOLS, Repository, call
from rig.images import BASE_ARCHIVE, OUTPUT, PASSWORD, Builder
from stepwell.api.scaffold.project import init
from stepwell.engines.kubeflow.katib import injection
from stepwell.storage import open_store
from support import NO_DEFAULT_HOSTS, ROOT, need, unavailable, write


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    if os.geteuid() != 0:
        unavailable("building an image here needs root")
    for program in ("buildah", "docker-registry", "gitlab-ci-local", "unshare"):
        need(program)
    if not BASE_ARCHIVE.exists():
        unavailable("there is no base image: run .ci/install-system-tools")
    wheels = Path(os.environ.get("PIP_FIND_LINKS") or "/opt/wheels")
    found = sorted(wheels.glob("torch-*+cpu-*.whl"))
    if not found:
        unavailable("set PIP_FIND_LINKS to a folder with the CPU wheel of the pinned torch")
    # The builds write about 8 GB, and would hold up every other test that uses the disk.
    fits_in_memory = shutil.disk_usage("/dev/shm").free > 16 << 30
    folder = tempfile.mkdtemp(dir="/dev/shm" if fits_in_memory else tmp_path_factory.getbasetemp())
    with Builder(Path(folder), found[-1].resolve()).serving() as builder:
        yield builder


@pytest.fixture(scope="module")
def base(builder):
    return builder.debian_with_python()


@pytest.fixture(scope="module")
def built(builder, base, tmp_path_factory):
    """Stepwell's repository after its first build job."""
    repository = Repository.of_stepwell(tmp_path_factory.mktemp("ours") / "stepwell")
    repository.log, repository.image = builder.build(repository, base)
    return repository


@pytest.fixture(params=[Repository.of_stepwell, Repository.of_a_user], ids=["ours", "a user's"])
def repository(request, tmp_path):
    return request.param(tmp_path / "project")


def test_the_schema_check_and_hadolint_pass(tmp_path):
    init(tmp_path)
    files = [ROOT / ".gitlab-ci.yml", ".gitlab-ci.yml", ".gitlab/stepwell.yml"]
    checked = call(TOOLS / "check-jsonschema", "--builtin-schema=vendor.gitlab-ci", *files)
    assert "ok" in checked.stdout
    assert call(TOOLS / "hadolint", ROOT / "images/Dockerfile", "Dockerfile").stdout == ""


@pytest.mark.servers
def test_only_the_default_branch_with_a_host_uploads(repository):
    always = ["lint", "build-cpu", "test", "compile"]
    on_main = {"BUILD_CUDA": "false", "CI_DEFAULT_BRANCH": "main"}
    host = {"KUBEFLOW_HOST": "http://127.0.0.1:1"}
    assert repository.jobs(**on_main) == always
    assert repository.jobs(**on_main, **host) == [*always, "upload"]
    repository.git("switch", "--create", "idea")
    assert repository.jobs(**on_main, **host) == always
    assert "build-cuda" in repository.jobs(BUILD_CUDA="true")


@pytest.mark.servers
def test_a_merge_request_starts_no_second_pipeline(repository):
    """GitLab keeps a job without rules out of it, and gitlab-ci-local does not."""
    everything_on = {"BUILD_CUDA": "true", "KUBEFLOW_HOST": "http://127.0.0.1:1"}
    event = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_COMMIT_BRANCH": ""}
    with_rules = {name for name, job in job_image.JOBS.items() if "rules" in job}
    assert with_rules == {"build-cuda", "upload"}
    assert not with_rules & {*repository.jobs(**everything_on, **event)}


@pytest.mark.servers
def test_a_project_without_a_registry_is_told_so(repository):
    assert "Turn on the container registry" in repository.ci("build-cpu", status=1)


def signing_in(kfp_server):
    return {
        "CI_DEFAULT_BRANCH": "main",
        "KUBEFLOW_HOST": kfp_server.url,
        "KUBEFLOW_USERNAME": gateway.USERNAME,
        "KUBEFLOW_PASSWORD": gateway.PASSWORD,
        "KUBEFLOW_TOKEN": "",
    }


def uploaded_spec(kfp_server):
    last = kfp_server.pipeline_versions[-1]["pipeline_spec"]["root"]["dag"]["tasks"]["finish"]
    return json.loads(last["inputs"]["parameters"]["spec"]["runtimeValue"]["constant"])


@pytest.mark.servers
def test_the_upload_job_passes_on_images_code_and_data(tmp_path, kfp_server):
    variables = NO_DEFAULT_HOSTS | {
        **signing_in(kfp_server),
        "CPU_IMAGE": "app@sha256:1",
        "CUDA_IMAGE": "app@sha256:2",
        "DATA_SOURCE": "s3://lab/my data/*.csv",
        "STEPWELL_STORE": "s3://lab/store",
    }
    Repository.of_a_user(tmp_path / "project").ci("upload", variables=variables)
    spec = uploaded_spec(kfp_server)
    assert (spec["kubeflow"]["image"], spec["kubeflow"]["gpu_image"]) == (
        "app@sha256:1",
        "app@sha256:2",
    )
    assert (spec["train"]["code"], spec["data"]["source"]) == (
        "/opt/project",
        variables["DATA_SOURCE"],
    )


def test_a_script_with_its_own_image_gets_its_pipeline_from_an_unprivileged_runner(
    builder, base, kfp_server, bucket, tmp_path
):
    train = {"command": "python train.py --lr {lr}", "image": "lab/torch:1", "params": {"lr": 0.1}}
    spec = {"store": bucket, "train": train, "tune": {"metric": "loss", "space": {"lr": [1, 2]}}}
    mine = {"stepwell.yaml": json.dumps(spec), "train.py": "", "Dockerfile": "FROM mine"}
    write({f"script/{name}": text for name, text in mine.items()})
    init(tmp_path / "script")
    project = Repository(tmp_path / "script", ".gitlab/stepwell/Dockerfile")
    assert project.jobs(**signing_in(kfp_server)) == ["build-cpu", "upload"]

    # Other tests build the real one. With vfs, each of its steps would copy the whole image.
    steps = [f"FROM {base}", "RUN useradd --create-home ada", "COPY --chown=ada . /context"]
    project.dockerfile.write_text("\n".join(steps))
    project.commit()
    _, image = builder.build(project, base, privileged=False)
    assert builder.shell(image, "ls /context").split() == [
        "Dockerfile",
        "requirements.txt",
        "vendor",
    ]
    assert Path(f"{builder.job_image.root}{job_image.STORAGE}/vfs").is_dir()

    project.ci("upload", variables=signing_in(kfp_server))
    spec = uploaded_spec(kfp_server)
    assert (spec["kubeflow"]["image"], spec["train"]["image"]) == (image, "lab/torch:1")
    with open_store(bucket).fetched(spec["train"]["code"].removeprefix(f"{bucket}/")) as code:
        assert sorted(zipfile.ZipFile(code).namelist()) == sorted(mine)


def test_the_cuda_job_leaves_torch_to_pypi_and_has_a_tag_of_its_own(builder, base, repository):
    # Only the first stage, since the second would download gigabytes.
    dockerfile = repository.dockerfile
    dockerfile.write_text(dockerfile.read_text().rpartition("\nFROM ")[0])
    repository.commit()
    log, image = builder.build(repository, base, "cuda")
    assert f"CUDA_IMAGE={image}" in log
    assert builder.shell(image, "cat /choices/torch-index.txt") == ""


def test_the_cuda_variant_can_take_torch_from_another_index(builder, base, repository):
    index = f"http://{builder.index_address}/cu126"
    given = (f"BASE_IMAGE={base}", "VARIANT=cuda", f"TORCH_CUDA_INDEX={index}")
    arguments = [*(f"--build-arg={each}" for each in given), "--target=choices", "--quiet"]
    image = builder.buildah("build", *arguments, "-f", repository.dockerfile, repository.folder)
    assert builder.shell(image, "cat /choices/torch-index.txt") == f"--index-url {index}"


@pytest.mark.parametrize("extra", ["", "hf,onnx"])
def test_extras_come_only_when_they_are_named(builder, base, extra):
    given = (f"--build-arg=BASE_IMAGE={base}", f"--build-arg=EXTRA={extra}", "--target=choices")
    image = builder.buildah("build", *given, "--quiet", "-f", ROOT / "images/Dockerfile", ROOT)
    listed = builder.shell(image, "cat /choices/requirements.txt")
    assert ("transformers" in listed, "onnxruntime" in listed) == (bool(extra), bool(extra))
    assert "kserve" in listed


@pytest.mark.parametrize(
    ("argument", "cure"),
    [
        ("VARIANT=gpu", "VARIANT should be cpu or cuda."),
        (f"TORCH_CPU_INDEX=http://ci:{PASSWORD}@127.0.0.1:1", "put the login in the pip secret."),
        (f"TORCH_CUDA_INDEX=http://ci:{PASSWORD}@127.0.0.1:1", "put the login in the pip secret."),
    ],
    ids=["variant", "login", "login for CUDA"],
)
def test_a_bad_build_argument_is_refused(builder, base, repository, argument, cure):
    dockerfile = repository.dockerfile
    dockerfile.write_text(dockerfile.read_text().replace("\nRUN ", f"\nRUN exec >{OUTPUT} 2>&1; "))
    arguments = [f"--build-arg=BASE_IMAGE={base}", f"--build-arg={argument}", "--target=choices"]
    log = builder.buildah(
        "build", *arguments, builder.output_volume, "-f", dockerfile, repository.folder, status=2
    )
    printed = builder.take_output()
    assert printed.endswith(f"{cure}\n")
    assert PASSWORD not in log + printed


def test_the_pipeline_is_compiled_against_the_pushed_digest(built):
    built.ci("compile")
    assert images_of(built.folder / "pipeline.yaml") == {built.image}


def images_of(pipeline):
    lines = [line.strip() for line in pipeline.read_text().splitlines()]
    return {line.removeprefix("image: ") for line in lines if line.startswith("image: ")}


def starts_to_serve(model, store):
    """No request can follow, since the container's loopback is down."""
    program = f"import stepwell; stepwell.serve({model!r}, store={store!r}).close()"
    return f"python3 -c {shlex.quote(program)}"


def test_a_whole_run_finishes_in_the_image_as_a_notebooks_user(builder, built):
    script = f"""
        echo "$(id -u):$(id -g) $(whoami) $HOME $PWD $TORCH_DISABLE_NATIVE_JIT"
        stepwell init new-project >&2
        stepwell compile /input -o pipeline.yaml >&2
        stepwell run /input --store store --trials 2 --set train.epochs=2 --json
        {starts_to_serve("concrete", "store")}
    """
    user, summary = builder.shell(built.image, script, ROOT / "examples/concrete").split("\n", 1)
    assert user == "1000:100 stepwell /home/stepwell /home/stepwell 1"
    assert json.loads(summary)["status"] == "succeeded"
    assert json.loads(summary)["model"]["version"] == 1


def test_the_images_user_can_copy_the_runner_out_of_it(builder, built):
    python = [*injection.PYTHON_COMMAND, "-c", "import minio, stepwell; print(stepwell.__file__)"]
    words = [*injection.COPY_COMMAND, "&&", *map(shlex.quote, python)]
    script = " ".join(word.replace(injection.FOLDER, "/tmp/runner") for word in words)
    assert builder.shell(built.image, script).startswith("/tmp/runner/")


def test_the_cpu_image_has_no_cuda(builder, built):
    packages = builder.shell(built.image, "pip check >&2; pip list --format=freeze").lower().split()
    assert next(name for name in packages if name.startswith("torch==")).endswith("+cpu")
    of_cuda = [name for name in packages if name.startswith(("nvidia", "cuda", "triton"))]
    # NVML's bindings are one file of Python, which asks the host's driver if there is one.
    assert [name.partition("==")[0] for name in of_cuda] == ["nvidia-ml-py"]


def test_passwords_stay_out_of_the_log_and_the_image(builder, built):
    assert any(path.startswith("/mirror/") for path in builder.asked), "pip did not get its secret"
    assert PASSWORD not in built.log
    assert builder.shell(built.image, "cat /etc/pip.conf /run/secrets/* 2>/dev/null || true") == ""
    assert PASSWORD not in builder.buildah("inspect", "--type=image", built.image)


def test_a_users_project_builds_on_their_own_image_and_runs_there(builder, built, tmp_path):
    # Like a notebook's image: torch and a user are there, and Stepwell is not.
    notebook = builder.buildah("from", "--quiet", built.image)
    change = "pip uninstall --yes stepwell kserve && usermod --login jovyan stepwell"
    builder.buildah("run", "--user=0", notebook, "--", "sh", "-c", change)
    builder.buildah("commit", "--rm", notebook, "localhost/notebook")
    project = Repository.of_a_user(tmp_path / "flats")
    for private in (".env", "keys.json", "data/private.csv", ".stepwell/runs/run.json"):
        (project.folder / private).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / private).write_text("private")
    project.git("add", "--force", ".")  # or the job's checkout would lack them anyway
    project.commit()

    _, image = builder.build(project, "localhost/notebook")
    project.ci("lint", "test", "compile", variables={"CODE": project.folder})
    assert images_of(project.folder / "pipeline.yaml") == {image}

    script = f"""
        echo "$(whoami):$(id -g)" $(ls -A)
        stepwell run . --store ~/store --trials 0 --set data.source=/input/example.csv --json
        {starts_to_serve("flats", "~/store")}
    """
    seen, summary = builder.shell(image, script, project.folder / "data").split("\n", 1)
    assert seen == "jovyan:100 model.py requirements.txt stepwell.yaml test_model.py vendor"
    assert json.loads(summary)["status"] == "succeeded"


def test_a_new_runner_reuses_the_dependencies_after_a_code_change(builder, base, built, tmp_path):
    builder.buildah("rm", "--all")
    builder.buildah("rmi", "--all", "--force")
    changed = Repository.of_stepwell(tmp_path / "stepwell")
    (changed.folder / "stepwell/news.py").write_text("print('changed')\n")
    changed.commit()
    asked = list(builder.asked)

    _, image = builder.build(changed, base)
    assert builder.asked == asked, "pip ran again"
    before, after = (builder.manifest("stepwell", each.sha)[1] for each in (built, changed))
    assert max(before, key=lambda layer: layer["size"]) in after
    assert builder.shell(image, "python3 -m stepwell.news") == "changed\n"
