"""Sources and stores in buckets."""

import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stepwell
from rig import servers
from rig.programs import with_servers
from stepwell import InputError
from stepwell.data.checks import check_data
from stepwell.data.images.inputs import remote_image_batches
from stepwell.data.shards import Shards
from stepwell.engines.kubeflow.staging import for_cluster
from stepwell.errors import StorageError
from stepwell.spec import load_spec
from stepwell.storage import Access, open_store
from stepwell.storage.runs import find_run
from support import TINY, Prepared, as_flags, cli, houses, pictures, save


@pytest.fixture(params=with_servers("s3", "gs"))
def service(request):
    return request.getfixturevalue(request.param)


def put(bucket, path):
    open_store(bucket).upload(path.name, path)
    return f"{bucket}/{path.name}"


def test_a_whole_run_lives_in_a_bucket(service):
    source, store = put(service.bucket, save(houses())), f"{service.bucket}/store"
    result = cli("run", source, "--target=price", "--trials=3", "--store", store, *as_flags(TINY))
    assert result.returncode == 0, result.stderr
    shard_reads = [
        path
        for verb, path in service.seen
        if verb == "GET" and "train" in path and "00000.h5" in path
    ]
    downloads = [path for path in shard_reads if "s3" in service.bucket[:2] or "alt=media" in path]
    assert len(downloads) == 3  # for all the trainings together, for boosting, and to register
    subprocess.run(shlex.split(result.stdout.splitlines()[-1]), check=True)
    assert len(pd.read_csv("predictions.csv")) == 300
    assert [model["uri"].startswith(store) for model in stepwell.models(store=store)] == [True]
    assert "epoch 2" in cli("logs", "--trial", "2", "--store", store).stdout
    assert not Path(".stepwell").exists()


def test_a_remote_source_is_read_only_when_its_listing_is_new(service):
    source = put(service.bucket, save(houses()))
    first = Prepared(source, "price")
    first.assert_equals(Prepared(save(houses()), "price"))
    service.seen.clear()
    assert Prepared(source, "price").reused
    downloads = [
        path
        for verb, path in service.seen
        if verb == "GET" and ("s3" in source[:2] or "alt=media" in path)
    ]
    assert downloads == []
    put(service.bucket, save(houses(seed=1)))
    assert not Prepared(source, "price").reused


def test_a_remote_folder_of_images_gives_the_same_shards(service):
    folder = pictures("pets", each=15)
    open_store(service.bucket).write("pets-old/green/0.png", (folder / "red/0.png").read_bytes())
    Prepared(put(service.bucket, folder) + "/").assert_equals(Prepared(folder))


def test_archives_and_arrays_in_a_bucket_give_the_same_shards(service):
    folder = pictures("pets", each=15)
    archive = Path(shutil.make_archive("pets", "zip", ".", "pets"))
    found = Prepared(url := put(service.bucket, archive))
    found.assert_equals(Prepared(folder))
    [batch] = remote_image_batches(url, found.inputs, 100)
    assert batch.names["path"][0] == f"{url}/pets/blue/0.png"
    np.savez("rows.npz", x=houses()[["area", "age"]], y=houses().price)
    url = put(service.bucket, Path("rows.npz"))
    assert load_spec(url, check_data=check_data).model == "tabular"
    Prepared(url, format="table").assert_equals(Prepared("rows.npz", format="table"))


def test_a_table_of_paths_is_staged_and_read_with_its_images(service):
    folder = pictures("elsewhere/pets", each=15)
    paths = sorted(folder.rglob("*.png"))
    table = save(pd.DataFrame({"file": paths, "label": [path.parent.name for path in paths]}))
    keys = {"data": {"source": table, "target": "label"}, "store": service.bucket}
    keys["kubeflow"] = {"image": "stepwell"}
    data = for_cluster(load_spec(keys, check_data=check_data)).data
    expected = Prepared(folder)
    shutil.rmtree(folder)
    Prepared(**data.model_dump()).assert_equals(expected)
    [batch] = remote_image_batches(data.source, expected.inputs, 100)
    np.testing.assert_array_equal(
        batch.x[expected.array("test", "row")], expected.array("test", "x")
    )
    with pytest.raises(InputError, match=r"data\.images: set it to 'file'"):
        Prepared(data.source, "label")
    beside = open_store(data.source.rpartition("/")[0])
    beside.write("pictures/elsewhere/pets/red/0.png", b"")
    assert Prepared(**data.model_dump()).manifest.counts["unreadable-images"] == 1


def test_source_and_store_may_be_on_different_services(s3, tmp_path, monkeypatch):
    keys = ("otherkey", "othersecret123")
    with servers.minio(tmp_path, *keys) as url:
        bucket = f"s3://{servers.new_bucket(url, *keys)}"
        open_store(bucket, Access(url, keys=(*keys, None))).upload("t.csv", save(houses()))
        spec = {
            "store": s3.bucket,
            "data": {"source": f"{bucket}/t.csv", "target": "price", "endpoint": url},
        }
        with pytest.raises(InputError, match=f"data.source: Cannot read {bucket}/t.csv at {url}"):
            stepwell.run(spec, until="preprocess")
        monkeypatch.setenv("STEPWELL_SOURCE_AWS_ACCESS_KEY_ID", keys[0])
        monkeypatch.setenv("STEPWELL_SOURCE_AWS_SECRET_ACCESS_KEY", keys[1])
        assert sum(stepwell.run(spec, until="preprocess")["data"]["rows"].values()) == 300


@pytest.mark.parametrize(
    ("name", "target", "reason"),
    [
        ("tabel.csv", "price", "There is nothing at {}/tabel.csv. Did you mean 'table.csv'?"),
        ("table.csv", "prise", "table.csv has no column 'prise'"),
        ("table.csv", None, "name the column to predict"),
        ("empty.csv", "price", "{}/empty.csv is empty"),
        ("*.csv", "prise", "*.csv has no column"),
    ],
)
def test_a_mistake_names_the_url(bucket, name, target, reason):
    put(bucket, save(houses()))
    open_store(bucket).write("empty.csv", b"")
    with pytest.raises(InputError) as raised:
        stepwell.run(f"{bucket}/{name}", target=target, until="preprocess", quiet=True)
    assert reason.format(bucket) in str(raised.value)


def test_a_damaged_shard_fails_its_checksum_and_is_rebuilt_once_deleted(bucket):
    def preprocess():
        stepwell.run(save(houses()), target="price", store=bucket, until="preprocess", quiet=True)
        return find_run(open_store(bucket), "last")

    run = preprocess()
    [shard] = run.manifest.splits["train"].shards
    whole = run.store.read(shard.key)
    run.store.write(shard.key, whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(StorageError, match="fails its checksum"):
        Shards(run.store, run.manifest.splits["train"], Path("copies"))
    assert [path.suffix for path in Path("copies").iterdir()] == [".lock"]
    run.store.remove(shard.key.rpartition("/")[0])
    run = preprocess()
    assert len(Shards(run.store, run.manifest.splits["train"])) == shard.rows


def test_shards_in_a_bucket_cannot_be_mounted():
    with pytest.raises(InputError, match="the store must be a folder"):
        stepwell.run(
            save(houses()), target="price", store="s3://bucket", set={"data.access": "mount"}
        )
