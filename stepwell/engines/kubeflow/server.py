"""Kubeflow Pipelines' API, through its own client: signing in, deadlines, and plain errors."""

import io
import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import kfp
import requests
import urllib3
from kfp.client import KF_PIPELINES_SA_TOKEN_ENV, KF_PIPELINES_SA_TOKEN_PATH
from kfp.client.set_volume_credentials import ServiceAccountTokenVolumeCredentials
from kfp_server_api import ApiException

from stepwell.engines.kubeflow import dex
from stepwell.engines.kubeflow.katib.cluster import own_namespace
from stepwell.errors import InputError, StepwellError
from stepwell.spec import Kubeflow
from stepwell.spec.paths import service_url
from stepwell.storage import retry

IN_CLUSTER_HOST = "http://ml-pipeline.kubeflow.svc.cluster.local:8888"
_NO_ANSWER = urllib3.exceptions.HTTPError, requests.RequestException
_SIGN_IN = (
    "Set KUBEFLOW_USERNAME and KUBEFLOW_PASSWORD as on Kubeflow's sign-in page or, with single "
    "sign-on, KUBEFLOW_COOKIE to your browser's cookie. Unset KUBEFLOW_TOKEN, unless an "
    "administrator has allowed tokens. In a notebook, allow access to Pipelines in its "
    "configuration."
)


class Server:
    def __init__(self, settings: Kubeflow) -> None:
        host = find_host(settings)
        if host is None:
            raise InputError(
                "Name Kubeflow Pipelines' address in kubeflow.host or KUBEFLOW_HOST, "
                "such as https://kubeflow.example/pipeline."
            )
        self.host, self._settings = host, settings
        self._login, self._cookie = _login(), ""
        sign_in = {} if self._login else _sign_in()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            # Each call names its namespace. Given none here, the client would wait for the server.
            self._client = kfp.Client(
                host, namespace="-", ssl_ca_cert=os.environ.get("SSL_CERT_FILE"), **sign_in
            )
        api = self._client._run_api.api_client  # the client has no setting for a timeout
        api.request = partial(self._request, api.request)

    @property
    def namespace(self) -> str:
        if namespace := self._settings.find_namespace() or own_namespace():
            return namespace
        raise InputError("Name your namespace in kubeflow.namespace or KUBEFLOW_NAMESPACE.")

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        try:
            with redirect_stdout(io.StringIO()):  # it prints links
                return attrgetter(method)(self._client)(*arguments, **keywords)
        except ApiException as error:
            if (method, error.status) == ("get_run", 404):
                return None  # it was deleted
            raise self._refusal(error) from None
        except _NO_ANSWER as error:
            reason = _reason(error)
            if isinstance(reason, urllib3.exceptions.SSLError):
                cure = "SSL_CERT_FILE names a private authority."
                raise InputError(f"{self.host} is not trusted: {reason}. {cure}") from None
            raise StepwellError(
                f"Kubeflow Pipelines at {self.host} does not answer ({type(reason).__name__})."
            ) from None

    def pages(self, method: str, field: str, **keywords: Any) -> Iterator[Any]:
        token = ""
        while True:
            page = self.call(method, page_token=token, page_size=100, **keywords)
            yield from getattr(page, field) or []
            if not (token := page.next_page_token):
                return

    def link(self, page: str) -> str:
        return f"{self.host}/#/{page}"

    def _request(self, send: Callable[..., Any], method: str, url: str, **options: Any) -> Any:
        send = partial(send, method, url, **options | {"_request_timeout": retry.timeout()})
        request = partial(self._signed_in, send, options["headers"])
        # Only reading is repeated: a second POST could start a second run.
        response = retry.with_retries(
            request, lambda error: method == "GET" and _is_transient(error), "Kubeflow Pipelines"
        )
        if response.data.lstrip()[:1] in (b"<", "<"):
            raise InputError(
                f"{self.host} answers with a web page, as it does when it wants a login or the "
                f"address lacks /pipeline. {_SIGN_IN}"
            )
        return response

    def _signed_in(self, send: Callable[..., Any], headers: dict[str, str]) -> Any:
        if self._login is None:
            return send()
        if self._cookie:
            try:
                return send(headers=headers | {"Cookie": self._cookie})
            except ApiException as error:
                if error.status != 401:  # a session lasts a day, and a run may take longer
                    raise
        self._cookie = dex.session_cookie(self.host, *self._login)
        return send(headers=headers | {"Cookie": self._cookie})

    def _refusal(self, error: Any) -> StepwellError:
        try:
            answer = json.loads(error.body)
            said = str(answer.get("message") or answer["error_message"])
        except (ValueError, KeyError, TypeError, AttributeError):
            said = str(error.reason)
        said = said[:500].rstrip(".")
        message = f"Kubeflow Pipelines at {self.host} answered {error.status}: {said}"
        if error.status == 401:
            return InputError(f"{message}. {_SIGN_IN}")
        if error.status == 403:
            return InputError(f"{message}. Check the namespace and the sign-in. {_SIGN_IN}")
        return StepwellError(f"{message}.")


def find_host(settings: Kubeflow) -> str | None:
    """It is never guessed, except in a pod that has a token for Pipelines."""
    if given := settings.host or os.environ.get("KUBEFLOW_HOST"):
        try:
            return service_url(given, with_path=True)
        except ValueError as error:
            raise InputError(f"KUBEFLOW_HOST {error}") from None
    return IN_CLUSTER_HOST if _token_file().is_file() else None


def _login() -> tuple[str, str] | None:
    if not (password := os.environ.get("KUBEFLOW_PASSWORD")):
        return None
    if not (username := os.environ.get("KUBEFLOW_USERNAME", "").strip()):
        raise InputError("KUBEFLOW_PASSWORD is set, so set KUBEFLOW_USERNAME too.")
    return username, password


def _sign_in() -> dict[str, Any]:
    ways = {"KUBEFLOW_TOKEN": "existing_token", "KUBEFLOW_COOKIE": "cookies"}
    for variable, argument in ways.items():
        if secret := os.environ.get(variable, "").strip():
            if not (secret.isascii() and secret.isprintable()):  # http's own error would quote it
                raise InputError(f"{variable} should be one line of ASCII.")
            return {argument: secret}
    if _token_file().is_file():
        return {"credentials": ServiceAccountTokenVolumeCredentials(str(_token_file()))}
    return {}


def _token_file() -> Path:
    return Path(os.environ.get(KF_PIPELINES_SA_TOKEN_ENV) or KF_PIPELINES_SA_TOKEN_PATH)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, ApiException):
        return retry.is_transient_status(error.status)
    untrusted = isinstance(_reason(error), urllib3.exceptions.SSLError)
    return isinstance(error, _NO_ANSWER) and not untrusted


def _reason(error: BaseException) -> object:
    """requests wraps urllib3's error, which wraps the last attempt's."""
    inner = error.args[0] if isinstance(error, requests.RequestException) else error
    return getattr(inner, "reason", None) or inner
