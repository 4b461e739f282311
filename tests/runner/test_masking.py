"""No value of a secret variable is stored or shown. All secrets here are made up."""

import base64
import pickle
import sqlite3
import struct
import subprocess
import zipfile
import zlib
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwell
from rig.programs import python_with_libraries
from stepwell.errors import SecretSavedError
from stepwell.runner.masked_files import MaskedFiles
from stepwell.runner.masked_output import may_set_variables
from stepwell.runner.masking import MaskedStream, Masker
from stepwell.runner.own_output import masking_own_output
from stepwell.spec import Spec
from support import TINY, cli, command_spec, houses, last_run, run_command, save, write

KEY, OTHER = "q7Zx0Lm3Vb9Kd2Wn8Rt5Yc1H", "made-up-5Hq2-from-a-vault"
TOKEN = "hf_" + "MadeUp" * 6


def masker_of(**variables):
    masker = Masker("val_loss")
    masker.learn(variables)
    return masker


def leaks(*secrets):
    """The store's files that hold one."""
    files = {p: p.read_bytes() for p in Path(".stepwell").rglob("*") if p.is_file()}
    for path in list(filter(zipfile.is_zipfile, files)):
        with zipfile.ZipFile(path) as archive:
            files[path] = b"".join(map(archive.read, archive.namelist()))
    return [p.name for p, data in files.items() if any(s.encode() in data for s in secrets)]


@pytest.mark.parametrize(
    ("variables", "text", "masked"),
    [
        ({"HF_TOKEN": KEY}, f"a{KEY}b", "a#b"),
        ({"A_TOKEN": KEY, "B_TOKEN": f"{KEY}-more"}, f"{KEY}-more {KEY}", "# #"),
        ({"PGPASSWORD": "hunter2"}, "hunter2, \x1b[1mhunter2 hunter22", "#, \x1b[1m# hunter22"),
        ({"DB": "postgres://bob:pw@host"}, "bob:pw@host pw=1", "bob:#@host pw=1"),
        ({"DB": "postgres://bob:p%40ss-word@host"}, "p@ss-word p%40ss-word", "# #"),
        ({"PASSWORD": 'it\'s "é"'}, r"""'it'\''s "é"' it's \"\u00e9\" it\'s "é" """, "'#' # # "),
        ({"PASSWORD": 'a&"b"é1'}, r'a&amp;&quot;b&quot;é1 a&""b""é1 a&"b"\xc3\xa91', "# # #"),
        ({"DB": "postgres://bob:x9/Qa+1@host/db"}, "bob:x9/Qa+1@host", "bob:#@host"),
        ({"PRIVATE_KEY": f"{KEY}\n{OTHER}\n"}, f"{OTHER}\r\n{KEY}\\n{OTHER}", "#\r\n#"),
        ({"API_KEY": "25"}, "API_KEY=25 val_loss=25 0.25", "API_KEY=# val_loss=25 0.25"),
        ({"API_KEY": "12345678"}, "12345678 0.12345678 12345678.5", "# 0.12345678 12345678.5"),
        ({"SECRET": "0.123456789012", "PASSWORD": "val_loss"}, "val_loss=0.123456789012", None),
        (
            {"SSH_AUTH_SOCK": "/run/agent.1", "PAD_TOKEN": "endoftext"},
            "/run/agent.1 endoftext",
            None,
        ),
    ],
)
def test_what_is_masked(variables, text, masked):
    assert masker_of(**variables).mask_text(text) == (masked or text).replace("#", "<masked>")


@given(
    st.lists(
        st.sampled_from(
            [KEY, KEY[:9], f" {TOKEN} ", "12345678", "a b c d", "0.", " ", "\n", "x" * 5000]
        )
    ),
    st.lists(st.floats(0, 1)),
)
def test_a_stream_is_masked_alike_wherever_it_is_cut(words, cuts):
    masker = masker_of(HF_TOKEN=KEY, API_KEY="12345678", PASSWORD="a b c d")
    text, stream = "".join(words).encode(), MaskedStream(masker)
    places = sorted(int(cut * len(text)) for cut in (0, *cuts, 1))
    parts = [stream.feed(text[start:end]) for start, end in pairwise(places)]
    assert b"".join(parts) + stream.flush() == masker.mask(text)


def test_a_pods_secrets_are_masked_whatever_their_names(monkeypatch):
    write({"pod/env-1/LOGIN": f"{KEY}\n", "pod/env-1/BASE": "bert-base-uncased"})
    write({"pod/store/secretkey": OTHER})
    monkeypatch.setenv("STEPWELL_SECRETS", "pod")
    masker = Masker.of(Spec.model_validate({"kubeflow": {"env_secrets": ["empty", "mine"]}}))
    text = f"{KEY} {OTHER} bert-base-uncased"
    assert masker.mask_text(text) == "<masked> <masked> <masked>"
    assert masker.certain().mask_text(text) == "<masked> <masked> bert-base-uncased"


def test_no_secret_of_the_shell_or_of_setup_is_stored_or_shown(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("DATABASE_URL", "postgres://bob:hunter2@host/db")
    write({"vault": OTHER, "project/notes.txt": KEY, "project/a.sh": f"export HF_TOKEN={OTHER}"})
    command = """
        printf %s ${WANDB_API_KEY:0:9}; sleep 0.1; echo ${WANDB_API_KEY:9}
        env | tee $LOG_DIR/$HF_TOKEN $RESULT_DIR/env.yaml >settings.txt
        echo hunter$((2)) | tee $CHECKPOINT_DIR/state >vocabulary.txt; sleep 0.2
        echo "loss={x} with $HF_TOKEN"; [ {x} = 1 ] || { echo "Error: $DATABASE_URL"; exit 1; } 2>&-
    """
    settings = {
        "train.setup": f"set -x; export HF_TOKEN=$(cat {Path('vault').resolve()}); sleep 0.1",
        "train.outputs": ["*.txt"],
        "train.params": {"x": 1},
        "tune": {"metric": "loss", "space": {"x": [2]}, "algorithm": "grid"},
    }
    result = cli("run", command_spec(command, settings))
    shown = result.stdout + result.stderr + stepwell.logs(trial="baseline")
    assert last_run().trials.baseline().value == 1
    assert "bob:<masked>@host" in result.stdout + result.stderr
    assert "+ export HF_TOKEN=<masked>\n" in shown
    assert "notes.txt seems to hold a secret" in shown
    assert not any(secret in shown for secret in (KEY, OTHER, ":hunter2"))
    assert leaks(KEY, OTHER, ":hunter2") == []
    assert {path.read_text() for path in Path(".stepwell").rglob("vocabulary.txt")} == {"hunter2\n"}


@pytest.mark.parametrize("ending", ["false", "exit 3", "set -x; X_TOKEN=$X_TOKEN; kill -9 $$"])
def test_a_setup_that_fails_shows_no_secret_either(ending):
    write({"vault": OTHER})
    setup = f"X_TOKEN=$(cat {Path('vault').resolve()}); echo refused $X_TOKEN; {ending}"
    run_command("echo loss=1", {"train.setup": setup, "train.restarts": 0})
    assert ("refused <masked>" in stepwell.logs(), leaks(OTHER)) == (True, [])


@pytest.mark.parametrize(
    ("setup", "waits"),
    [
        ("cd fit && pip install -e . 'numpy==2' 2>&1", False),
        ("# first\n./fetch.sh \\\n  --to=data\npython3.11 prepare.py\n", False),
        ("pip install x; . ./keys", True),
        ("echo a & A_TOKEN=/x/y", True),
        ("python a.py && export A_TOKEN=$(cat a)", True),
        ("echo ${A_TOKEN:=$(cat a)}", True),
        ("module load keys", True),
    ],
)
def test_only_a_setup_that_may_set_a_secret_has_its_output_held(setup, waits):
    assert may_set_variables(setup) == waits


def test_any_other_setup_is_seen_while_it_runs(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    log = f"{Path('.stepwell').resolve()}/runs/*/trials/baseline/attempts/1/log.txt"
    write({"project/wait.sh": f"until grep -qs 'with <masked>' {log}; do sleep 0.1; done"})
    settings = {"train.setup": "echo with $HF_TOKEN; bash wait.sh", "train.timeout": "30s"}
    assert run_command("echo loss=1", settings)["baseline"]["value"] == 1


def test_a_reference_to_a_secret_in_train_env_is_filled_in_and_masked(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    monkeypatch.setenv("PW", OTHER)
    variables = {"HF_TOKEN": "$HF_TOKEN", "DB": "mysql://bob:${PW}@host", "PROMPT": "$HOME"}
    command = "echo $HF_TOKEN $DB $PROMPT; echo loss=${#HF_TOKEN}.${#DB}"
    value = run_command(command, {"train.env": variables})["baseline"]["value"]
    assert value == float(f"{len(KEY)}.{len(f'mysql://bob:{OTHER}@host')}")
    assert "<masked> mysql://bob:<masked>@host $HOME" in stepwell.logs(trial="baseline")
    assert leaks(KEY, OTHER) == []


def test_a_metrics_name_and_a_model_in_json_are_masked(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    train = """
        import os, stepwell
        stepwell.log(1, loss=2, **{os.environ["HF_TOKEN"]: 3})
    """
    command = "python train.py; cd $RESULT_DIR; echo $HF_TOKEN | tee model/model.json >weights.json"
    run_command(command, train=train)
    assert last_run().trials.baseline().attempt.metrics == {"loss": 2, "<masked>": 3}
    assert leaks(KEY) == []


def test_the_line_of_a_metrics_file_is_masked(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    summary = run_command('echo "loss=2 $HF_TOKEN" >m.log', {"tune.metrics_file": "m.log"})
    assert (summary["baseline"]["value"], leaks(KEY)) == (2, [])


def test_the_built_in_loops_error_is_masked(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    write({"model.py": "import os\ndef build(*_): raise KeyError(os.environ['HF_TOKEN'])"})
    settings = TINY | {"train.model": "model.py:build"}
    stepwell.run(save(houses(60)), target="price", set=settings, quiet=True)
    assert ("<masked>" in last_run().trials.baseline().attempt.error, leaks(KEY)) == (True, [])


def test_a_models_settings_lose_a_secret_but_no_plain_word():
    write({"hparams.yaml": f"{KEY} hunter2 postgres"})
    masked = MaskedFiles(masker_of(HF_TOKEN=KEY, DB_PASS="hunter2", PGPASSWORD="postgres"))
    [copy] = masked.of_model({"hparams.yaml": Path("hparams.yaml")}, Path()).values()
    assert copy.read_text() == "<masked> <masked> postgres"


def test_what_a_users_network_says_outside_a_trial_is_masked(monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", KEY)

    def build():
        print(KEY, flush=True)
        raise ValueError(f"refused {KEY}") from KeyError(KEY)

    with pytest.raises(ValueError, match="refused <masked>") as raised, masking_own_output(Spec()):
        build()
    assert (capsys.readouterr().out, raised.value.__cause__.args) == ("<masked>\n", ("<masked>",))


def test_a_token_that_the_script_fetches_by_itself_is_neither_stored_nor_shown():
    write({"vault": TOKEN})
    command = f"""
        cat {Path("vault").resolve()} | tee $LOG_DIR/a $RESULT_DIR/model/hparams.yaml
        echo; echo loss=1
    """
    assert run_command(command)["baseline"]["value"] == 1
    assert ("<masked>" in stepwell.logs(trial="baseline"), leaks(TOKEN)) == (True, [])


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_password_is_masked_in_a_basic_header(user):
    header = base64.b64encode(f"{user}:{KEY}".encode())
    before, mask, after = masker_of(PASSWORD=KEY).mask(header).partition(b"<masked>")
    assert (mask, len(before + after) <= 12) == (b"<masked>", True)


@pytest.mark.parametrize("file", ["$RESULT_DIR/model/m.pt", "$CHECKPOINT_DIR/state"])
def test_weights_with_a_secret_are_not_stored(file, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    summary = run_command(f"echo $HF_TOKEN > {file}; echo loss=1")
    assert (summary["baseline"]["cause"], summary["status"]) == ("secret-saved", "stopped")
    assert leaks(KEY) == []


def test_allowed_weights_stay_as_they_are_and_no_other_binary_file_keeps_a_secret():
    files = {name: Path(name) for name in ("last.ckpt", "dump.gz", "picture.png")}
    for name, path in files.items():
        path.write_bytes(b"\0" + (b"postgres" if "png" in name else KEY.encode()))
    masked = MaskedFiles(masker_of(HF_TOKEN=KEY, PGPASSWORD="postgres"), allows_secrets=True)
    assert masked.of_model(files, Path()) == files
    assert masked.of_others(files, Path()) == {n: files[n] for n in ("last.ckpt", "picture.png")}
    assert "dump.gz holds a secret that cannot be masked, so it is not stored." in masked.notes


def test_tensorboard_reads_masked_events():
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event, LogMessage
    from tensorboard.summary.writer.record_writer import RecordWriter

    path = Path("events.out.tfevents.1")
    with closing(RecordWriter(path.open("wb"))) as writer:
        for text in (KEY, "after"):
            writer.write(Event(log_message=LogMessage(message=text)).SerializeToString())
    [copy] = MaskedFiles(masker_of(HF_TOKEN=KEY)).of_others({"e": path}, Path()).values()
    events = map(Event.FromString, RawEventFileLoader(str(copy)).Load())
    assert [event.log_message.message for event in events] == ["x" * len(KEY), "after"]


def test_a_database_is_masked_with_its_journal_and_stays_sound():
    with closing(sqlite3.connect("mlflow.db", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute('CREATE TABLE "a b" (value PRIMARY KEY)')
        database.executemany('INSERT INTO "a b" VALUES (?)', [(KEY,), ("a",), (0.5,), (b"\0",)])
        files = {path.name: path for path in Path().glob("mlflow.db*")}
        [copy] = MaskedFiles(masker_of(HF_TOKEN=KEY)).of_others(files, Path()).values()
    with closing(sqlite3.connect(copy)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert {v for (v,) in database.execute('SELECT * FROM "a b"')} == {
            "<masked>",
            "a",
            0.5,
            b"\0",
        }
    assert KEY.encode() not in copy.read_bytes()


@pytest.mark.servers
def test_a_wandb_log_is_masked_across_its_blocks_and_keeps_valid_checksums(monkeypatch):
    def payload(path):
        data, parts = path.read_bytes(), []
        for start in range(0, len(data), 1 << 15):
            block = data[start or 7 : start + (1 << 15)]
            while len(block) >= 7:
                checksum, length = struct.unpack_from("<IH", block)
                assert checksum == zlib.crc32(block[6 : 7 + length])
                parts.append(block[7 : 7 + length])
                block = block[7 + length :]
        return b"".join(parts)

    offline = {"MODE": "offline", "ERROR_REPORTING": "false", "BASE_URL": "http://127.0.0.1:1"}
    for name, value in (offline | {"CACHE_DIR": "cache", "CONFIG_DIR": "config"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    script = f"import wandb; wandb.init(config={{'key': '{KEY}' * 5000}}).finish()"
    subprocess.run([python_with_libraries(), "-c", script], check=True)
    [path] = Path("wandb").glob("offline-*/*.wandb")
    [copy] = MaskedFiles(masker_of(HF_TOKEN=KEY)).of_others({"w": path}, Path()).values()
    assert payload(copy) == payload(path).replace(KEY.encode(), b"x" * len(KEY)) != payload(path)


@pytest.mark.parametrize(
    "data",
    [
        b'"hf_RobertaForSequenceClassification.weight"',
        b"/runs/sk-" + b"a1" * 16,
        b"\0ghp_" + b"ijkl" * 20,  # grey pixels
        b"Zhf_" + b"XaYb" * 20,
    ],
)
def test_a_model_is_kept_whole_if_its_bytes_only_begin_like_a_token(data):
    files = {name: Path(name) for name in ("model.pt", "hparams.yaml")}
    for path in files.values():
        path.write_bytes(data)
    assert MaskedFiles(Masker()).of_model(files, Path()) == files


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickled_token_is_found_by_its_shape(protocol):
    Path("model.pkl").write_bytes(pickle.dumps({"token": TOKEN}, protocol))
    with pytest.raises(SecretSavedError):
        MaskedFiles(Masker()).inspect({"model.pkl": Path("model.pkl")})
