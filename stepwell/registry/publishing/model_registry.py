"""Kubeflow's Model Registry, over HTTP. Each release of its client speaks only one API version."""

import json
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import urllib3

from stepwell.registry.publishing import entries
from stepwell.registry.publishing.entries import ID_TAG, RegistryError
from stepwell.storage import Store, retry
from stepwell.storage.records.model import VersionRecord

TOKEN_VARIABLE = "MODEL_REGISTRY_TOKEN"
_API_VERSIONS = ("v1", "v1alpha3")
Json = dict[str, Any]


class ModelRegistry:
    def __init__(self, address: str, store: Store) -> None:
        self._address, self._store = address, store
        headers = {"Content-Type": "application/json"}
        if token := entries.environment().get(TOKEN_VARIABLE):
            if not (token.isascii() and token.isprintable()):
                raise RegistryError(f"{TOKEN_VARIABLE} holds more than a token")
            headers["Authorization"] = f"Bearer {token}"
        self._http = urllib3.PoolManager(headers=headers, retries=False, timeout=retry.timeout())

    def add(self, version: VersionRecord) -> Json:
        """Returns the registered model."""
        model = self._find("registered_model", name=version.name) or self._send(
            "POST", "registered_models", {"name": version.name}
        )
        name = str(version.version)
        entry = self._find("model_version", name=name, parentResourceId=model["id"])
        if entry is None:
            params = {f"param_{key}": value for key, value in entries.params(version).items()}
            properties = entries.tags(version) | params | entries.metrics(version)
            fields = {"registeredModelId": model["id"], "customProperties": _properties(properties)}
            entry = self._send("POST", "model_versions", {"name": name, **fields})
        stored_id = entry.get("customProperties", {}).get(ID_TAG, {}).get("string_value")
        if stored_id != entries.unique_id(version):
            raise RegistryError(
                f"it has another model's {version.reference}. Train yours under another name, "
                "with --set name=NAME, or name another registry with --kubeflow"
            )
        artifacts = f"model_versions/{entry['id']}/artifacts"
        if not (self._find(artifacts) or {}).get("items"):
            self._send("POST", artifacts, self._artifact(version))
        return model

    def mark_champion(self, version: VersionRecord) -> None:
        """A property stands in for an alias. PATCH replaces all properties, so all are sent."""
        model = self.add(version)
        before = model.get("customProperties") or {}
        if (after := before | _properties({"champion": str(version.version)})) != before:
            self._send("PATCH", f"registered_models/{model['id']}", {"customProperties": after})

    def _artifact(self, version: VersionRecord) -> Json:
        key, kind = version.files, "safetensors" if version.is_network else "custom"
        if "onnx" in version.graphs:
            key, kind = f"{version.extras}/onnx", "onnx"
        named = {"artifactType": "model-artifact", "name": version.name}
        return named | {
            "uri": self._store.uri(key),
            "modelFormatName": kind,
            "modelFormatVersion": "1",
        }

    @cached_property
    def _root(self) -> str:
        for api in _API_VERSIONS:
            root = f"{self._address}/api/model_registry/{api}"
            if self._request("GET", f"{root}/registered_models?pageSize=1") is not None:
                return root
        raise RegistryError(
            "it serves neither v1 nor v1alpha3 of the API. Name only its host, with --kubeflow"
        )

    def _find(self, path: str, **query: str) -> Json | None:
        return self._request("GET", f"{self._root}/{path}?{urlencode(query)}".rstrip("?"))

    def _send(self, method: str, path: str, body: Json) -> Json:
        if (payload := self._request(method, f"{self._root}/{path}", json.dumps(body))) is None:
            raise RegistryError(f"it has no {path}")
        return payload

    def _request(self, method: str, url: str, body: str | None = None) -> Json | None:
        """Returns None for a 404."""
        try:
            response = self._http.request(method, url, body=body)
        except urllib3.exceptions.HTTPError as error:
            untrusted = isinstance(error, urllib3.exceptions.SSLError)
            problem = "is not trusted: see SSL_CERT_FILE" if untrusted else "does not answer"
            raise RegistryError(f"it {problem} ({type(error).__name__})", not untrusted) from None
        if (status := response.status) == 404:
            return None
        if status in (401, 403) or 300 <= status < 400:  # a redirect leads to a sign-in page
            raise RegistryError(f"it wants a sign-in ({status}). Set {TOKEN_VARIABLE}")
        try:
            payload = dict(json.loads(response.data))
        except (ValueError, TypeError):
            payload = None
        if status >= 400 or payload is None:
            message = str(payload.get("message", ""))[:200] if payload else "no JSON"
            # After a conflict, the next try finds what the other writer has made.
            retryable = status == 409 or retry.is_transient_status(status)
            raise RegistryError(f"it answered {status}, with {message!r}", retryable)
        return payload


def _properties(properties: dict[str, Any]) -> Json:
    return {
        name: {"metadataType": "MetadataStringValue", "string_value": value}
        if isinstance(value, str)
        else {"metadataType": "MetadataDoubleValue", "double_value": value}
        for name, value in properties.items()
    }
