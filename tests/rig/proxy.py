import json
import re
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import parse_qs, quote, unquote, urlsplit

from rig.servers import serving


class Proxy:
    """Passes requests on unchanged, signatures and all, unless `intercept` answers them."""

    def __init__(self, upstream):
        self.upstream, self.seen, self.intercept = upstream, [], None

    def __call__(self, request, body):
        self.seen.append((request.command, request.path))
        if self.intercept:
            return self.intercept(request, body)
        return self.forward(request, body)

    def forward(self, request, body, method=None, path=None):
        headers = {} if method else dict(request.headers)
        with closing(HTTPConnection(urlsplit(self.upstream).netloc, timeout=60)) as connection:
            connection.request(method or request.command, path or request.path, body, headers)
            response = connection.getresponse()
            kept = {k: v for k, v in response.getheaders() if k.lower() != "transfer-encoding"}
            return response.status, kept, response.read()

    def disconnect(self):
        self.intercept = lambda *_: None


@contextmanager
def proxied(upstream):
    proxy = Proxy(upstream)
    with serving(proxy) as proxy.url:
        yield proxy


def as_older_s3(proxy):
    """Overwrites whatever the condition, as the MinIO in Kubeflow up to 1.10 does."""

    def intercept(request, body):
        if "If-None-Match" in request.headers:
            bucket, key = unquote(urlsplit(request.path).path)[1:].split("/", 1)
            proxy.client.put_object(Bucket=bucket, Key=key, Body=body)
            return 200, {"ETag": '"0"', "Server": "MinIO"}, b""
        return proxy.forward(request, body)

    return intercept


def as_google(proxy, page_size=7):
    """Adds what the emulator lacks: the condition on a write, and pages."""
    one_at_a_time = threading.Lock()

    def intercept(request, body):
        url = urlsplit(request.path)
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        with one_at_a_time:
            if query.get("ifGenerationMatch") == "0":
                name = json.loads(re.search(rb"\{.*\}", body)[0])["name"]
                path = f"{url.path.removeprefix('/upload')}/{quote(name, safe='')}"
                if proxy.forward(request, None, "GET", path)[0] == 200:
                    return 412, {}, b"{}"
            status, headers, answer = proxy.forward(request, body)
        if request.command == "GET" and url.path.endswith("/o") and status == 200:
            whole, start = json.loads(answer), int(query.get("pageToken", 0))
            page = {
                key: whole.get(key, [])[start : start + page_size] for key in ("items", "prefixes")
            }
            if any(len(whole.get(key, [])) > start + page_size for key in page):
                page["nextPageToken"] = str(start + page_size)
            return 200, {}, json.dumps(page).encode()
        return status, headers, answer

    return intercept
