"""The tree of accounts, from each form in which Slurm gives it. The samples are laid out as 22.05 and 26.05 print."""

import gzip
import io
import json

import pytest
from django.core.management import call_command

from gpustats.billing.accounts import details_of, set_details
from gpustats.billing.models import LogEntry
from gpustats.lib.errors import UserError
from jobs import accounts, associations
from jobs.models import Coordinator

pytestmark = pytest.mark.both_databases

PARENTS = {"root": "", "science": "root", "physics": "science", "arts": "root"}
BY_NAME = """Cluster|Account|User|ParentName
lab|root||
lab|root|root|
lab|science||root
lab|physics||science
lab|physics|ana|
lab|arts||root
"""
INDENTED = """Cluster|Account|User|Partition|Share
lab|root|||1
lab| root|root||1
lab| science|||1
lab|  physics|||1
lab|   physics|ana||1
lab| arts|||1
"""
BY_ID = """Cluster|Account|User|ID|ParentID
lab|root||1|0
lab|science||7|1
lab|physics||3|7
lab|physics|ana|4|3
lab|arts||5|1
"""
REPLY = {
    "errors": [],
    "associations": [
        {"cluster": "lab", "account": "root", "user": None, "parent_account": None},
        {"cluster": "lab", "account": "science", "user": "", "parent_account": "root"},
        {"cluster": "lab", "account": "physics", "user": "", "parent_account": "science"},
        {"cluster": "lab", "account": "physics", "user": "ana", "parent_account": ""},
        {"cluster": "lab", "account": "arts", "user": "", "parent_account": "root"},
        {"cluster": "lab", "account": "gone", "user": "", "parent_account": "root", "flags": ["DELETED"]},
    ],
}


@pytest.fixture
def load(db, tmp_path):
    def run(text, *options):
        (tmp_path / "tree").write_text(text)
        said = io.StringIO()
        call_command("import_accounts", str(tmp_path / "tree"), *options, stdout=said)
        return said.getvalue()

    return run


@pytest.mark.parametrize(
    "content",
    [
        BY_NAME.encode(),
        BY_NAME.replace("ParentName", "Par Name").replace("\n", "|\r\n").encode("utf-16"),
        f"$ sacctmgr show associations\n{BY_NAME}{BY_NAME}".replace("|", ";").encode("utf-8-sig"),
        b"Cluster|Account|ParentName\nlab|root|\nlab|science|root\nlab|physics|science\nlab|physics|\nlab|arts|root",
        INDENTED.encode(),
        b"Cluster|Account\nlab|root\nlab| root\nlab| science\nlab|  physics\nlab|   physics\nlab| arts",
        BY_ID.encode(),
        gzip.compress(json.dumps(REPLY).encode(), mtime=0),
    ],
    ids=range(8),
)
def test_every_form_gives_the_same_tree(content):
    listing = associations.read_file(io.BufferedReader(io.BytesIO(content)))
    assert listing.parents == {("lab", account): parent for account, parent in PARENTS.items()}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (INDENTED.replace(" ", ""), "which account is under which.*format=Cluster,Account,User,ParentName"),
        (BY_NAME.replace("science||root", "science||physics"), "below itself"),
        (BY_NAME + "lab|physics||arts\n", "under both 'science' and 'arts'"),
        (BY_NAME + "lab|cut", "Line 8 has 2 fields"),
        (BY_NAME + "lab|a\0b||root", "not a name"),
        (BY_NAME.replace("|", "   "), "parsable"),
        ("Cluster|Account|User|ParentName\n", "No account"),
        ("\n", "empty"),
        ('{"associations": [], "errors": [{"error": "Access denied"}]}', "Access denied"),
        ('{"associations": [{"account": ["x"], "parent_account": "root"}]}', "not a name"),
        (json.dumps(REPLY)[:-30], "cut short"),
    ],
    ids=range(11),
)
def test_bad_input_says_why_and_changes_nothing(load, text, cause):
    load(BY_NAME)
    with pytest.raises(UserError, match=cause):
        load(text)
    assert accounts.load().ancestors("physics") == ["science", "root"]
    assert LogEntry.objects.count() == 1


def test_a_moved_account_moves_and_a_dropped_one_stays_with_its_details(load):
    load(BY_NAME)
    set_details("physics", "CC-1", ["pi@example.org"], "admin")
    assert "Nothing changed" in load(BY_NAME)
    assert "Moved: physics from science to arts." in load(BY_NAME.replace("||science", "||arts"))
    assert "No longer in Slurm: physics." in load(BY_NAME.replace("lab|physics||science\n", ""))
    assert accounts.load().below("arts") == {"physics"}
    assert details_of("physics").contacts == ["pi@example.org"]
    load("Account|ParentName\noptics|science\n")  # one branch, and no cluster
    assert (accounts.dropped(), accounts.load().below("science")) == ({"physics"}, {"optics"})


def test_clusters_that_disagree_give_an_account_one_parent(load, settings):
    load(BY_NAME)
    other = "Account|ParentName\nroot|\nphysics|root\nscience|physics\n"
    assert "physics (counted under science)" in load(other, "--cluster", "other")
    settings.SLURM_CLUSTERS = ["other", "lab"]
    assert accounts.load().ancestors("science") == ["physics", "root"]
    with pytest.raises(UserError, match="names no cluster"):
        load(other)


def test_a_tree_with_no_cluster_is_replaced_once_one_is_named(load):
    load("Account|ParentName\nroot|\narts|root\nphysics|arts\n")
    load(BY_NAME)
    assert (accounts.load().parent_of("physics"), accounts.disputed()) == ("science", {})


def test_a_circle_across_clusters_is_cut():
    tree = accounts.Tree([("a", "b"), ("b", "a"), ("b", "root"), ("c", "c")])
    assert (tree.ancestors("a"), tree.below("root"), tree.below("c")) == (["b", "root"], {"a", "b"}, set())


def test_coordinators_are_replaced_by_each_list(load):
    load("Account|Descr|Org|Coord Accounts\nroot|r|r|\nscience|s|s|ana,ben\n")
    assert "No longer coordinators: ana of science." in load("Account|Coord Accounts\nroot|\nscience|ben\n")
    load(BY_NAME)  # which says nothing of coordinators
    assert list(Coordinator.objects.values_list("user", "account")) == [("ben", "science")]
