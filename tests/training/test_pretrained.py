"""hf:NAME, with tiny untrained models in folders, and a stand-in for the Hub's refusals."""

import json
import os
import shutil
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import stepwell
from loop_support import DEVICES, Project, real_backbone, resumed_and_uninterrupted
from stepwell.engines.kubeflow.staging import for_cluster
from stepwell.errors import InputError, StepwellError
from stepwell.spec import load_spec
from stepwell.storage import open_store
from stepwell.storage.records.model import ModelRecord
from stepwell.storage.records.transform import ImageInputs, Transform, Values
from stepwell.training import networks
from stepwell.training.networks import hf
from stepwell.training.networks.backbones import prepare_backbone
from support import ROOT, pictures
from support.advice import found, refusal

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
SMALL = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "image_size": 16}
CONFIGS = {
    "resnet": {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1]},
    "vit": SMALL | {"intermediate_size": 8, "patch_size": 8},
    "dinov2": SMALL | {"patch_size": 8},  # its mask token gets no gradient
}


def backbone(kind="resnet", folder="tiny"):
    torch.manual_seed(0)
    with hf.quiet_transformers() as transformers:
        config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind])
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 16}
    processor |= {"image_mean": MEAN, "image_std": STD}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(processor))
    return Path(folder).resolve()


def project(kind="resnet", settings=(), **params):
    model = {"train.model": f"hf:{backbone(kind)}", **dict(settings)}
    given = {"batch_size": 16, "head_lr": 0.05} | params
    return Project(None, pictures("photos"), settings=model, **given)


def prepared(name, size=None):
    return prepare_backbone(str(name), size, open_store("store"))


@pytest.fixture(scope="module", autouse=True)
def restored_environment():
    """Importing transformers sets an HF_ variable, after which no process could start warm."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Answers every request with the error that the repository is named after."""

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if "NotFound" in self.path else 403)
            self.send_header("X-Error-Code", self.path.split("/")[4])
            self.end_headers()

    hf.import_transformers()
    server = HTTPServer(("127.0.0.1", 0), Refusing)
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_whole_run_gives_a_model_that_needs_neither_its_backbone_nor_the_run():
    backbone(folder="project/tiny")
    photos = pictures("project/photos")
    train = {"model": "hf:tiny", "epochs": 4, "params": {"head_lr": 0.05}, "resources": {"gpu": 0}}
    spec = {"data": {"source": "photos"}, "train": train, "register": {"export": []}}
    Path("project/stepwell.yaml").write_text(json.dumps(spec))
    assert stepwell.run("project", trials=0, quiet=True)["test"]["accuracy"] == 1
    for folder in ("project/tiny", ".stepwell/backbones", ".stepwell/runs"):
        shutil.rmtree(folder)
    files = [photos / "red/0.png", photos / "blue/0.png"]
    assert stepwell.load("photos").predict(files).tolist() == ["red", "blue"]


@pytest.mark.parametrize("device", DEVICES[:2])
@pytest.mark.parametrize(("kind", "size"), [("resnet", None), ("vit", 24)])
def test_transformers_itself_gets_the_same_from_the_saved_model(kind, size, device):
    tuned = project(kind, {"data.image_size": size})
    assert tuned.run.manifest.transform.inputs.size == (size or 16)
    folder = tuned.train(device=device).model
    picture = Image.open("photos/red/0.png").resize((16, 16))
    ours = networks.load_model(folder)[1](torch.tensor(np.array(picture)).permute(2, 0, 1)[None])
    with hf.quiet_transformers() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
        theirs = transformers.AutoModelForImageClassification.from_pretrained(folder)
    torch.testing.assert_close(ours, theirs(**processor(picture, return_tensors="pt")).logits)
    assert theirs.config.id2label[int(ours.argmax())] == "red"


@pytest.mark.parametrize(("frozen", "kept"), [(0, []), (0.5, ["embedder"]), (1, ["embedder", "1"])])
def test_frozen_layers_keep_their_weights_and_statistics(frozen, kept):
    after = load_file(project(frozen=frozen).train().model / "model.safetensors")
    [before] = map(load_file, Path(".stepwell/backbones").glob("*/model.safetensors"))
    for part, prefix in (("embedder", "embedder."), ("1", "encoder.stages.1.")):
        names = [name for name in before if name.startswith(prefix)]
        same = {torch.equal(before[name], after[f"resnet.{name}"]) for name in names}
        assert same == {part in kept}


def test_grey_images_give_values():
    inputs = ImageInputs(size=16, mean=[0.5], std=[0.1])
    target = Values(columns=["age"], mean=[0], std=[1])
    model = ModelRecord(
        architecture="hf/1",
        backbone=prepared(folder := backbone()),
        params={},
        transform=Transform(inputs=inputs, target=target),
    )
    network, grey = networks.build(model, folder).eval(), 255 * torch.rand(5, 1, 16, 16)
    torch.nn.init.normal_(network.parameter_groups()[1]["params"][0])
    networks.save_model(Path("model"), model, network)
    assert network(grey).shape == (5, 1)
    assert torch.equal(
        network(grey), networks.load_model(Path("model"))[1](grey.repeat(1, 3, 1, 1))
    )


def test_a_training_resumes_exactly_and_another_starts_from_it(capsys):
    tuned = project(mirror=True)
    resumed, whole = resumed_and_uninterrupted(tuned)
    assert resumed.curve == whole.curve[1:]
    tuned.train("next", start=whole.model)
    count = len(networks.load_model(whole.model)[1].state_dict())
    assert f"{count} of {count} tensors fit" in capsys.readouterr().out


def test_two_processes_train_a_backbone_with_unused_weights():
    assert project("dinov2", frozen=0).train(processes=2).statuses == [0, 0]


def test_a_model_that_no_longer_fits_names_the_release_that_trained_it():
    folder = project().train().model
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"depths": [1, 2]}))
    with pytest.raises(StepwellError, match=r"trained with transformers \d"):
        networks.load_model(folder)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", '{"model_type": "bert"}', "type 'bert', for which transformers has no"),
        ("config.json", '{"model_type": "x", "auto_map": {}}', "own code is never run"),
        ("config.json", '{"model_type": "resnet"}', "do not fit its config"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "cut short", "does not load"),
        ("preprocessor_config.json", None, "Save its image processor"),
    ],
)
def test_a_wrong_folder_is_refused_and_not_kept(file, text, message):
    path = backbone() / file
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(InputError, match=message):
        prepared(path.parent)
    assert not open_store("store").children("backbones")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/RepoNotFound", "neither a folder nor a model"),
        ("lab/GatedRepo", "is gated"),
        ("lab/RevisionNotFound@v2", "no revision 'v2'"),
    ],
)
def test_the_hubs_refusals_are_explained(hub, name, message):
    with pytest.raises(InputError, match=message) as caught:
        prepared(name)
    assert "hf_secret" not in str(caught.value)


def test_without_a_network_only_a_commit_that_the_store_holds_loads(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(InputError, match=r"cannot be fetched.*hf:FOLDER"):
        prepared("lab/net")
    kept = prepared(backbone())
    assert prepared(f"lab/net@{kept.revision}").mean == pytest.approx(MEAN)


def test_check_and_run_name_a_missing_extra(monkeypatch):
    settings, photos = {"train.model": f"hf:{backbone()}"}, pictures("photos")

    def checked():
        return next(c for c in stepwell.check(photos, set=settings) if c["check"] == "model")

    assert "pictures of 16 pixels" in checked()["message"]
    monkeypatch.setattr(hf, "is_installed", lambda: False)
    hf.import_transformers.cache_clear()
    assert checked()["result"] == "failed"
    with pytest.raises(InputError, match=r"pip install '\.\[hf\]'"):
        stepwell.run(photos, set=settings, quiet=True)


def test_a_local_folder_reaches_a_cluster_through_the_store():
    keys = {"data": {"source": "s3://lab/photos"}, "train": {"model": f"hf:{backbone()}"}}
    cluster = {"image": "app", "volumes": {"claim": str(Path("volume").resolve())}}
    Path("volume").mkdir()
    staged = for_cluster(load_spec(keys | {"store": "volume/store", "kubeflow": cluster}))
    shutil.rmtree("tiny")
    kept = prepare_backbone(staged.backbone, None, open_store(staged.store))
    assert staged.backbone == open_store(staged.store).uri(kept.files)


@pytest.mark.servers
def test_a_real_model_brings_its_size_and_its_normalisation():
    found = real_backbone()
    assert (found.size, len(found.revision)) == (224, 40)
    assert found.mean == pytest.approx([0.485, 0.456, 0.406], abs=1e-5)


def test_the_dev_extra_brings_the_hf_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(extras["hf"]) <= set(extras["dev"])


def test_a_folder_is_mended_as_its_refusals_advise():
    folder = backbone("vit")
    with hf.quiet_transformers() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
    (folder / "preprocessor_config.json").unlink()
    assert "Save its image processor beside it" in refusal(prepared, folder)
    processor.save_pretrained(folder)
    size = found(r"Without data\.image_size it gets (\d+)", refusal(prepared, folder, 4))[1]
    assert prepared(folder).size == int(size)
