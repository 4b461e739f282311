"""A spec that holds a secret is refused. All secrets here are made up."""

import json
from pathlib import Path

import pytest

import stepwell
from stepwell.spec import Spec, load_spec, parse_overrides
from stepwell.spec.secret_checks import exposed_secrets, without_secrets
from support import command_spec, last_run, run_command

WORD, RANDOM = "tr0ub4dor", "q7Zx0Lm3Vb9Kd2Wn8Rt5Yc1H"


def mistakes(key, value, only=None):
    keys = {"train": {"command": "true"}}
    for override in parse_overrides({key: value}):
        override.apply(keys)
    return list(map(str, exposed_secrets(Spec.model_validate(keys), only)))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            (f"train.env.{name}", WORD)
            for name in (
                *("PGPASSWORD", "MYSQL_PWD", "db_pass", "HF_TOKEN_2", "NEPTUNE_API_TOKEN"),
                *("AWS_SECRET_ACCESS_KEY", "OPENAI_APIKEY", "CLIENT_SECRET", "SLACK_TOKEN"),
            )
        ),
        *((f"train.params.{name}", WORD) for name in ("hf_token", "apiKey", "wandb.api-key")),
        ("train.env.MY_KEY", RANDOM),
        ("train.env.HF_TOKEN_OF_LAB", RANDOM),
        ("train.env.DATABASE_URL", f"postgres://bob:{WORD}@host/db"),
        ("train.env.DATABASE_URL", "postgres://bob:pw@host"),
        ("train.env.DATABASE_URL", f"postgres://bob:a/{WORD}+@host/db"),
        ("train.env.NEO4J_PASS", f"{WORD}!"),
        ("train.env.API_KEYS", f"{RANDOM},{RANDOM}"),
        ("train.env.SLACK_WEBHOOK_URL", f"https://host/services/{RANDOM}"),
        ("train.env.CACHE", f"redis://:{WORD}@host"),
        ("train.env.CONNECTION", f"Server=x;Password={WORD};"),
        ("train.params.password", 12345678),
        ("train.params.db", {"login": {"password": WORD}}),
        ("train.params.anything", f"hf_{RANDOM}{RANDOM}"),
        ("train.params.flags", ["--api-key", WORD]),
        ("train.params.data", f"https://host/file?a=1&token={WORD}"),
        ("tune.space.auth_token", [WORD, f"{WORD}2"]),
        ("train.command", f"HF_TOKEN={WORD} python train.py"),
        ("train.command", f"python train.py --api-key {WORD} --lr 1"),
        ("train.command", f"python train.py --hub_token \\\n  '{WORD}'"),
        ("train.command", f"python train.py +wandb.api_key={WORD}"),
        ("train.command", f"""python train.py --config '{{"apiKey": "{WORD}"}}'"""),
        ("train.setup", f'export PGPASSWORD="{WORD} horse"'),
        ("train.setup", f": ${{PGPASSWORD:-{WORD}}}"),
        ("train.setup", f"wandb login --relogin {RANDOM}"),
        ("train.setup", f"curl -H 'Authorization: Bearer {WORD}' host"),
        ("train.setup", f"curl -s -u bob:{WORD} host"),
        ("train.setup", f"git clone https://{RANDOM}@host/repo"),
        ("evaluate.command", f"python test.py --password={WORD}"),
        ("slurm.directives", [f"--export=ALL,HF_TOKEN={WORD}"]),
    ],
)
def test_a_secret_is_refused_and_not_repeated(key, value):
    [message] = set(mistakes(key, value))
    assert message.startswith(key)
    assert "kubeflow.env_secrets" in message
    assert not any(secret in message for secret in (WORD, RANDOM, "1234", ":pw"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("train.env", {"TOKENIZERS_PARALLELISM": "false", "PAD_TOKEN": "<|endoftext|>"}),
        ("train.env", {"HF_TOKEN": "$HF_TOKEN", "PGPASSWORD": "${PW}", "WANDB_API_KEY": ""}),
        ("train.env", {"HF_TOKEN_PATH": f"/run/{RANDOM}", "PRIVATE_KEY": "~/.ssh/id_ed25519"}),
        ("train.env", {"GOOGLE_APPLICATION_CREDENTIALS": "keys/lab2.json", "SECRET_NAME": WORD}),
        ("train.env", {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "PWD": "/x", "API_KEY": "./key"}),
        ("train.env", {"URL": "postgres://bob@host:5432/db", "DB": "mysql://bob:$PW@host"}),
        ("train.env", {"URL": "https://host:8080/models/net@v2", "WEBHOOK": "http://host/done"}),
        ("train.params", {"pad_token": "endoftext50256", "max_tokens": 4096, "token": "[CLS]"}),
        ("train.params", {"use_auth_token": True, "hf_token": None, "eosToken": "end_of_turn_1"}),
        ("train.params", {"tokenizer": "bert-base-uncased", "token_pattern": r"(?u)\b\w\w+\b"}),
        ("train.params", {"sort_key": "val_loss", "cache_key": RANDOM, "commit": "a1" * 20}),
        ("train.params", {"second_pass": "beam_search_5", "key": "input_ids", "token": 50256}),
        ("train.params", {"api_key_env": "OPENAI_API_KEY", "api_key": "OPENAI_API_KEY"}),
        ("tune.space", {"pool_token": ["cls", "mean"], "mask_token": ["learnable_v2_0"]}),
        ("train.command", 'HF_TOKEN=$HF_TOKEN python t.py --api-key "$KEY" --token ${T:?unset}'),
        ("train.command", "python t.py --token {token} --max-tokens 4096 --password-file pw"),
        ("train.command", "python t.py --use-auth-token data2024 --hf-token --lr 1 --secret 1"),
        ("train.command", "python t.py key=${oc.env:KEY} --private-key keys/lab.pem"),
        ("train.command", """python -c 'login(token=os.environ["T"], api_key=args.api_key)'"""),
        ("train.setup", "export HF_TOKEN=$(cat ~/.token) PGPASSWORD=`pass show db`"),
        ("train.setup", 'wandb login "$KEY"; curl -u "bob:$PW" -H "Authorization: Bearer $T" x'),
        ("train.setup", "pip install git+ssh://git@host/repo.git@v1 sk-learn"),
        ("train.image", f"docker://ubuntu:22.04@sha256:{'a1' * 32}"),
        ("kubeflow", {"secret": "store-keys-2", "env_secrets": ["hf-token"]}),
    ],
)
def test_what_only_resembles_a_secret_is_accepted(key, value):
    assert mistakes(key, value) == []


def test_a_secret_that_the_shell_has_expanded_is_refused_under_any_name(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", RANDOM)
    [message] = mistakes("train.command", f"python train.py -k {RANDOM}")
    assert 'Write "$WANDB_API_KEY" in place of the value' in message


def test_of_a_stored_spec_only_the_changes_are_refused():
    key, value = "evaluate.command", f"test --api-key {WORD}"
    assert mistakes(key, value, parse_overrides({"tune.trials": 5})) == []
    assert len(mistakes(key, value, parse_overrides({"evaluate": {"command": value}}))) == 1


def test_a_message_that_quotes_the_spec_loses_its_secrets():
    assert without_secrets(f"not ['HF_TOKEN={WORD}'].") == "not ['HF_TOKEN=<masked>']."


def test_a_mistake_does_not_repeat_a_secret_that_the_shell_has_expanded(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", RANDOM)
    with pytest.raises(stepwell.InputError, match="not '<masked>'"):
        load_spec(command_spec("true", {"train.epochs": RANDOM}))


@pytest.mark.parametrize("variables", [{"PGPASSWORD": WORD}, [f"PGPASSWORD={WORD}"]])
def test_loading_refuses_it_without_repeating_it(variables):
    with pytest.raises(stepwell.InputError, match=r"train\.env") as raised:
        load_spec(command_spec("true", {"train.env": variables}))
    assert WORD not in str(raised.value)


def test_the_advice_works(monkeypatch):
    command = "length() { echo loss=${#2}; }; length --api-key "
    with pytest.raises(stepwell.InputError, match=r'Write "\$API_KEY" .* export API_KEY '):
        run_command(command + WORD)
    monkeypatch.setenv("API_KEY", WORD)
    assert run_command(command + '"$API_KEY"')["baseline"]["value"] == len(WORD)


def test_a_run_that_has_stored_a_secret_can_be_resumed():
    stepwell.run(command_spec("echo loss=1 $PGPASSWORD"), until="preprocess", quiet=True)
    record = Path(last_run().uri, "run.json")
    fields = json.loads(record.read_text())
    fields["spec"]["train"]["env"] = {"PGPASSWORD": WORD}
    record.write_text(json.dumps(fields))
    assert stepwell.resume(quiet=True, ignore="no-model")["status"] == "succeeded"
    assert "loss=1 <masked>" in stepwell.logs(trial="baseline")
