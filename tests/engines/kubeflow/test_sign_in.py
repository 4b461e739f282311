"""Getting past a stock Kubeflow's gateway, from outside the cluster."""

import pytest

import stepwell
from rig.gateway import COOKIE, PASSWORD, SERVICE_ACCOUNT_TOKEN, USERNAME
from rig.servers import serving
from stepwell import InputError, StepwellError
from stepwell.engines.kubeflow.server import Server
from stepwell.spec import Kubeflow
from support.advice import found, private_authority, refusal

SPEC = {
    "store": "s3://lab/store",
    "data": {"source": "s3://lab/houses.csv", "target": "price"},
    "kubeflow": {"image": "app:1"},
}


@pytest.fixture
def gateway(kfp_server, monkeypatch):
    kfp_server.gateway.knows_api_routes = True
    monkeypatch.delenv("KUBEFLOW_TOKEN")
    monkeypatch.setenv("KUBEFLOW_USERNAME", USERNAME)
    monkeypatch.setenv("KUBEFLOW_PASSWORD", PASSWORD)
    return kfp_server.gateway


def test_a_password_uploads_and_schedules_and_is_sent_once(gateway, monkeypatch):
    monkeypatch.setenv("KUBEFLOW_TOKEN", SERVICE_ACCOUNT_TOKEN)  # left over, and not sent
    assert stepwell.schedule(SPEC, cron="@daily")["enabled"]
    assert gateway.passwords_seen == [PASSWORD]


@pytest.mark.parametrize("cure", [("KUBEFLOW_PASSWORD", PASSWORD), ("KUBEFLOW_COOKIE", COOKIE)])
def test_a_service_accounts_token_is_refused_and_the_advice_works(gateway, monkeypatch, cure):
    monkeypatch.delenv("KUBEFLOW_PASSWORD")
    monkeypatch.setenv("KUBEFLOW_TOKEN", SERVICE_ACCOUNT_TOKEN)
    with pytest.raises(InputError, match=rf"answered 401.*{cure[0]}.*Unset KUBEFLOW_TOKEN"):
        stepwell.schedules()
    monkeypatch.setenv(*cure)
    monkeypatch.delenv("KUBEFLOW_TOKEN")
    assert stepwell.schedules() == []


def test_a_token_works_where_it_is_allowed(gateway, monkeypatch):
    gateway.tokens.add(SERVICE_ACCOUNT_TOKEN)
    monkeypatch.delenv("KUBEFLOW_PASSWORD")
    monkeypatch.setenv("KUBEFLOW_TOKEN", SERVICE_ACCOUNT_TOKEN)
    assert stepwell.schedules() == []


def test_a_session_that_expires_while_a_run_is_followed_is_renewed(gateway):
    server = Server(Kubeflow())
    assert server.call("get_kfp_healthz").multi_user
    gateway.sessions.clear()
    assert server.call("create_experiment", "houses", namespace="lab").display_name == "houses"
    assert gateway.passwords_seen == [PASSWORD] * 2


def test_a_wrong_password_is_tried_once_and_not_quoted(gateway, monkeypatch):
    monkeypatch.setenv("KUBEFLOW_PASSWORD", "hunter2")
    with pytest.raises(InputError, match="does not accept this KUBEFLOW_USERNAME") as raised:
        stepwell.schedules()
    assert "hunter2" not in str(raised.value)
    assert gateway.passwords_seen == ["hunter2"]


def test_a_password_needs_its_user(gateway, monkeypatch):
    monkeypatch.delenv("KUBEFLOW_USERNAME")
    monkeypatch.setenv(found(r"set (\w+) too", refusal(stepwell.schedules))[1], USERNAME)
    assert stepwell.schedules() == []


def test_the_user_says_where_the_account_is_if_dex_knows_several_places(gateway, monkeypatch):
    gateway.connectors |= {"ldap": None}
    with pytest.raises(InputError, match=r"KUBEFLOW_CONNECTOR.*offers 'local', 'ldap'"):
        stepwell.schedules()
    assert gateway.passwords_seen == []
    monkeypatch.setenv("KUBEFLOW_CONNECTOR", "ldap")
    assert stepwell.schedules() == []


def test_single_sign_on_is_not_visited_and_a_cookie_gets_past_it(gateway, monkeypatch):
    monkeypatch.setenv("KUBEFLOW_TOKEN", SERVICE_ACCOUNT_TOKEN)  # left over
    visits = []
    with serving(lambda request, _: visits.append(request.path)) as elsewhere:
        gateway.connectors = {"campus": f"{elsewhere}/auth/campus/login"}
        advice = rf"leaves signing in to {elsewhere}.* Unset (.*), and set (\w+)"
        unset, variable = found(advice, refusal(stepwell.schedules)).groups()
    assert visits == []
    for name in unset.split(" and "):
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, COOKIE)
    assert stepwell.schedules() == []


@pytest.mark.servers
def test_a_private_authority_is_trusted_once_it_is_named(kfp_server, monkeypatch):
    with serving(kfp_server, private_authority()) as url:
        monkeypatch.setenv("KUBEFLOW_HOST", f"{url}/pipeline")
        variable = found(r"(\w+) names a private authority", refusal(stepwell.schedules))[1]
        monkeypatch.setenv(variable, "ca.pem")
        assert stepwell.schedules() == []


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((200, {}, b"<html>Pipelines</html>"), "no form of Dex's.*Unset KUBEFLOW_PASSWORD"),
        ((404, {}, b""), "no form of Dex's"),
        ((503, {}, b""), "answered 503"),
        (None, "does not answer"),
    ],
)
def test_a_host_without_a_working_dex_gets_no_password(gateway, monkeypatch, reply, reason):
    bodies = []
    monkeypatch.setenv("STEPWELL_TIMEOUT", "1")
    with serving(lambda _, body: bodies.append(body) or reply) as host:
        monkeypatch.setenv("KUBEFLOW_HOST", host)
        with pytest.raises(StepwellError, match=reason):
            stepwell.schedules()
    assert set(bodies) == {b""}
