"""A request that the server refuses is answered once it is sent as advised."""

import gzip
import json
from importlib.util import find_spec

import pytest
import requests

import stepwell
from stepwell.registry.signature import example_request
from support import ROOT
from support.advice import found

pytestmark = pytest.mark.skipif(not find_spec("kserve"), reason="it needs Python 3.13 or earlier")
INFER = "/v2/models/photos/infer"


@pytest.fixture(scope="module")
def server():
    store = ROOT / "tests/stores/format-5/local/store"
    with stepwell.serve("photos", port=0, store=store) as server:
        yield server


def request(server, images=1):
    [tensor] = json.loads(example_request(server.model.transform))["inputs"]
    return {"inputs": [tensor | {"shape": [images], "data": tensor["data"] * images}]}


@pytest.mark.parametrize(
    "path",
    ["/v1/models/photos:predict", "/v2/models/x/infer", "/v2/models/photos/versions/9/infer"],
)
def test_a_wrong_address_is_told_the_right_one(server, path):
    refused = requests.post(server.url + path, json=request(server))
    right = found(r"has photos@1, at POST (\S+)\.", refused.json()["error"])[1]
    assert (refused.status_code, right) == (404, INFER)
    assert requests.post(server.url + right, json=request(server)).ok


def test_a_compressed_request_is_sent_as_it_is(server):
    body = json.dumps(request(server)).encode()
    packed = {"data": gzip.compress(body), "headers": {"Content-Encoding": "gzip"}}
    assert "Send it as it is" in requests.post(server.url + INFER, **packed).json()["error"]
    assert requests.post(server.url + INFER, body).ok


def test_a_request_that_is_too_large_is_sent_with_fewer_images(server, monkeypatch):
    monkeypatch.setattr("stepwell.registry.serving.app._MAX_BODY_MIB", 1)
    refused = requests.post(server.url + INFER, json=request(server, 12_000))
    assert (refused.status_code, "Send fewer" in refused.json()["error"]) == (413, True)
    assert requests.post(server.url + INFER, json=request(server, 12)).ok


def test_images_in_several_tensors_are_sent_in_one(server):
    refused = requests.post(server.url + INFER, json={"inputs": request(server)["inputs"] * 2})
    assert "one tensor, 'image', with all of the images" in refused.json()["error"]
    assert requests.post(server.url + INFER, json=request(server, 2)).ok
