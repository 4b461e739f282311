"""Every way of signing in to S3. MinIO checks each signature, and hands out the passing keys."""

import json
import shlex
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qsl

import boto3
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from rig import servers
from rig.servers import KEY, SECRET
from stepwell import InputError
from stepwell.errors import RefusedError
from stepwell.storage import open_store
from support.advice import found, private_authority, refusal

ROLE = "arn:aws:iam::123456789012:role/lab"
LASTING = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"


@pytest.fixture(autouse=True)
def no_keys(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", "config")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")


@pytest.fixture(scope="module")
def passing(minio):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    sts = boto3.client("sts", endpoint_url=minio, region_name="us-east-1", **keys)
    given = sts.assume_role(RoleArn=ROLE, RoleSessionName="tests")["Credentials"]
    return given | {"Expiration": f"{given['Expiration']:%Y-%m-%dT%H:%M:%SZ}"}


@pytest.fixture
def serve():
    with ExitStack() as running:
        yield lambda *given: running.enter_context(servers.serving(*given))


@pytest.fixture
def sts(serve, passing, monkeypatch):
    """The requests to a stand-in, for what MinIO's own STS does not offer."""
    asked = []

    def respond(request, body):
        asked.append((dict(parse_qsl(body.decode())), request.headers, body))
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in passing.items())
        return 200, {}, f"<Result><Credentials>{fields}</Credentials></Result>".encode()

    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", serve(respond))
    return asked


@pytest.fixture
def profile(monkeypatch):
    def write(settings, credentials=""):
        Path("config").write_text(f"[default]\nregion = nowhere\n[profile lab]\n{settings}")
        Path("credentials").write_text(credentials)
        monkeypatch.setenv("AWS_PROFILE", "lab")

    return write


def program(name, answer):
    """It notes its arguments in `calls`."""
    path = Path(name).absolute()
    path.write_text(f'#!/bin/sh\necho "$@" >> calls\necho {shlex.quote(json.dumps(answer))}\n')
    path.chmod(0o755)
    return shlex.quote(str(path))


def use(location):
    """With a signature in the URL, and with one in a header."""
    store = open_store(location)
    assert store.create("a", b"x")
    assert (store.read("a"), store.children("")) == (b"x", ["a"])


def test_keys_with_a_session_token(s3, passing, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", passing["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", passing["SecretAccessKey"])
    with pytest.raises(RefusedError):
        use(s3.bucket)
    monkeypatch.setenv("AWS_SESSION_TOKEN", passing["SessionToken"])
    use(s3.bucket)


@pytest.mark.parametrize(
    "names", [("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), ("accesskey", "secretkey")]
)
def test_a_mounted_secret(s3, names, monkeypatch):
    Path("store").mkdir()
    for name, value in zip(names, (KEY, SECRET), strict=True):
        Path("store", name).write_text(f"{value}\n")
    monkeypatch.setenv("STEPWELL_SECRETS", ".")
    use(s3.bucket)


def test_the_default_profile_as_an_editor_on_windows_saves_it(s3):
    Path("credentials").write_text(f"; mine\n[default]\n{LASTING}", "utf-8-sig", newline="\r\n")
    use(s3.bucket)


@pytest.mark.parametrize(
    "endpoint",
    ["endpoint_url = {}", "services = own\n[services own]\ns3 =\n  endpoint_url = {}"],
)
@pytest.mark.parametrize("keys_in", ["config", "credentials"])
def test_a_profile_gives_keys_region_and_endpoint(s3, profile, endpoint, keys_in, monkeypatch):
    settings = f"region = eu-west-2\n{endpoint.format(s3.url)}\n"
    profile(*([LASTING + settings] if keys_in == "config" else [settings, f"[lab]\n{LASTING}"]))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")  # should it ever turn to AWS
    use(s3.bucket)
    assert "%2Feu-west-2%2Fs3" in s3.seen[0][1]


def test_keys_in_the_environment_overrule_a_profile(s3, profile, monkeypatch):
    profile("credential_process = false")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    use(s3.bucket)


@pytest.mark.parametrize(("minutes", "is_renewed"), [(60, False), (0, True)])
def test_a_program_is_asked_again_when_its_keys_run_out(s3, profile, passing, minutes, is_renewed):
    end = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
    profile(f"credential_process = {program('my vault', passing | {'Expiration': end})} 100%")
    use(s3.bucket)
    calls = Path("calls").read_text().split()
    assert (calls[0], len(calls) > 1) == ("100%", is_renewed)


@pytest.mark.parametrize("source", ["base", "lab"])
def test_a_role_is_taken_with_the_keys_of_its_source(s3, profile, source):
    profile(f"role_arn = {ROLE}\nsource_profile = {source}", f"[{source}]\n{LASTING}")
    use(s3.bucket)
    assert [request for request in s3.seen if request[0] == "POST"] == [("POST", "/")]
    assert "X-Amz-Security-Token" in s3.seen[1][1]


def test_a_role_is_taken_with_passing_keys_too(s3, profile, sts):
    base = {"AccessKeyId": "base", "SecretAccessKey": "secret", "SessionToken": "token"}
    role = f"role_arn = {ROLE}\nsource_profile = base\nexternal_id = 7\nrole_session_name = ada"
    profile(f"{role}\n[profile base]\ncredential_process = {program('vault', base)}")
    use(s3.bucket)
    [(form, headers, body)] = sts
    assert [form[key] for key in ("RoleArn", "ExternalId", "RoleSessionName")] == [ROLE, "7", "ada"]
    signed = ("Content-Type", "Host", "X-Amz-Date", "X-Amz-Security-Token")
    request = AWSRequest(
        "POST", f"http://{headers['Host']}/", {n: headers[n] for n in signed}, body
    )
    request.context["timestamp"] = headers["X-Amz-Date"]
    aws = SigV4Auth(Credentials(*base.values()), "sts", "us-east-1")
    expected = aws.signature(aws.string_to_sign(request, aws.canonical_request(request)), request)
    assert headers["Authorization"].endswith(f"Signature={expected}")


@pytest.mark.parametrize("named_in", ["environment", "profile"])
def test_a_web_identity(s3, profile, sts, named_in, monkeypatch):
    Path("token").write_text("a.b.c\n")
    if named_in == "profile":
        profile(f"role_arn = {ROLE}\nweb_identity_token_file = token")
    else:
        monkeypatch.setenv("AWS_ROLE_ARN", ROLE)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token")
    use(s3.bucket)
    [(form, _, _)] = sts
    assert form["Action"] == "AssumeRoleWithWebIdentity"
    assert (form["RoleArn"], form["WebIdentityToken"]) == (ROLE, "a.b.c")


def test_sso_is_left_to_the_aws_command(s3, profile, passing, monkeypatch):
    profile("sso_session = work\nsso_account_id = 1\nsso_role_name = lab")
    monkeypatch.setenv("PATH", str(Path.cwd()))
    with pytest.raises(RefusedError, match="'lab' signs in with SSO or MFA, which needs"):
        use(s3.bucket)
    program("aws", passing)
    use(s3.bucket)
    assert Path("calls").read_text() == "configure export-credentials --profile lab\n"
    Path("aws").unlink()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    use(f"{s3.bucket}/with keys")


@pytest.fixture
def metadata(serve, passing):
    """A stand-in's URL, and the paths that it was asked for."""
    asked = []

    def respond(request, _):
        asked.append(request.path)
        keys = json.dumps(passing | {"Token": passing["SessionToken"]})
        return 200, {}, (keys if request.path.endswith("/lab") else "lab").encode()

    return serve(respond), asked


def test_the_metadata_of_ec2_is_asked_only_on_request(s3, metadata, monkeypatch):
    url, asked = metadata
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"{url}/")
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    with pytest.raises(RefusedError, match="AccessDenied"):
        use(s3.bucket)
    assert asked == []
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    use(s3.bucket)
    assert asked[-1] == "/latest/meta-data/iam/security-credentials/lab"


def test_a_containers_identity(s3, metadata, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{metadata[0]}/lab")
    use(s3.bucket)


def test_a_public_bucket_needs_no_keys(s3):
    name = s3.bucket.removeprefix("s3://")
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    s3.client.put_bucket_policy(Bucket=name, Policy=policy)
    use(s3.bucket)


def test_with_neither_keys_nor_an_endpoint_nothing_is_sent(s3, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    with pytest.raises(RefusedError, match="no keys were found"):
        use(s3.bucket)


@pytest.mark.parametrize("named_in", ["environment", "profile"])
def test_a_private_authority(s3, profile, serve, named_in, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(s3, private_authority()))
    profile(LASTING)
    with pytest.raises(RefusedError, match=r"is not trusted.*AWS_CA_BUNDLE"):
        use(s3.bucket)
    if named_in == "profile":
        profile(f"{LASTING}ca_bundle = {Path.cwd()}/ca.pem")
    else:
        monkeypatch.setenv("AWS_CA_BUNDLE", "missing.pem")
        with pytest.raises(RefusedError, match=r"missing\.pem cannot be read"):
            use(s3.bucket)
        monkeypatch.setenv("AWS_CA_BUNDLE", f"{Path.cwd()}/ca.pem")
    use(s3.bucket)


def test_a_proxy_is_used_unless_the_host_is_exempt(s3, profile, serve, monkeypatch):
    passed = []

    def proxy(request, body):
        passed.append(request.headers["Proxy-Authorization"])
        return s3.forward(request, body, path=request.path.removeprefix(s3.url))

    profile(LASTING)
    monkeypatch.setenv("http_proxy", serve(proxy).replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("no_proxy", "elsewhere.example")
    use(f"{s3.bucket}/through")
    assert (set(passed), s3.seen) == ({"Basic bWU6cEBzcw=="}, [])
    passed.clear()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    use(f"{s3.bucket}/past")
    assert passed == []


def test_a_bucket_in_another_region_is_followed_there(tmp_path, profile, monkeypatch):
    monkeypatch.setenv("MINIO_SITE_REGION", "eu-north-1")
    with servers.minio(tmp_path) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        location = f"s3://{servers.new_bucket(url)}"
        profile(LASTING)
        use(location)
        assert open_store(location).read("a") == b"x"
        assert open_store(location).size("a") == 1


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("aws_secret_access_key hunter2", "config cannot be read"),
        ("aws_access_key_id = hunter2", "lacks aws_secret_access_key"),
        (f"role_arn = {ROLE}", "no keys with which to take its role"),
        (f"role_arn = {ROLE}\nsource_profile = lab", "its own source_profile"),
        (f"role_arn = {ROLE}\nsource_profile = gone", "no AWS profile 'gone'"),
        (f"role_arn = {ROLE}\nweb_identity_token_file = gone", "token gone cannot be read"),
        ("credential_process = no-such-program", "no-such-program cannot be started"),
        ("credential_process = sh -c 'echo Sign in. >&2; exit 1'", "gave no keys: Sign in"),
        ("credential_process = echo hunter2", "lacks AccessKeyId"),
    ],
)
def test_a_faulty_profile_is_explained_and_shows_no_key(s3, profile, settings, reason):
    profile(settings)
    with pytest.raises((InputError, RefusedError), match=reason) as raised:
        use(s3.bucket)
    assert "hunter2" not in str(raised.value)


def test_the_store_needs_none_of_aws_own_libraries():
    script = "import sys, stepwell.storage.s3; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"boto3", "botocore", "requests", "numpy"}.isdisjoint(loaded)


def test_a_refusal_names_the_variables_that_get_past_it(s3, minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{minio}/lab")
    assert "belong in the s3:// URL" in refusal(use, s3.bucket)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
    names = found(r"endpoint \((\w+)\), the keys \((\w+) and (\w+)", refusal(use, s3.bucket))
    for name, value in zip(names.groups(), (minio, KEY, SECRET), strict=True):
        monkeypatch.setenv(name, value)
    use(s3.bucket)


def test_a_role_without_keys_gets_them_in_either_way(s3, profile, metadata, sts, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata[0])
    profile(role := f"role_arn = {ROLE}\n")
    advice = r"Give it a (\w+) .* on EC2, (\w+ = \w+) and set (\w+)=(\w+)"
    source, line, *variable = found(advice, refusal(use, s3.bucket)).groups()
    profile(f"{role}{source} = base", f"[base]\n{LASTING}")
    use(f"{s3.bucket}/a")
    profile(role + line)
    monkeypatch.setenv(*variable)
    use(f"{s3.bucket}/b")


def test_a_file_of_keys_is_written_as_the_message_shows(s3):
    Path("credentials").write_text(LASTING)
    heading = found(r"such as (\S+) and name = value", refusal(use, s3.bucket))[1]
    Path("credentials").write_text(f"{heading}\n{LASTING}")
    use(s3.bucket)
