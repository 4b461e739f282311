"""What Stepwell says about registered models, followed."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
import requests
from registry.versions_support import submit

import stepwell
from rig.model_registry import model_registry
from rig.servers import serving
from stepwell.registry.versions import Versions
from stepwell.storage import open_store
from support import TINY, as_flags, command_spec, houses, save
from support.advice import command_in, finding, found, private_authority, refusal, typed

TRAIN = "echo 1 > $RESULT_DIR/model/m; echo loss=1"
NAMED = r"(?:Did you mean|Choose from) '(.*?)'"


def train(settings=(), store="store"):
    return stepwell.run(command_spec(TRAIN, settings), store=store, quiet=True)


@pytest.mark.parametrize(
    ("champions", "wrong", "advice", "mended", "champion"),
    [
        (0, "m --pin", r"Name a version: (\S+)", r"\1 --pin", 1),
        (1, "m", r"such as (\S+)\.", r"\1", 2),
        (1, "M@2", NAMED, r"\1@2", 2),
        (1, "m@7", NAMED, r"\1", 2),
        (2, "m@1 --rollback", r"only the model: (\S+)", r"\1 --rollback", 1),
        (1, "m@2 --history --pin", "Leave it out", "m@2 --pin", 2),
    ],
)
def test_a_promotion_is_typed_again_as_advised(champions, wrong, advice, mended, champion):
    versions = Versions(open_store(".stepwell"), "m")
    for r2 in (1, 2):
        submit(versions, f"run{r2}", r2, require={"r2": f"<= {champions}"})
    message = typed("promote", *wrong.split(), status=2)
    typed("promote", *found(advice, message).expand(mended).split())
    assert versions.champion() == champion


def test_a_version_that_cannot_be_compared_is_promoted_by_hand():
    versions = Versions(open_store(".stepwell"), "m")
    submit(versions, "a", 0.1)
    number, _, reason = submit(versions, "b", 0.9, dataset="other")
    assert "promote it by hand" in reason
    assert typed("promote", f"m@{number}") == "m@2 is the champion.\n"


def test_a_rollback_that_loses_a_race_points_to_the_history(monkeypatch):
    versions = Versions(open_store("store"), "m")
    for r2 in (1, 2):
        submit(versions, f"run{r2}", r2)
    monkeypatch.setattr(Versions, "promote", lambda *_, **__: False)
    message = refusal(stepwell.promote, "m", rollback=True, store="store")
    assert "m@1" in typed(*command_in(message))


def test_a_model_without_a_champion_is_found_by_its_number_and_its_files_by_their_place():
    train({"register.promote": "never"})
    model = found(NAMED, refusal(stepwell.load, "own", store="store"))[1]
    folder = found(r"Its files are in (.*)", refusal(stepwell.load, model, store="store"))[1]
    assert Path(folder, "m").read_text() == "1\n"
    assert "or an empty folder" in refusal(stepwell.export, model, "project", store="store")
    Path("empty").mkdir()
    assert (stepwell.export(model, "empty", store="store") / "model/m").exists()


def test_a_network_predicts_with_the_line_that_its_run_ends_with():
    table = save(houses(80), "my houses.csv")
    options = ["--target=price", "--trials=0", "--store=store", *as_flags(TINY)]
    _, *line = shlex.split(typed("run", table, *options).splitlines()[-1])
    assert "Name another file" in typed(*line, "-o", table, status=2)
    assert "written as CSV" in typed(*line, "-o", "predictions.xlsx", status=2)
    typed(*line)
    assert len(pd.read_csv("predictions.csv")) == 80
    model = stepwell.load("my-houses", store="store")
    method = found(r"Use (\w+)", refusal(model.predict_proba, table))[1]
    assert len(getattr(model, method)(table)) == 80


def test_models_are_compared_row_by_row_once_the_script_writes_what_is_asked_for():
    def compared(script):
        return train({"evaluate.command": f"echo loss=1; {script}"})

    compared("true")
    file = found(r"write (\S+csv)", finding(compared("true"), "compared-by-value"))[1]
    message = finding(compared(f"printf 'x\\n1\\n1\\n' > {file}"), "predictions-unusable")
    column = found(r"needs a column '(\w+)'", message)[1]
    assert compared(f"printf '{column}\\n1\\n1\\n' > {file}")["comparison"]["by_row"]["rows"] == 2


def test_a_registry_that_refused_is_tried_again_with_a_token(monkeypatch):
    with model_registry() as registry:
        registry.fails = lambda *_: None if "Bearer secret" in registry.tokens else 401
        message = finding(train({"register.publish.kubeflow": registry.url}), "not-published")
        monkeypatch.setenv(found(r"Set (\w+)", message)[1], "secret")
        assert "own@1 is listed" in typed(*command_in(message))


def test_a_registry_is_named_by_its_host_and_a_namesake_gets_another_name():
    train(), train(store="other")
    with model_registry() as registry:
        flag = found(r"address, with (--\w+)", refusal(stepwell.publish, "own", store="store"))[1]
        message = typed("publish", "own", "--store=store", flag, f"{registry.url}/ui", status=1)
        flag = found(r"only its host, with (--\w+)", message)[1]
        assert "own@1 is listed" in typed(*command_in(message), flag, registry.url)

        message = refusal(stepwell.publish, "own", kubeflow=registry.url, store="other")
        key = found(r"--set (\w+)=NAME", message)[1]
        renamed = train({key: "mine", "register.publish.kubeflow": registry.url}, "other")
        assert "mine@1 is listed" in finding(renamed, "published")


@pytest.mark.parametrize("way", [0, 1], ids=["token", "password"])
def test_mlflow_is_sent_the_sign_in_that_the_message_asks_for(monkeypatch, way):
    signed = []

    def respond(request, _):
        signed.append(request.headers["Authorization"])
        return 401, {}, b'{"error_code": "UNAUTHENTICATED"}'

    train()
    with serving(respond) as url:
        message = refusal(stepwell.publish, "own", mlflow=url, store="store")
        variables = found(r"Set (\w+), or (\w+ and \w+)", message).groups()[way]
        for variable in variables.split(" and "):
            monkeypatch.setenv(variable, "a")
        typed(*command_in(message), status=1)
    assert signed == [None, ("Bearer a", "Basic YTph")[way]]


@pytest.mark.servers
def test_a_registry_with_a_private_authority_is_trusted_once_that_is_named(monkeypatch):
    def behind_tls(request, body):
        answer = requests.request(request.command, registry.url + request.path, data=body)
        return answer.status_code, {}, answer.content

    with model_registry() as registry, serving(behind_tls, private_authority()) as url:
        settings = {"register": {"publish": {"kubeflow": url}, "promote": "never"}}
        message = finding(train(settings), "not-published")
        monkeypatch.setenv(found(r"not trusted: see (\w+)", message)[1], "ca.pem")
        assert "own@1 is listed" in typed(*command_in(message))


def test_a_model_that_cannot_meet_the_champion_is_promoted_by_hand():
    def trained(table):
        return stepwell.run(save(table), target="price", trials=0, set=TINY, quiet=True)

    trained(houses(80))
    message = finding(trained(houses(80, seed=1).drop(columns="age")), "incomparable")
    verb = found(r"move it with stepwell (\w+)", message)[1]
    assert typed(verb, "table@2") == "table@2 is the champion.\n"
