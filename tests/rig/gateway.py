"""A stand-in for what guards a stock Kubeflow: Istio's gateway, oauth2-proxy and Dex.

It follows the overlay m2m-dex-only, which is the default of the manifests from 1.10.1 to 26.03.
"""

import uuid
from urllib.parse import parse_qs, urlencode, urlsplit

USERNAME, PASSWORD = "ada@example.org", "loopback only: ä&="
TOKEN = "issued-by-dex"
SERVICE_ACCOUNT_TOKEN = "issued-by-kubernetes"
COOKIE = "oauth2_proxy_kubeflow=rig-cookie"


class Gateway:
    def __init__(self):
        self.tokens, self.sessions, self.passwords_seen = {TOKEN}, {COOKIE}, []
        self.connectors = {"local": None}  # with the address of a single sign-on, if it is one
        self.knows_api_routes = False  # a stock one does, and answers 401 rather than with a page

    def answer(self, request, raw):
        """The gateway's own answer, or None for a request that it lets through."""
        url = urlsplit(request.path)
        cookies = set((request.headers["Cookie"] or "").split("; "))
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        if url.path.startswith("/oauth2/"):
            return self._proxy(url.path, query, cookies)
        if url.path.startswith("/dex/"):
            return self._dex(url.path, query, parse_qs(raw.decode()))
        # With this header only Istio looks at the request, and no cookie helps.
        if header := request.headers["Authorization"]:
            known = header.removeprefix("Bearer ") in self.tokens
            return None if known else (401, {}, b"Jwt issuer is not configured")
        if cookies & self.sessions:
            return None
        if self.knows_api_routes and "/apis/" in url.path:
            return 401, {"Content-Type": "application/json"}, b"{}"
        return self._proxy("/oauth2/start", {"rd": url.path}, cookies)

    def _proxy(self, path, query, cookies):
        match path:
            case "/oauth2/start":
                state = urlencode({"state": query.get("rd", "/")})
                return _redirect(f"/dex/auth?{state}", "oauth2_proxy_kubeflow_csrf=1")
            case "/oauth2/callback" if "oauth2_proxy_kubeflow_csrf=1" in cookies:
                self.sessions.add(session := f"oauth2_proxy_kubeflow={uuid.uuid4()}")
                return _redirect(query["state"], session)
            case "/oauth2/auth":
                return 202 if cookies & self.sessions else 401, {}, b""
        return _page(403, "Login Failed")

    def _dex(self, path, query, form):
        state = urlencode(query)
        links = [f"/dex/auth/{name}?{state}" for name in self.connectors]
        match path.split("/")[2:]:
            case ["auth"] if len(links) == 1:
                return _redirect(links[0])
            case ["auth"]:
                return _page(200, "".join(f'<a href="{link}">Log in</a>' for link in links))
            case ["auth", name] if name in self.connectors:
                return _redirect(self.connectors[name] or f"/dex/auth/{name}/login?{state}")
            case ["auth", _, "login"] if not form:
                return _page(200, "Log in to Your Account")
            case ["auth", _, "login"]:
                self.passwords_seen += form["password"]
                if form != {"login": [USERNAME], "password": [PASSWORD]}:
                    return _page(401, "Invalid Email Address and password.")
                return 303, {"Location": f"/oauth2/callback?{state}"}, b""
        return _page(400, "Requested resource does not exist")


def _redirect(location, cookie=None):
    return (
        302,
        {"Location": location} | ({"Set-Cookie": f"{cookie}; Path=/"} if cookie else {}),
        b"",
    )


def _page(status, text):
    return status, {"Content-Type": "text/html"}, f"<html>{text}</html>".encode()
