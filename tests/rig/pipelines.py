"""A stand-in for KFP's API server. Every request must fit each of KFP's descriptions at hand."""

import json
import re
import uuid
from contextlib import contextmanager
from email import message_from_bytes
from functools import cache
from urllib.parse import parse_qs, urlsplit

import jsonschema
import yaml

from rig import gateway
from rig.servers import serving
from support import ROOT

DESCRIPTIONS = sorted(ROOT.parent.glob("shared/upstream/kfp/*.swagger.json"))
TOKEN, COOKIE = gateway.TOKEN, gateway.COOKIE
_PAGE = 3  # whatever was asked for


@cache
def closed_description(path):
    """Closed, because the server refuses fields that it does not know."""
    description = json.loads(path.read_text())
    for schema in description["definitions"].values():
        if schema.get("properties"):
            schema.setdefault("additionalProperties", False)
    # Each is a protobuf Value, which the description calls an object although any JSON is one.
    if config := description["definitions"].get("v2beta1RuntimeConfig"):
        config["properties"]["parameters"]["additionalProperties"] = True
    return description


def check_against(description, method, path, query, body):
    [operation] = (
        operations[method.lower()]
        for template, operations in description["paths"].items()
        if re.fullmatch(re.sub(r"\{.*?\}", "[^/:]+", template), path)
        and method.lower() in operations
    )
    parameters = {(each["in"], each["name"]): each for each in operation.get("parameters", [])}
    assert {("query", name) for name in query} <= set(parameters), (path, query)
    for (place, _), parameter in parameters.items():
        if place == "body":
            jsonschema.Draft4Validator(
                parameter["schema"] | {"definitions": description["definitions"]}
            ).validate(body)
        elif place == "formData":
            assert parameter["name"] in body


class Pipelines:
    def __init__(self):
        self.requests, self.faults, self.multi_user = [], [], True
        self.pipelines, self.pipeline_versions, self.experiments = [], [], []
        self.runs, self.recurring_runs = [], []
        self.gateway, self.release, self.ever_enabled_as = gateway.Gateway(), (2, 17), set()
        self.on_run = self.on_terminate = lambda run: None

    def __call__(self, request, raw):
        if answer := self.gateway.answer(request, raw):
            return answer
        url = urlsplit(request.path)
        path = url.path.removeprefix("/pipeline")
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        try:
            body = _parse(request.headers["Content-Type"] or "", raw)
            for description in DESCRIPTIONS:
                check_against(closed_description(description), request.command, path, query, body)
            self.requests.append((request.command, path))
            status, answer = self._answer(request.command, path.split("/")[3:], query, body)
        except Exception as error:
            self.faults.append(error)
            status, answer = 400, {"message": repr(error)}
        return status, {"Content-Type": "application/json"}, json.dumps(answer).encode()

    def _answer(self, method, path, query, body):  # noqa: C901
        match method, *path:
            case "GET", "pipelines" | "experiments" | "runs" | "recurringruns" as kind:
                field = kind.replace("recurring", "recurring_")
                return self._page(field, query, namespace=query["namespace"])
            case "GET", "pipelines", id, "versions":
                return self._page("pipeline_versions", query, pipeline_id=id)
            case "GET", "pipelines", _, "versions", id:
                [found] = (v for v in self.pipeline_versions if v["pipeline_version_id"] == id)
                return 200, found
            case "POST", "pipelines", "upload":
                status, pipeline = self._add(
                    "pipeline", display_name=query["name"], namespace=query["namespace"]
                )
                self._add_version(pipeline["pipeline_id"], query["name"], body)
                return status, pipeline
            case "POST", "pipelines", "upload_version":
                status, version = self._add_version(query["pipelineid"], query["name"], body)
                version["description"] = query.get("description")
                return status, version
            case "GET", "healthz":
                return 200, {"multi_user": self.multi_user}
            case "POST", "recurringruns", id:
                id, _, mode = id.partition(":")
                [found] = (r for r in self.recurring_runs if r["recurring_run_id"] == id)
                self._switch(found, mode.upper())
                return 200, {}
            case "POST", "experiments":
                return self._add("experiment", **body)
            case "POST", "runs":
                status, run = self._add("run", **body, state="RUNNING")
                self.on_run(run)
                return status, run
            case "GET" | "POST", "runs", id:
                run = next((run for run in self.runs if id.startswith(run["run_id"])), None)
                if run and id.endswith(":terminate"):
                    run["state"] = "CANCELING"
                    self.on_terminate(run)
                return (200, run) if run else (404, {"message": "no such run"})
            case "POST", "recurringruns":
                [group] = (
                    e for e in self.experiments if e["experiment_id"] == body["experiment_id"]
                )
                status, made = self._add("recurring_run", **body, namespace=group["namespace"])
                if "pipeline_version_id" in body["pipeline_version_reference"]:
                    asked = body.get("service_account") if self.release >= (2, 17) else None
                    made["service_account"] = asked or "default-editor"
                self._switch(made, body["mode"])
                return status, made
            case "DELETE", "recurringruns", id:
                self.recurring_runs = [
                    r for r in self.recurring_runs if r["recurring_run_id"] != id
                ]
                return 200, {}
        raise AssertionError(f"{method} {path}")

    def _switch(self, recurring_run, mode):
        recurring_run["status"] = f"{mode}D"
        if mode == "ENABLE":
            self.ever_enabled_as.add(recurring_run.get("service_account"))

    def _add(self, kind, **fields):
        getattr(self, f"{kind}s").append(thing := {f"{kind}_id": str(uuid.uuid4()), **fields})
        return 200, thing

    def _add_version(self, pipeline, name, body):
        if any(
            (v["pipeline_id"], v["display_name"]) == (pipeline, name)
            for v in self.pipeline_versions
        ):
            return 409, {"error_message": "exists"}
        spec, *_ = yaml.load_all(body["uploadfile"], yaml.CSafeLoader)
        assert re.fullmatch("[a-z0-9][a-z0-9-]{0,127}", spec["pipelineInfo"]["name"])
        return self._add(
            "pipeline_version", pipeline_id=pipeline, display_name=name, pipeline_spec=spec
        )

    def _page(self, field, query, **wanted):
        for predicate in json.loads(query.get("filter", '{"predicates": []}'))["predicates"]:
            wanted[predicate["key"]] = predicate["stringValue"]
        found = [each for each in getattr(self, field) if wanted.items() <= each.items()]
        found = found[::-1] if query.get("sort_by") == "created_at desc" else found
        key = field.replace("recurring_runs", "recurringRuns")  # the API's one such name
        start = int(query.get("page_token", 0))
        more = {"next_page_token": str(start + _PAGE)} if len(found) > start + _PAGE else {}
        return 200, ({key: found[start : start + _PAGE]} if found else {}) | more


def _parse(kind, raw):
    if not kind.startswith("multipart/"):
        return json.loads(raw) if raw else None
    parts = message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + raw).get_payload()
    assert all(part.get_filename().endswith(".yaml") for part in parts)
    return {
        p.get_param("name", header="content-disposition"): p.get_payload(decode=True) for p in parts
    }


@contextmanager
def pipelines():
    server = Pipelines()
    with serving(server) as url:
        server.url = f"{url}/pipeline"
        yield server
    assert not server.faults
