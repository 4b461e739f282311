"""Tasks that parse a table's files before preprocess."""

from pathlib import Path

import pytest
import yaml

import stepwell
from stepwell.data.parts import readers
from stepwell.engines import kubeflow
from stepwell.engines.kubeflow.pipelines.ramp import pipeline_yaml
from stepwell.engines.kubeflow.readers import readers_now
from stepwell.spec import load_spec
from stepwell.storage import open_store
from support import Prepared, checksums, form_and_spec, houses, last_run, save, save_in_parts


def spec_of(source, store=".stepwell", **data):
    return load_spec({"data": {"source": str(source), "target": "price", **data}, "store": store})


def test_readers_take_the_forms_data_and_give_the_shards_of_one_process(run_locally):
    folder = save_in_parts(houses(), [100, 200])
    spec = spec_of(save(houses(seed=1)), readers=2)
    Path("pipeline.yaml").write_text(pipeline_yaml(spec, "preprocess"))
    run_locally(data_source=str(folder), overrides="{data.drop: [age]}")
    run = last_run()
    assert checksums(run.manifest) == checksums(Prepared(folder, "price", drop=["age"]).manifest)
    written = [part.stat().st_mtime for part in Path(".stepwell").glob("parts/*/part.json")]
    assert len(written) == 3
    assert max(written) < run.record.created.timestamp()


@pytest.mark.parametrize(("declared", "names"), [(None, []), (1, []), (2, ["read-1", "read-2"])])
def test_readers_run_side_by_side_with_the_sources_keys(declared, names):
    spec = spec_of(save_in_parts(houses(), [100]), readers=declared, secret="keys")
    pipeline, platform = yaml.safe_load_all(pipeline_yaml(spec))
    tasks = pipeline["components"]["comp-exit-handler-1"]["dag"]["tasks"]
    before = [tasks[name] for name in tasks["preprocess"].get("dependentTasks", [])]
    assert [task["taskInfo"]["name"] for task in before] == names
    assert len(tasks) == 2 + len(names)
    assert not any("dependentTasks" in task for task in before)
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values()
    assert sum("secretAsVolume" in pod for pod in pods) == 1 + len(names)


def test_a_run_counts_the_files_that_it_can_see(s3, monkeypatch):
    open_store(s3.bucket).upload("sales", folder := save_in_parts(houses(), [100, 200]))
    store = f"{s3.bucket}/store"
    assert readers_now(spec_of(f"{s3.bucket}/sales", store)) == 0
    monkeypatch.setattr(readers, "BYTES_PER_READER", 1000)
    assert readers_now(spec_of(f"{s3.bucket}/sales", store)) == readers_now(spec_of(folder)) == 3
    s3.seen.clear()
    assert readers_now(spec_of(f"{s3.bucket}/sales", store, secret="other-keys")) == 0
    assert not s3.seen


def test_a_reader_leaves_a_wrong_file_to_preprocess(capsys):
    folder = save_in_parts(houses(), [100])
    _, spec = form_and_spec(stepwell.compile(folder, target="price", set={"data.readers": 2}))
    (folder / "1.csv").write_bytes(b"%PDF")
    kubeflow.read(1, 2, spec, "", "", "", "")
    assert "left to preprocess" in (said := capsys.readouterr().out)
    assert "1.csv is a PDF file" in said
