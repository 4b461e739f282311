"""A schedule runs as the service account that the spec names, or not at all."""

import pytest

import stepwell
from stepwell import InputError

SPEC = {
    "store": "s3://lab/store",
    "data": {"source": "s3://lab/houses.csv", "target": "price"},
    "kubeflow": {"image": "app:1"},
}


def schedule(account, **options):
    return stepwell.schedule(
        SPEC, cron="@daily", set={"kubeflow.service_account": account}, **options
    )


def accounts(kfp_server):
    return [(each.get("service_account"), each["status"]) for each in kfp_server.recurring_runs]


def test_a_schedule_that_lost_its_account_never_runs_and_the_advice_works(kfp_server):
    kfp_server.release = (2, 15)
    with pytest.raises(InputError, match=r"as 'default-editor'.*not as 'stepwell'.*--latest"):
        schedule("stepwell")
    assert (accounts(kfp_server), kfp_server.ever_enabled_as) == ([], set())
    assert schedule("stepwell", latest=True)["enabled"]
    assert accounts(kfp_server) == [("stepwell", "ENABLED")]


@pytest.mark.parametrize(
    ("release", "account"), [((2, 17), "stepwell"), ((2, 5), "default-editor")]
)
def test_a_schedule_that_kept_its_account_is_enabled(kfp_server, release, account):
    kfp_server.release = release
    assert schedule(account)["enabled"]
    assert accounts(kfp_server) == [(account, "ENABLED")]


def test_an_earlier_schedule_goes_on_only_if_it_has_the_right_account(kfp_server):
    kfp_server.release = (2, 15)
    schedule("stepwell", latest=True)
    with pytest.raises(InputError, match=r"No schedule was made\.$"):
        schedule("stepwell")
    assert accounts(kfp_server) == [("stepwell", "ENABLED")]
    with pytest.raises(InputError, match="the earlier one is paused"):
        schedule("another")
    assert accounts(kfp_server) == [("stepwell", "DISABLED")]


@pytest.mark.parametrize(("latest", "default"), [(True, None), (False, "default-editor")])
def test_an_account_that_the_spec_no_longer_names_is_given_up(kfp_server, latest, default):
    schedule("stepwell", latest=latest)
    second = schedule(None, latest=latest)
    assert accounts(kfp_server) == [(default, "ENABLED")]
    assert schedule(None, latest=latest) == second
