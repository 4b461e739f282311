"""The reference pages name all that there is, and their examples are valid."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from stepwell import Summary
from stepwell.records import dataset, model, run, trial
from stepwell.spec import Spec, load_spec
from support import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def keys_of(section, prefix=""):
    for name, field in section.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys_of(field.annotation, f"{key}.")
        else:
            yield key


def test_the_spec_reference_has_every_key_and_a_valid_example():
    assert [key for key in keys_of(Spec) if f"| `{key}` |" not in page("spec.md")] == []
    Path("stepwell.yaml").write_text(re.search(r"```yaml\n(.*?)```", page("spec.md"), re.S)[1])
    assert load_spec(".").trials == 24


def test_every_key_of_the_summary_is_described():
    assert [key for key in Summary.__annotations__ if f"`{key}`" not in page("commands.md")] == []


@pytest.mark.parametrize(
    "record",
    [
        *(dataset.Manifest, run.RunRecord, run.StepRecord, trial.TrialRecord, trial.Attempt),
        *(model.ModelRecord, model.VersionRecord, model.Promotion),
    ],
)
def test_every_stored_field_is_described(record):
    [row] = re.findall(rf"^\| `{record.KIND}` \|(.*)", page("formats.md"), re.M)
    assert [field for field in record.model_fields if f"`{field}`" not in row] == []


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)#]+)", path.read_text()):
            assert (path.parent / link).exists(), f"{path.name}: {link}"
