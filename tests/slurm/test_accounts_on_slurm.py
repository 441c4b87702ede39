"""The tree and its coordinators, from a real slurmdbd by every route."""

import io

import pytest
from django.core.management import call_command

from gpustats.access.leaders import accounts_led_by
from gpustats.billing import account_sync
from gpustats.ledger.models import Task
from jobs import accounts, associations, sync
from jobs.errors import SlurmError
from jobs.local import Local
from jobs.rest import Rest
from tests.support.slurm import API_VERSIONS, CLUSTER, slurm

PARENTS = {"root": "", "science": "root", "physics": "science", "vision": "root"}


@pytest.fixture(scope="module")
def cluster():
    with slurm() as started:
        started.run("sacctmgr", "-i", "add", "account", "science")
        started.run("sacctmgr", "-i", "modify", "account", "physics", "set", "parent=science")
        started.run("sacctmgr", "-i", "add", "coordinator", "account=science", "names=games")
        yield started


def source_of(cluster, name):
    if name == "sacctmgr":
        return Local(cluster.env["SLURM_CONF"])
    url = f"http://127.0.0.1:{cluster.ports['slurmrestd']}"
    return Rest(url, name, "root", cluster.rest_settings()["SLURM_API_TOKEN"])


@pytest.mark.parametrize("name", ["sacctmgr", *(version for version in API_VERSIONS if version >= "v0.0.38")])
def test_every_source_gives_the_tree_and_the_coordinators(cluster, name):
    source = source_of(cluster, name)
    assert source.associations().parents == {(CLUSTER, account): parent for account, parent in PARENTS.items()}
    coordinators = source.coordinators().coordinators
    assert (coordinators["science"], coordinators["vision"]) == ({"games"}, set())


@pytest.mark.parametrize("options", [["tree"], ["format=Cluster,Account,User,ID,ParentID"]])
def test_other_outputs_give_the_same_tree(cluster, options):
    text = cluster.run("sacctmgr", "--parsable", "show", "associations", *options)
    assert associations.from_text(text).parents == {(CLUSTER, account): parent for account, parent in PARENTS.items()}


def test_the_sync_follows_slurm_and_a_failure_wipes_nothing(cluster, db, settings, monkeypatch):
    settings.COORDINATORS_LEAD = True
    source = source_of(cluster, API_VERSIONS[-1])
    monkeypatch.setattr(sync, "configured", lambda: source)
    call_command("sync_jobs", stdout=io.StringIO())
    assert accounts_led_by("games") == {"science", "physics"}

    cluster.run("sacctmgr", "-i", "delete", "coordinator", "account=science", "names=games")
    try:
        account_sync.on_schedule()
    finally:
        cluster.run("sacctmgr", "-i", "add", "coordinator", "account=science", "names=games")
    assert accounts_led_by("games") == set()

    source.token = "expired"
    with pytest.raises(SlurmError):
        account_sync.on_schedule()
    assert accounts.load().parent_of("physics") == "science"
    assert Task.objects.get(name=account_sync.TASK_NAME).error
