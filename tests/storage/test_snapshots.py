"""Which of a project's files its snapshot holds."""

import io
import os
import zipfile
from pathlib import Path

import pytest

from stepwell import InputError
from stepwell.storage import snapshots
from support import write


def packed(*excluded):
    return zipfile.ZipFile(io.BytesIO(snapshots.pack(Path("project"), excluded))).namelist()


def test_a_snapshot_leaves_out_data_ignored_files_and_secrets():
    kept = [
        "config.yaml",
        "lookup.csv",
        "model.py",
        "pkg/secrets.py",
        "pkg/tokenizer.json",
        "sub/keep.tmp",
    ]
    left_out = [
        *("table.parquet", "PHOTO.JPG", "source/notes.txt", "store/runs/run.json", "weights.pt"),
        *(
            "a.tmp",
            "sub/b.tmp",
            "sub/local.txt",
            "build/out.py",
            "ignored-above.txt",
            ".git-credentials",
        ),
        *(".env", "prod.env", "tls.key", "id_rsa", "deploy/secret.yaml", "gcp-credentials.json"),
        *("venv/pyvenv.cfg", "venv/lib.py", "pkg/__pycache__/x.pyc"),
    ]
    write({f"project/{name}": "x" for name in kept + left_out})
    write(
        {
            ".git/HEAD": "",
            ".gitignore": "ignored-above.txt",
            "project/.gitignore": "*.tmp\r\nbuild/\r\n",
            "project/.stepwellignore": "!lookup.csv\n!.env\n!tls.key",
            "project/sub/.gitignore": "!keep.tmp\n/local.txt",
            "project/cluster.yaml": "apiVersion: v1\nkind: Secret\n",
            "project/account.json": '{"private_key": "-----BEGIN PRIVATE KEY-----"}',
            "project/setup.sh": "export AWS_SECRET_ACCESS_KEY=rigsecret123\n",
            "outside.txt": "x",
        }
    )
    Path("project/link.txt").symlink_to("../outside.txt")
    Path("project/loop").symlink_to(".")
    with pytest.warns(UserWarning, match="seems to hold a secret") as warned:
        assert packed("project/source", "project/store") == kept
    assert len(warned) == 3


@pytest.mark.filterwarnings("ignore:.*seems to hold a secret")
@pytest.mark.parametrize(
    ("name", "text", "kept"),
    [
        ("env.sh", "export AWS_SECRET_ACCESS_KEY=correct-horse-battery  # lab", False),
        ("env.sh", "export KUBEFLOW_PASSWORD=abcdefgh", False),
        ("env.sh", "export KUBEFLOW_COOKIE='session=abcdefgh'", False),
        ("notes.md", "Bearer eyJhbGciOiJSUzI1.eyJhdWQiOlsiaHR0.c2ln", False),
        ("s3.py", 'os.environ["AWS_SECRET_ACCESS_KEY"] = "rigsecret123"', False),
        ("s3.py", "client(aws_secret_access_key=secret_from_vault)", True),
        ("env.sh", 'export AWS_SECRET_ACCESS_KEY="$FROM_THE_VAULT"', True),
    ],
)
def test_a_secrets_value_keeps_a_file_out_but_its_name_does_not(name, text, kept):
    write({f"project/{name}": text})
    assert packed() == [name] * kept


def test_the_same_code_gives_the_same_snapshot():
    write({"project/a.py": "1"})
    before = snapshots.pack(Path("project"))
    os.utime("project/a.py", (0, 0))
    assert snapshots.pack(Path("project")) == before
    write({"project/a.py": "2"})
    assert snapshots.pack(Path("project")) != before


def test_a_snapshot_has_a_limit():
    write({"project/model.py": "", "project/huge.txt": ""})
    os.truncate("project/huge.txt", snapshots.MAX_BYTES + 1)
    with pytest.raises(InputError, match=r"limit of 50 MiB, with 'huge.txt'.*\.stepwellignore"):
        packed()
