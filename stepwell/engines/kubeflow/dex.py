"""Signing in with a password, as a browser does at a stock Kubeflow's oauth2-proxy and Dex."""

import os
import re
from http import HTTPStatus
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from stepwell.errors import InputError, StepwellError
from stepwell.storage import retry
from stepwell.text import listing

_PASSWORD_FORM = re.compile(r".*/auth/[^/]+/login")
_PORTS = {"http": 80, "https": 443}
_OTHER_WAYS = (
    "Unset KUBEFLOW_PASSWORD and KUBEFLOW_TOKEN, and set KUBEFLOW_COOKIE to your browser's cookie."
)


def session_cookie(host: str, username: str, password: str) -> str:
    """The Cookie header that lets a request through to `host`."""
    with _Browser(host) as browser:
        page = browser.get(urljoin(host, "/oauth2/start?rd=/oauth2/auth"))
        if urlsplit(page.url).path.endswith("/auth") and page.status_code == HTTPStatus.OK:
            page = browser.get(_chosen_connector(page))
        if retry.is_transient_status(page.status_code):
            raise StepwellError(f"The sign-in page of {host} answered {page.status_code}.")
        if not (page.ok and _PASSWORD_FORM.fullmatch(urlsplit(page.url).path)):
            raise InputError(f"{host} has no form of Dex's that takes a password. {_OTHER_WAYS}")
        answer = browser.post(page.url, {"login": username, "password": password})
        if answer.status_code == HTTPStatus.UNAUTHORIZED and not answer.history:
            raise InputError(
                f"{host} does not accept this KUBEFLOW_USERNAME and KUBEFLOW_PASSWORD."
            )
        if answer.status_code != HTTPStatus.ACCEPTED:  # how /oauth2/auth says "signed in"
            path = urlsplit(answer.url).path
            raise StepwellError(
                f"Signing in to {host} ended at {path}, with {answer.status_code}. {_OTHER_WAYS}"
            )
        return str(browser.prepare_request(requests.Request("GET", host)).headers.get("Cookie", ""))


def _chosen_connector(page: requests.Response) -> str:
    """Dex asks where the account is, if it knows several places, such as LDAP and its own list."""
    url, wanted = urlsplit(page.url), os.environ.get("KUBEFLOW_CONNECTOR")
    offered = re.findall(rf'href="{re.escape(url.path)}/([^?"]+)', page.text)
    if wanted not in offered:
        raise InputError(
            f"Set KUBEFLOW_CONNECTOR to where your account is. {url.netloc} offers "
            f"{listing(offered, len(offered))}."
        )
    return url._replace(path=f"{url.path}/{wanted}").geturl()


class _Browser(requests.Session):
    """It stays on one site, so the password goes nowhere else."""

    def __init__(self, host: str) -> None:
        super().__init__()
        self._host = host
        # kfp's client heeds no proxy and no .netrc either.
        self.trust_env, self.verify = False, os.environ.get("SSL_CERT_FILE") or True

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if (site := _site(request.url or "")) != _site(self._host):
            raise InputError(
                f"{self._host} leaves signing in to {site}, and Stepwell sends your password to no "
                f"other site. {_OTHER_WAYS}"
            )
        return super().send(request, **options | {"timeout": retry.timeout()})


def _site(url: str) -> str:
    parts = urlsplit(url)
    port = f":{parts.port}" if parts.port not in (None, _PORTS.get(parts.scheme)) else ""
    return f"{parts.scheme}://{parts.hostname}{port}"
