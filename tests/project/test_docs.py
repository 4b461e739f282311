"""The reference pages name all that there is, and their examples are valid."""

import re
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

import stepwell
from stepwell import Summary
from stepwell.engines import get_engine
from stepwell.engines.kubeflow.katib.cluster import RIGHTS
from stepwell.engines.kubeflow.katib.lease import Lease
from stepwell.engines.slurm import attempts
from stepwell.spec import Spec, load_spec
from stepwell.storage.records import (
    checkpoint,
    dataset,
    heartbeat,
    jobs,
    model,
    run,
    step,
    trial,
)
from support import ROOT, form_and_spec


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
    example_in("spec.md")
    assert load_spec(".").trials == 24


def example_in(name):
    Path("stepwell.yaml").write_text(re.search(r"```yaml\n(.*?)```", page(name), re.S)[1])


def test_the_example_for_slurm_makes_the_jobs_that_its_page_lists():
    example_in("slurm.md")
    tasks = re.findall(r"--ntasks=(\d+)", get_engine("slurm").dry_run(load_spec("."), None))
    assert list(map(int, tasks)) == [1, 1, 7, 16, 1, 1]


@pytest.mark.parametrize("name", ["own-code.md", "../README.md"])
def test_the_example_of_a_command_runs(name):
    example_in(name)
    Path("train.py").write_text(
        "import sys; open('model.pt', 'w').write('1'); print('val_loss:', sys.argv[2])"
    )
    assert stepwell.run(trials=1, quiet=True)["model"]["version"] == 1


def test_the_example_for_kubeflow_compiles():
    example_in("kubeflow.md")
    form, _ = form_and_spec(stepwell.compile())
    assert form["gpus"] == 1
    assert [field for field in form if f"| `{field}` |" not in page("pipeline.md")] == []


def test_the_example_of_a_clusters_rules_is_previewed():
    example_in("cluster-rules.md")
    *_, pod = yaml.safe_load_all(get_engine("kubeflow").dry_run(load_spec("."), None))
    assert pod["spec"]["priorityClassName"] == "preemptible"


def test_the_role_grants_what_a_run_checks_for_and_only_kfps_needs_besides():
    _, role, _ = yaml.safe_load_all((ROOT / "deploy/rbac.yaml").read_text())
    granted = {name: tuple(rule["verbs"]) for rule in role["rules"] for name in rule["resources"]}
    for name in ("workflowtaskresults", "configmaps", "secrets"):
        del granted[name]
    assert granted == {kind.plural: verbs for kind, verbs in RIGHTS.items()}


def test_every_verb_is_described():
    homes = {name: getattr(getattr(stepwell, name), "__module__", "") for name in stepwell.__all__}
    verbs = [name for name, home in homes.items() if home.startswith("stepwell.api")]
    assert len(verbs) > 20
    assert [name for name in verbs if f"`stepwell.{name}(" not in page("commands.md")] == []


def test_every_key_of_the_summary_is_described():
    assert [key for key in Summary.__annotations__ if f"`{key}`" not in page("commands.md")] == []


@pytest.mark.parametrize(
    "record",
    [
        *(
            dataset.Manifest,
            run.RunRecord,
            run.Resume,
            run.Environment,
            heartbeat.Heartbeat,
            Lease,
            step.StepRecord,
            trial.TrialRecord,
            trial.Attempt,
        ),
        *(model.ModelRecord, model.VersionRecord, model.Promotion, checkpoint.Checkpoint),
        *(model.Publication, jobs.Chain, attempts.Task),
    ],
)
def test_every_stored_field_is_described(record):
    [row] = re.findall(
        rf"^\| `{record.KIND}` \|(.*)", page("formats.md").partition("## Records")[2], re.M
    )
    fields = {*record.model_fields} - {"result"}
    if record is step.StepRecord:
        fields |= {field for result in step.RESULTS.values() for field in result.model_fields}
    assert [field for field in fields if f"`{field}`" not in row] == []


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link, part in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", path.read_text()):
            target = path.parent / link if link else path
            assert target.exists(), f"{path.name}: {link}"
            assert not part or part in anchors_in(target), f"{path.name}: {link}#{part}"


def anchors_in(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
