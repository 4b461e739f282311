"""The connections under minio's client: proxies, certificates, and errors that can be told apart.

Of an error, minio drops the status unless the answer is XML, and quotes URLs that hold tokens.
"""

import html
import re
import socket
import ssl
from collections.abc import Callable
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3

from stepwell.storage import retry
from stepwell.storage.bucket import Fault, Result

_MAX_CONNECTIONS = 32


class RequestError(Exception):
    def __init__(self, fault: Fault, status: int = 0, code: str = "", region: str = "") -> None:
        super().__init__(fault.reason)
        self.fault, self.status, self.code, self.region = fault, status, code, region


class Http(urllib3.PoolManager):
    """Raises RequestError unless the answer is a success."""

    def __init__(self, ca_bundle: str | None) -> None:
        super().__init__()
        self.server = ""  # what the service last called itself
        self.has_seen_versions = False
        self._ca_bundle = ca_bundle
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}

    def urlopen(self, method: str, url: str, **options: Any) -> Any:  # type: ignore[override]
        if "partNumber=" in url:
            return retry_part(lambda: self._send(method, url, options))
        return self._send(method, url, options)

    def _send(self, method: str, url: str, options: dict[str, Any]) -> Any:
        scheme, host = urlsplit(url)[:2]
        try:
            response = self._pool(scheme, host).urlopen(method, url, redirect=False, **options)
            self.has_seen_versions |= "x-amz-version-id" in response.headers
            if method != "POST":  # which may have gone to STS
                self.server = response.headers.get("Server", "")
            if response.status >= 300:
                raise _refusal(response.status, response)
            if method == "POST" and b"<Error>" in response.data:  # joining parts can fail late
                raise _refusal(500, response)
        except urllib3.exceptions.HTTPError as error:
            raise RequestError(_no_answer(error, host)) from None
        return response

    def _pool(self, scheme: str, host: str) -> urllib3.PoolManager:
        if (scheme, host) not in self._pools:
            proxy = None if proxy_bypass(host) else getproxies().get(scheme)
            tls = {"ssl_context": _tls(self._ca_bundle)} if scheme == "https" else {}
            timeout = urllib3.Timeout(connect=min(retry.timeout(), 10), read=retry.timeout())
            options = {"timeout": timeout, "retries": False, "maxsize": _MAX_CONNECTIONS, **tls}
            self._pools[scheme, host] = _connect(proxy, options)
        return self._pools[scheme, host]


def fault_of(error: BaseException) -> Fault | None:
    if isinstance(error, urllib3.exceptions.HTTPError):  # in the middle of an answer
        return Fault.of_no_answer(error)
    return error.fault if isinstance(error, RequestError) else None


def retry_part(request: Callable[[], Result]) -> Result:
    """So that a passing fault does not cost the parts that have arrived."""

    def is_transient(error: BaseException) -> bool:
        fault = fault_of(error)
        return fault is not None and fault.is_transient

    with retry.briefly():  # the request for the whole object knows how long to wait beyond that
        return retry.with_retries(request, is_transient)


def xml_field(answer: bytes, name: str) -> str:
    """Empty if there is none, as in a proxy's error page."""
    found = re.search(f"<{name}>([^<]*)<", answer.decode(errors="replace"))
    return html.unescape(found[1]).strip() if found else ""


def _connect(proxy: str | None, options: dict[str, Any]) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth))
    return urllib3.ProxyManager(url.url, proxy_headers=headers, **options)


@cache
def _tls(ca_bundle: str | None) -> ssl.SSLContext:
    """Shared, since reading the authorities takes longer than a request."""
    try:
        context = ssl.create_default_context(cafile=ca_bundle)
    except OSError as error:
        reason = f"the certificates in {ca_bundle} cannot be read ({error.strerror})"
        raise RequestError(Fault(reason)) from None
    if not ca_bundle:
        context.load_verify_locations(certifi.where())  # a bare image has none of its own
    return context


def _refusal(status: int, response: Any) -> RequestError:
    code, message = (xml_field(response.data, name) for name in ("Code", "Message"))
    reason = f"{message or response.reason} ({code or status})"
    fault = Fault.of_status(408 if code == "RequestTimeout" else status, reason)  # S3 says 400
    region = response.headers.get("x-amz-bucket-region") or xml_field(response.data, "Region")
    return RequestError(fault, status, code, region)


def _no_answer(error: Exception, host: str) -> Fault:
    cause = error.__context__
    if isinstance(cause, socket.gaierror):  # transient, since a cluster's DNS has outages too
        return Fault(f"the name {urlsplit(f'//{host}').hostname} does not resolve", True)
    if isinstance(cause, ssl.SSLCertVerificationError):
        untrusted = f"the certificate of {host} is not trusted ({cause.verify_message})"
        return Fault(f"{untrusted}. AWS_CA_BUNDLE names a private authority")
    if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
        return Fault(f"there is no secure connection to {host} ({cause.reason})")
    return Fault.of_no_answer(error)
