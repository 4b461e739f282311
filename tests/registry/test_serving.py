"""`stepwell serve` and the InferenceService, over HTTP and with kserve's own client."""

import asyncio
import base64
import json
import os
import signal
import socket
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import requests
import yaml

import stepwell
from rig import warm
from rig.kubernetes import Namespace
from stepwell import DataWarning
from stepwell.registry.exporting.kserve import inference_service, triton_service
from stepwell.registry.versions import resolve
from stepwell.spec import Kubeflow
from stepwell.storage import open_store
from support import COMMAND, ROOT, TINY, houses, listening, run_command, save, upstream
from support.advice import found, refusal

with patch.object(sys, "argv", sys.argv[:1]):  # it would parse pytest's
    kserve = pytest.importorskip("kserve", reason="kserve needs Python 3.13 or earlier")

RELEASED = ROOT / "tests/stores/format-5/local"
STORE, PICTURE = RELEASED / "store", RELEASED / "picture.png"
ODD = "it's <b>$(touch pwned)"
ROWS = houses(20, seed=1).rename(columns={"age": ODD}).drop(columns="price")
ROWS.loc[0, ["area", "sold", "town"]] = [np.nan, "", "Oslo"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("served")):
        table = houses().rename(columns={"age": ODD})
        table["price"] = np.where(table.price > table.price.median(), "dear", "cheap")
        stepwell.run(save(table), target="price", trials=0, set=TINY | {"name": "My_M"}, quiet=True)
        return Path(".stepwell").resolve()


@pytest.fixture(scope="module")
def table(store):
    with stepwell.serve("My_M", port=0, store=store) as server:
        yield server


@pytest.fixture(scope="module")
def photos():
    with stepwell.serve("photos", port=0, store=STORE) as server:
        yield server


def tensors_of(arrays, binary):
    for name, values in arrays.items():
        datatype = kserve.utils.from_np_dtype((values := np.asarray(values)).dtype)
        tensor = kserve.InferInput(name, list(values.shape), datatype)
        tensor.set_data_from_numpy(values, binary_data=binary)
        yield tensor


def infer(url, name, arrays, binary=False):
    """Returns the results as a table, and the response."""

    async def ask():
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
        parameters = {"binary_data_output": binary}
        request = kserve.InferRequest(name, [*tensors_of(arrays, binary)], parameters=parameters)
        try:
            assert await client.is_model_ready(url, name)
            return await client.infer(url, request, model_name=name)
        finally:
            await client.close()

    response = asyncio.run(ask())
    return pd.DataFrame({each.name: each.as_numpy() for each in response.outputs}), response


def post(server, body, **options):
    address = f"{server.url}/v2/models/{server.model.name}/infer"
    return requests.post(address, body if isinstance(body, bytes) else json.dumps(body), **options)


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or [len(data)], "data": data}


def assert_predicts(results, model, inputs, store):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        expected = stepwell.predict(model, inputs, store=store)
    pd.testing.assert_frame_equal(results, expected.filter(regex="^(prediction|probability_)"))


@pytest.mark.parametrize("binary", [False, True])
def test_raw_rows_get_what_predict_gives_with_its_warnings(table, store, binary):
    results, response = infer(table.url, "My_M", dict(ROWS.iloc[:, ::-1]), binary)
    assert_predicts(results, "My_M", save(ROWS), store)
    assert "1 in 'town'" in response.parameters["warnings"]


def test_null_is_a_blank_and_a_request_may_name_its_version_and_outputs(table, store):
    cells = {"area": ("INT64", 80), ODD: ("FP32", None), "town": ("BYTES", None)}
    inputs = [tensor(name, datatype, [[cell]], [1, 1]) for name, (datatype, cell) in cells.items()]
    inputs.append(tensor("SOLD", "BYTES", ["31.12.2023"]))
    body = {"id": "7", "inputs": inputs, "outputs": [{"name": "probability_dear"}]}
    answer = requests.post(f"{table.url}/v2/models/my-m-40ca28/versions/1/infer", json=body).json()
    row = {"area": 80, ODD: None, "town": None, "sold": "2023-12-31"}
    with pytest.warns(DataWarning):
        [[_, dear]] = stepwell.load("My_M", store=store).predict_proba(row)
    assert (answer["id"], answer["model_version"]) == ("7", "1")
    assert [each["data"] for each in answer["outputs"]] == [[dear]]


@pytest.mark.parametrize("binary", [False, True])
def test_no_rows_get_no_results(table, photos, binary):
    for server, names in ((table, ROWS.columns), (photos, ["image"])):
        inputs = [tensor(name, "BYTES", []) for name in names]
        answer = post(server, {"inputs": inputs, "parameters": {"binary_data_output": binary}})
        assert [each["shape"] for each in answer.json()["outputs"]] == [[0]] * 3


def test_requests_at_once_get_their_own_results_and_warnings(table, store):
    rows = [ROWS[at : at + 1] for at in (0, 1, 0, 2, 0, 3)]
    with ThreadPoolExecutor(len(rows)) as pool:
        answers = list(pool.map(lambda row: infer(table.url, "My_M", dict(row)), rows))
    for row, (results, response) in zip(rows, answers, strict=True):
        assert_predicts(results.set_axis(row.index), "My_M", row, store)
        assert bool(response.parameters) == (row.town.item() == "Oslo")


def test_numbers_keep_their_values_whatever_their_datatype():
    rows = pd.DataFrame({"dose": [0.1, 0.2, 0.3] * 40, "serial": 2**24 + np.arange(120) % 7.0})
    settings = TINY | {"data.types": {"dose": "categorical", "serial": "numeric"}}
    table = rows.assign(y=rows.dose * 9 + rows.serial % 8)
    stepwell.run(save(table), target="y", trials=0, set=settings, quiet=True)
    rows = rows[:3].assign(serial=[2**24 + 1, 2**24 + 3, np.nan])
    doses = [("FP32", rows.dose.astype("float32").tolist()), ("FP32", [0.1, 0.2, 0.3])]
    doses.append(("FP64", ["0.1", "0.2", 0.3]))
    serials = [(datatype, [2**24 + 1, 2**24 + 3, None]) for datatype in ("FP32", "INT8")]
    serials.append(("INT64", ["16777217", "16777219", ""]))
    with stepwell.serve("table", port=0) as server:
        for dose, serial in zip(doses, serials, strict=True):
            answer = post(server, {"inputs": [tensor("dose", *dose), tensor("serial", *serial)]})
            [output] = answer.json()["outputs"]
            assert_predicts(pd.DataFrame({"prediction": output["data"]}), "table", rows, None)


def test_the_metadata_describes_the_raw_columns(table):
    described = requests.get(f"{table.url}/v2/models/My_M").json()
    assert [(each["name"], each["datatype"]) for each in described["inputs"]] == [
        *(("area", "FP64"), (ODD, "FP64"), ("town", "BYTES"), ("sold", "BYTES"))
    ]
    assert [(each["name"], each["datatype"]) for each in described["outputs"]] == [
        *(("prediction", "BYTES"), ("probability_cheap", "FP64"), ("probability_dear", "FP64"))
    ]
    assert described["versions"] == ["1"]
    assert requests.get(f"{table.url}/v2/health/live").json() == {"live": True}
    assert "request_predict_seconds" in requests.get(f"{table.url}/metrics").text


@pytest.mark.parametrize(
    "path", ["models/other/infer", "models/My_M/versions/2/infer", "repository/models/My_M/unload"]
)
def test_only_its_own_model_is_there_and_it_cannot_be_unloaded(table, path):
    answer = requests.post(f"{table.url}/v2/{path}", json={})
    assert (answer.status_code, list(answer.json())) == (404, ["error"])


@pytest.mark.parametrize("form", ["base64", "binary", "base64 in binary", "pixels"])
def test_images_get_what_predict_gives(photos, form):
    content = PICTURE.read_bytes()
    images = np.array([base64.encodebytes(content) if "base64" in form else content] * 2, object)
    if form == "pixels":
        images = photos.model.encode([PICTURE] * 2)
    results, _ = infer(photos.url, "photos", {"image": images}, binary="binary" in form)
    assert_predicts(results, "photos", [PICTURE] * 2, STORE)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 2, 0)])
def test_one_pictures_pixels_are_no_stack_of_grey_ones_and_other_tensors_are_ignored(photos, axes):
    pixels = photos.model.encode([PICTURE])[0].transpose(axes)
    results, _ = infer(photos.url, "photos", {"id": [7], "image": pixels})
    assert_predicts(results, "photos", [PICTURE], STORE)


def test_a_matrix_is_one_tensor_and_each_target_has_an_output():
    x = np.random.default_rng(0).normal(size=(120, 5)).astype(np.float32)
    np.savez("m.npz", x=x, y=x[:, :2] * 3)
    stepwell.run("m.npz", trials=0, set=TINY, quiet=True)
    with stepwell.serve("m", port=0) as server:
        results, _ = infer(server.url, "m", {"matrix": x[:3]}, binary=True)
        one, _ = infer(server.url, "m", {"id": [7], "matrix": x[0]})
        blank = post(server, {"inputs": [tensor("x", "INT64", [1, None, 3, 4, 5], [1, 5])]})
        described = requests.get(f"{server.url}/v2/models/m").json()
        narrow = post(server, {"inputs": [tensor("matrix", "FP64", [1, 2], [1, 2])]})
        assert "outputs" in json.loads(subprocess.check_output(server.example, shell=True))
    assert_predicts(results, "m", x[:3], None)
    assert_predicts(one, "m", x[:1], None)
    filled = pd.DataFrame({each["name"]: each["data"] for each in blank.json()["outputs"]})
    assert_predicts(filled, "m", np.array([[1, np.nan, 3, 4, 5]]), None)
    assert described["inputs"] == [{"name": "matrix", "datatype": "FP64", "shape": [-1, 5]}]
    assert "takes rows of 5 values" in narrow.json()["error"]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (b"private,1", "Invalid JSON"),
        ([], "inputs: List should have at least 1 item"),
        ([{"name": "area", "data": ["private"]}], "inputs.0.shape: Field required"),
        ([tensor("area", "FP64", [1])], "lacks columns that the model needs"),
        ([tensor("rows", "BYTES", [str(RELEASED / "rows.csv")])], "lacks columns"),
        ([tensor("area", "FP64", ["private"])], "'area' (FP64 [1]) has a value that is no number"),
        ([tensor("area", "FP64", [10**400])], "has a value that is no number"),
        ([tensor("area", "BYTES", [10**400])], "lacks columns"),
        ([tensor("area", "BYTES", [{"private": 1}])], "has values of type dict"),
        ([tensor("area", "FLOAT", [1])], "unknown datatype"),
        ([tensor("area", "FP64", [1], [2])], "has 1 value"),
        ([tensor("area", "FP64", [1], [-1])], "should have a shape such as [2]"),
        ([tensor("area", "FP64", [1]), tensor("town", "BYTES", ["a", "b"])], "differs in length"),
        ([tensor("area", "FP64", [1])] * 2, "several columns named 'area'"),
        ([tensor("inputs", "FP64", [1, 2], [1, 2])], "Send a tensor for each of 'area'"),
        ([tensor("area", "FP64", [1]) | {"parameters": {"binary_data_size": 8}}], "has 0 values"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause_and_not_logged(table, inputs, cause, caplog):
    answer = post(table, inputs if isinstance(inputs, bytes) else {"inputs": inputs})
    assert answer.status_code == 400
    assert cause in answer.json()["error"]
    assert "private" not in caplog.text


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (tensor("image", "BYTES", [str(PICTURE)]), "No path or URL is read"),
        (tensor("image", "BYTES", ["http://127.0.0.1:1/a.png"]), "No path or URL is read"),
        (tensor("image", "BYTES", [base64.b64encode(bytes(PICTURE)).decode()]), "input 0 cannot"),
        (tensor("image", "BYTES", [None]), "in base64"),
        (tensor("image", "UINT8", [1, 2, 3, 400], [1, 2, 2]), "its datatype cannot hold"),
        (tensor("image", "UINT8", [1, 2]), "holds no pixels"),
        (tensor("image", "UINT8", [], [10**12, 0, 0]), "should have a shape"),
    ],
)
def test_a_bad_image_is_refused_and_no_path_is_read(photos, given, cause):
    answer = post(photos, {"inputs": [given]})
    assert answer.status_code == 400
    assert cause in answer.json()["error"]


def test_a_crash_is_logged_without_its_text_which_may_quote_a_row(table, monkeypatch, caplog):
    monkeypatch.setattr(table.model, "predict_frames", lambda rows: float(rows.town[0]))
    answer = post(table, {"inputs": [tensor("town", "BYTES", [ODD])]})
    assert (answer.status_code, "ValueError" in caplog.text) == (500, True)
    assert "pwned" not in caplog.text


def test_a_caller_that_hangs_up_is_no_failure(store, caplog):
    head = "Host: here\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
    with (
        stepwell.serve("My_M", port=0, store=store) as server,
        socket.create_connection(("127.0.0.1", server.port)) as caller,
    ):
        caller.sendall(f"POST /v2/models/My_M/infer HTTP/1.1\r\n{head}".encode())
        assert b"100 Continue" in caller.recv(99)  # so it is waiting for the body
    assert "failed" not in caplog.text


@pytest.mark.parametrize("name", ["homes", "photos", "tuned"])
def test_the_example_works_for_each_model_that_the_release_stored(name):
    with stepwell.serve(name, port=0, store=STORE) as server:
        answer = json.loads(subprocess.check_output(server.example, shell=True))
    assert answer["outputs"][0]["shape"] == [1]
    assert answer["parameters"] is None


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command_listens_on_loopback_shows_an_example_and_ends_quietly(store, ending):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "serve", "My_M", "--port=0", "--store", store], **pipes) as p:
        try:
            assert p.stdout.readline().startswith("http://127.0.0.1:")
            _, example, _ = "".join(iter(p.stderr.readline, "Ctrl-C ends it.\n")).split("\n\n")
            assert "probability_dear" in subprocess.check_output(example, shell=True, text=True)
            assert listening(p.pid) == ["127.0.0.1"]
        finally:
            p.send_signal(ending)
        assert (p.communicate(), p.returncode) == (("", ""), 0)
    assert not Path("pwned").exists()


def test_a_taken_port_is_named_with_its_cure(table, store):
    message = refusal(stepwell.serve, "My_M", port=table.port, store=store)
    assert f"port {table.port}: Address already in use." in message
    port = int(found(r"With --port (\d+)", message)[1])
    with stepwell.serve("My_M", port=port, store=store) as server:
        assert requests.get(f"{server.url}/v2/health/ready").ok
    stepwell.serve("My_M", port=server.port, store=store).close()  # it was given back


def test_exported_files_are_served_as_advised(store):
    folder = stepwell.export("My_M", store=store)
    named = found(r"as in (\S+)\.", refusal(stepwell.serve, "My_M", files=folder))[1]
    inside = found("the folder `(.*?)`", refusal(stepwell.serve, named, files=folder))[1]
    with stepwell.serve(named, files=folder / inside, port=0) as server:
        assert_predicts(infer(server.url, "My_M", dict(ROWS))[0], "My_M", ROWS, store)


def test_a_commands_model_and_a_missing_extra_are_refused(store, monkeypatch):
    run_command("echo 1 > $RESULT_DIR/model/m; echo loss=1")
    assert "only your code can load it" in refusal(stepwell.serve, "own")
    assert not (stepwell.export("own") / "inferenceservice.yaml").exists()
    monkeypatch.setattr("stepwell.registry.serving.server.find_spec", lambda name: None)
    assert "pip install '.[serve]'" in refusal(stepwell.serve, "My_M", store=store)


def test_kserve_does_not_parse_the_callers_arguments(store):
    script = f"import stepwell; stepwell.serve('My_M', port=0, store={str(store)!r}).close()"
    Path("app.py").write_text(script)
    served = warm.run([sys.executable, "app.py", "--workers=auto"])
    assert served.returncode == 0, served.stderr


def test_the_services_container_serves_a_projects_own_network_from_the_mounted_files():
    stepwell.init("flats")
    stepwell.run("flats", trials=0, set={"train.epochs": 1, "register.export": []}, quiet=True)
    rows = pd.read_csv("flats/data/example.csv").head()
    manifest = stepwell.export("flats") / "inferenceservice.yaml"
    [container] = yaml.safe_load(manifest.read_text())["spec"]["predictor"]["containers"]
    variables = {each["name"]: each["value"] for each in container["env"]}
    # What KServe does, but that a test has no /mnt/models and may not leave loopback.
    open_store(variables["STORAGE_URI"].removeprefix("file://")).download("", Path("pod/models"))
    assert container["args"][1:] == ["--files=/mnt/models", "--host=0.0.0.0", "--port=8080"]
    here = [container["args"][0], "--files=models", "--host=127.0.0.1", "--port=0"]
    assert container["command"][0] == "python3"
    command = [sys.executable, *container["command"][1:], *here]
    options = {"cwd": "pod", "env": os.environ | variables, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as pod:
        try:
            url = pod.stdout.readline().strip()
            assert requests.get(url + container["readinessProbe"]["httpGet"]["path"]).ok
            results, _ = infer(url, "flats", dict(rows))
        finally:
            pod.terminate()
    assert_predicts(results, "flats", rows, None)


@pytest.fixture(params=[inference_service, triton_service])
def service(request):
    in_bucket = SimpleNamespace(uri=lambda key: f"s3://lab/{key}")
    settings = Kubeflow(image="lab/app:1", pull_secrets=["registry"])
    return yaml.safe_load(request.param(in_bucket, resolve(open_store(STORE), "homes"), settings))


def test_kserves_own_classes_know_every_field_of_the_service(service):
    client, response = kserve.ApiClient(), SimpleNamespace(data=json.dumps(service["spec"]))
    with pytest.MonkeyPatch.context() as patched:  # its generated code leaves out Kubernetes' own
        from kubernetes.client import models

        for name in (each for each in dir(models) if not hasattr(kserve.models, each)):
            patched.setattr(kserve.models, name, getattr(models, name), raising=False)
        spec = client.deserialize(response, "V1beta1InferenceServiceSpec")
    known = client.sanitize_for_serialization(spec)
    known["predictor"].get("model", {}).pop("name", None)  # their class adds an empty one
    assert known == service["spec"]
    assert spec.predictor.service_account_name == "stepwell-serving"


def test_kubernetes_accepts_the_service_under_kserves_own_crd(service, api_server):
    crd = upstream("kserve/inferenceservices.crd.yaml").read_text()
    api_server.install(yaml.load(crd, yaml.CSafeLoader))
    assert Namespace(api_server).create("inferenceservices", service)["spec"] == service["spec"]
