"""The stand-in for Katib does what the real controllers were recorded doing."""

from copy import deepcopy
from functools import partial

import pytest
import yaml

from rig.katib import state
from rig.node import BUSY, terminated
from rig.servers import until
from rig.webhooks import job_of
from support import ROOT


@pytest.fixture
def steps():
    file = ROOT.parent / "shared/recorded/katib-own-trials.yaml"
    if not file.exists():
        pytest.skip("../shared, which holds the recording of Katib, is not here")
    return yaml.safe_load(file.read_text())


def comparable(value):
    """The recording has no messages, and its metrics are in no fixed order."""
    if isinstance(value, list):
        return list(map(comparable, value))
    if not isinstance(value, dict):
        return value
    kept = {key: comparable(each) for key, each in value.items() if key != "message"}
    if "metrics" in kept:
        kept["metrics"].sort(key=lambda metric: metric["name"])
    return kept


class Replay:
    def __init__(self, cluster, steps):
        self.namespace, self.katib, self._sent = cluster.namespace, cluster.katib, steps[2]["sent"]
        self._exits = {}
        cluster.node.fate = lambda _, pod: self._exits.get(job_of(pod), BUSY)
        self.namespace.create("deployments", steps[0]["sent"])
        self._uid = self.namespace.create("experiments", steps[1]["sent"])["metadata"]["uid"]

    def create_trial(self, number, lr=None):
        trial, name = deepcopy(self._sent), f"houses-{number}"
        trial["metadata"]["name"], trial["metadata"]["ownerReferences"][0]["uid"] = name, self._uid
        trial["spec"]["runSpec"]["metadata"] = {"name": name, "namespace": self.namespace.name}
        if lr:
            trial["spec"]["parameterAssignments"] = [{"name": "lr", "value": lr}]
        self.namespace.create("trials", trial)

    def end_trial(self, number, code, **pushed):
        self.katib.metrics[f"houses-{number}"] = pushed
        self._exits[name := f"houses-{number}"] = terminated(code)
        # Katib's requests depend on the order in which Trials end.
        trial = partial(self.namespace.api.must, "GET", self.namespace.path(f"trials/{name}"))
        until(lambda: state(trial()) not in ("Pending", "Running"))

    def set_counts(self, most, parallel):
        counts = {"maxTrialCount": most, "parallelTrialCount": parallel}
        return self.namespace.patch("experiments/houses", {"spec": counts})

    def statuses(self, names):
        found = {
            each["metadata"]["name"]: each.get("status") for each in self.namespace.all("trials")
        }
        found["experiment"] = self.namespace.all("experiments")[0].get("status")
        for each in self.namespace.all("suggestions"):
            found["suggestion"] = each.get("status", {}) | each["spec"]
        return comparable({name: found.get(name) for name in names})

    def expect(self, step):
        recorded = comparable(step["then"])
        try:
            until(lambda: self.statuses(recorded) == recorded)
        finally:
            assert self.statuses(recorded) == recorded, step["did"]


def test_each_recorded_step_gives_the_recorded_statuses(cluster, steps):
    _, created, first, ended, edit, raised, three_more, table = steps
    replay = Replay(cluster, steps)
    replay.expect(created)
    replay.create_trial(0)
    replay.expect(first)
    replay.end_trial(0, 0, loss_by_epoch=["0.2", "0.5"], loss=["0.5"])
    replay.expect(ended)
    assert edit["refused"] in replay.set_counts(1, None).text
    assert replay.set_counts(4, 4).ok
    replay.expect(raised)
    for number, lr in enumerate(("0.05", "0.1", "0.002"), start=1):
        replay.create_trial(number, lr)
    replay.end_trial(1, 0, loss=["2"], loss_by_epoch=["2"], stopped_at=["1"])
    replay.end_trial(2, 1)
    replay.end_trial(3, 0, loss_by_epoch=["0.7"])
    replay.expect(three_more)
    assert cluster.katib.table() == table["got"]


def test_a_trial_above_the_parallelism_that_it_last_read_is_deleted(cluster, steps):
    replay = Replay(cluster, steps)
    replay.create_trial(0)
    replay.expect({"did": "create Trial 0", "then": {"houses-0": steps[2]["then"]["houses-0"]}})
    cluster.katib.cache_is_stale = True
    assert replay.set_counts(2, 2).ok
    replay.create_trial(1)
    assert until(lambda: cluster.katib.deleted) == ["houses-1"]


def test_its_algorithm_gets_to_work_once_the_deployment_is_not_paused(cluster, steps):
    spec = steps[1]["sent"]["spec"]
    spec["algorithm"]["algorithmSettings"] = []
    for name in ("lr", "momentum"):
        spec["trialTemplate"]["trialParameters"].append({"name": name, "reference": name})
        [container] = spec["trialTemplate"]["trialSpec"]["spec"]["template"]["spec"]["containers"]
        container["command"].append(f"${{trialParameters.{name}}}")
    Replay(cluster, steps).expect(steps[1])
    assert cluster.katib.requests == cluster.namespace.all("trials") == []
    cluster.namespace.patch("deployments/houses-random", {"spec": {"paused": False}})
    assert len(until(lambda: cluster.namespace.all("trials"))) == 1
