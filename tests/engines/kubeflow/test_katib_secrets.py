"""A pod shows none of its Secrets."""

from rig import servers
from rig.tasks import Tasks


def test_a_pods_own_output_and_its_log_are_masked(cluster):
    login = "made-up-5Hq2"
    cluster.namespace.add_secret("mine", {"LOGIN": login})
    command = "echo got $LOGIN; cat $STEPWELL_SECRETS/store/*; echo; echo loss=1"
    own = {"train.command": command, "tune.space": None, "kubeflow.env_secrets": ["mine"]}
    tasks = Tasks.of(cluster.settings | own)
    assert tasks.all() == 0
    trial = tasks.run.trials.baseline()
    [shown] = cluster.node.folder.glob("*/log")
    for log in (shown.read_text(), trial.store.read(trial.log_key).decode()):
        assert "got <masked>" in log
        assert not any(secret in log for secret in (login, servers.SECRET))
