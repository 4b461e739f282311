"""The keys that a profile or a workload's identity leads to, in the order of AWS's own tools.

minio's own providers read no config file, run no program, and take a role only with lasting keys.
"""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import urlencode, urlsplit

from minio.credentials.credentials import Credentials
from minio.credentials.providers import EnvAWSProvider, IamAwsProvider, Provider
from minio.signer import sign_v4_sts

from stepwell.errors import InputError
from stepwell.spec.paths import user_path
from stepwell.storage.aws_profile import Profile
from stepwell.storage.bucket import Fault
from stepwell.storage.s3_http import Http, RequestError, xml_field

_INTERACTIVE = ("sso_session", "sso_start_url", "login_session", "mfa_serial")
_CONTAINER = ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI")
_FIELDS = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
_RENEW_EARLY = timedelta(minutes=5)

Source = Callable[[], Credentials]


class Renewed(Provider):
    """Fetches keys at the first request, and again before they run out."""

    def __init__(self, source: Source) -> None:
        self._source, self._lock = source, threading.Lock()
        self._keys: Credentials | None = None
        self._due: datetime | None = None

    def retrieve(self) -> Credentials:
        with self._lock:
            now = datetime.now(UTC)
            if self._keys is None or (self._due and now >= self._due):
                self._keys = self._source()
                end = self._keys.expiration and self._keys.expiration.replace(tzinfo=UTC)
                self._due = end and end - min(_RENEW_EARLY, (end - now) / 2)
            return self._keys


class KeyFinder:
    def __init__(self, http: Http, region: str) -> None:
        self._http, self._region = http, region

    def find(self, profile: Profile) -> Source | None:
        token_file = os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE")
        if token_file and not profile.get("role_arn"):
            return partial(self._web_identity, profile, token_file)
        return self._of_profile(profile, ()) or self._of_machine()

    def _of_profile(self, profile: Profile, visited: tuple[str, ...]) -> Source | None:
        lasting = _written_keys(profile)
        if lasting and visited:  # a role's source may be the role's own profile
            return lasting
        if any(map(profile.get, _INTERACTIVE)):
            return partial(_from_aws_cli, profile)
        if profile.get("role_arn"):
            return self._role(profile, visited)
        if command := profile.get("credential_process"):
            return lasting or partial(_from_program, command)
        return lasting

    def _of_machine(self) -> Source | None:
        if any(map(os.environ.get, _CONTAINER)):
            return IamAwsProvider(http_client=self._http).retrieve
        # Off EC2 this address does not answer, and on a cluster it gives the node's own rights.
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
            return None
        address = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "").rstrip("/")
        return IamAwsProvider(custom_endpoint=address, http_client=self._http).retrieve

    def _role(self, profile: Profile, visited: tuple[str, ...]) -> Source:
        source: Source | None = None
        if profile.name in visited:
            raise InputError(f"The AWS profile {profile.name!r} is its own source_profile.")
        if name := profile.get("source_profile"):
            source = self._of_profile(Profile.named(name), (*visited, profile.name))
        elif kind := profile.get("credential_source"):
            source = EnvAWSProvider().retrieve if kind == "Environment" else self._of_machine()
        elif token_file := profile.setting("web_identity_token_file"):
            return partial(self._web_identity, profile, token_file)
        if source is None:
            raise InputError(
                f"The AWS profile {profile.name!r} has no keys with which to take its role. Give "
                "it a source_profile that has some or, on EC2, credential_source = "
                "Ec2InstanceMetadata and set AWS_EC2_METADATA_DISABLED=false."
            )
        asked = {"Action": "AssumeRole", "ExternalId": profile.get("external_id")}
        return lambda: self._ask_sts(profile, asked, source())

    def _web_identity(self, profile: Profile, token_file: str) -> Credentials:
        try:
            token = user_path(token_file).read_text().strip()
        except OSError as error:
            raise _no_keys(f"the token {token_file} cannot be read ({error.strerror})") from None
        asked = {"Action": "AssumeRoleWithWebIdentity", "WebIdentityToken": token}
        return self._ask_sts(profile, dict(asked), None)

    def _ask_sts(
        self, profile: Profile, asked: dict[str, str | None], keys: Credentials | None
    ) -> Credentials:
        url = profile.endpoint("sts") or f"https://sts.{self._region}.{aws_domain(self._region)}"
        fields = asked | {
            "Version": "2011-06-15",
            "RoleArn": profile.get("role_arn") or os.environ.get("AWS_ROLE_ARN"),
            "RoleSessionName": profile.setting("role_session_name") or "stepwell",
            "DurationSeconds": profile.get("duration_seconds"),
        }
        body = urlencode({name: value for name, value in fields.items() if value}).encode()
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if keys:
            headers = self._signed(url, headers, body, keys)
        answer = self._http.urlopen("POST", url, body=body, headers=headers).data
        return _credentials({name: xml_field(answer, name) for name in _FIELDS}, url)

    def _signed(
        self, url: str, headers: dict[str, str], body: bytes, keys: Credentials
    ) -> dict[str, str]:
        now, parts = datetime.now(UTC), urlsplit(url)
        token = {"X-Amz-Security-Token": keys.session_token} if keys.session_token else {}
        signed = sign_v4_sts(
            method="POST",
            url=parts,
            region=self._region,
            headers={
                **headers,
                **token,
                "Host": parts.netloc,
                "X-Amz-Date": f"{now:%Y%m%dT%H%M%SZ}",
            },
            credentials=keys,
            content_sha256=hashlib.sha256(body).hexdigest(),
            date=now,
        )
        return {name: str(value) for name, value in signed.items()}


def aws_domain(region: str) -> str:
    return "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"


def _written_keys(profile: Profile) -> Source | None:
    key, secret = profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")
    if key and not secret:
        raise InputError(f"The AWS profile {profile.name!r} lacks aws_secret_access_key.")
    token = profile.get("aws_session_token")
    return partial(Credentials, key, secret, token) if key and secret else None


def _from_aws_cli(profile: Profile) -> Credentials:
    """Only AWS's own tool keeps the session of a user who has signed in by hand."""
    if not shutil.which("aws"):
        raise _no_keys(
            f"the AWS profile {profile.name!r} signs in with SSO or MFA, which needs version 2 of "
            "the `aws` command on the PATH. Install it, or give keys in the environment"
        )
    return _from_program(f"aws configure export-credentials --profile {shlex.quote(profile.name)}")


def _from_program(command: str) -> Credentials:
    program, *arguments = shlex.split(command)
    try:
        done = subprocess.run([program, *arguments], capture_output=True, text=True)
    except OSError as error:
        raise _no_keys(f"{program} cannot be started for keys ({error.strerror})") from None
    if done.returncode:
        raise _no_keys(f"{program} gave no keys: {done.stderr.strip()[-500:] or 'it failed'}")
    try:
        fields = dict(json.loads(done.stdout))
    except (ValueError, TypeError):
        fields = {}
    return _credentials(fields, program)


def _credentials(fields: dict[str, str], origin: str) -> Credentials:
    key, secret, token, end = map(fields.get, _FIELDS)
    if not (key and secret):
        raise _no_keys(f"the answer of {origin} lacks AccessKeyId or SecretAccessKey")
    return Credentials(key, secret, token or None, datetime.fromisoformat(end) if end else None)


def _no_keys(reason: str) -> RequestError:
    return RequestError(Fault(reason))
