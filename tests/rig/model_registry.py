"""A stand-in for Kubeflow's Model Registry. It keeps each request, for a test to check."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Registry:
    def __init__(self, api):
        self.root = f"/api/model_registry/{api}/"
        self.models, self.versions, self.artifacts = [], [], []
        self.requests, self.tokens = [], set()
        self.fails = lambda method, path: None  # a status, given after the work has been done

    def respond(self, method, path, query, body):
        match method, *path.split("/"):
            case "GET", "registered_models":
                return 200, {"items": self.models}
            case "GET", "registered_model":
                return self._find(self.models, name=query["name"])
            case "GET", "model_version":
                parent = query["parentResourceId"]
                return self._find(self.versions, name=query["name"], registeredModelId=parent)
            case "GET", "model_versions", id, "artifacts":
                return 200, {"items": [each for each in self.artifacts if each["version"] == id]}
            case "POST", "registered_models":
                return self._add(self.models, body)
            case "POST", "model_versions":
                return self._add(self.versions, body)
            case "POST", "model_versions", id, "artifacts":
                return self._add(self.artifacts, body | {"version": id})
            case "PATCH", "registered_models", id:
                status, model = self._find(self.models, id=id)
                model.update(body)
                return status, model
        return 404, {}

    def _find(self, items, **wanted):
        found = (each for each in items if wanted.items() <= each.items())
        return next(((200, each) for each in found), (404, {"message": "not found"}))

    def _add(self, items, body):
        items.append(body | {"id": str(len(self.requests))})
        return 201, items[-1]


@contextmanager
def model_registry(api="v1alpha3"):
    registry = Registry(api)

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            url, status, payload = urlsplit(self.path), 404, {}
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
            if url.path.startswith(registry.root):
                path = url.path.removeprefix(registry.root)
                registry.requests.append(
                    request := (self.command, path, dict(parse_qsl(url.query)), body)
                )
                registry.tokens.add(self.headers["Authorization"])
                status, payload = registry.respond(*request)
                status = registry.fails(self.command, path) or status
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(payload).encode())

        do_GET = do_POST = do_PATCH = serve

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        registry.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield registry
        finally:
            server.shutdown()
