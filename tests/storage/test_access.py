"""Which service and keys a pod takes from its Secrets. No name is really looked up."""

import socket
from pathlib import Path

import pytest

from stepwell.errors import StorageError
from stepwell.storage import Access, open_store

MINIO, SEAWEEDFS = "minio-service.kubeflow", "seaweedfs.kubeflow"


class Resolver:
    def __init__(self):
        self.names, self.asked, self.outages = [], [], 0

    def __call__(self, host, *_, **__):
        self.asked.append(host)
        if len(self.asked) <= self.outages:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 1))]


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", resolver := Resolver())
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("STEPWELL_SECRETS", "secrets")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    mount("store", accesskey="kubeflow", secretkey="its secret")
    return resolver


def mount(role, **values):
    Path("secrets", role).mkdir(parents=True)
    for name, value in values.items():
        Path("secrets", role, name).write_text(f"{value}\n")


@pytest.mark.parametrize(
    ("services", "endpoint"),
    [
        pytest.param([MINIO], f"http://{MINIO}:9000", id="1.10"),
        pytest.param([MINIO, SEAWEEDFS], f"http://{MINIO}:9000", id="1.11"),
        pytest.param([SEAWEEDFS], f"http://{SEAWEEDFS}:8333", id="26.03"),
    ],
)
@pytest.mark.parametrize("outages", [0, 1])
def test_kubeflows_secret_leads_to_the_service_that_exists(resolver, services, endpoint, outages):
    resolver.names, resolver.outages = services, outages
    assert Access.to_store().url == Access.to_source(None).url == endpoint


def test_a_name_that_does_not_resolve_is_named(resolver, monkeypatch):
    monkeypatch.setenv("STEPWELL_TIMEOUT", "1")
    with pytest.raises(StorageError, match=f"the name {SEAWEEDFS} does not resolve"):
        open_store("s3://mlpipeline").read("a")
    resolver.outages = 1000
    with pytest.raises(StorageError, match=f"No name server answers for {MINIO}"):
        open_store("s3://mlpipeline")


def test_a_mounted_secret_overrules_the_environment(resolver, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("STEPWELL_S3_ENDPOINT", "http://chosen.example")
    keys = {"AWS_ACCESS_KEY_ID": "lab", "AWS_SECRET_ACCESS_KEY": "other"}
    mount("source", **keys, AWS_ENDPOINT_URL="https://eos.example/")
    store, source = Access.to_store(), Access.to_source(None)
    assert (store.url, store.keys) == ("http://chosen.example", ("kubeflow", "its secret", None))
    assert (source.url, source.keys) == ("https://eos.example", ("lab", "other", None))
    assert Access.to_source("https://spec.example").url == "https://spec.example"
    assert "its secret" not in repr(store)
    assert resolver.asked == []
