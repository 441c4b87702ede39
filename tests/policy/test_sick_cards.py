"""A job is not to blame for the idleness of a broken card."""

import pytest

from gpustats.policy import rehearsal
from gpustats.policy.models import Action
from tests.support.ledger import gpus
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import XID, sensor

pytestmark = pytest.mark.slow


def test_a_job_on_a_faulty_card_is_spared_and_one_with_its_own_xid_is_not(site, cancelled):
    start = site.start - T
    errors = sensor(XID, "7", gpus("a")[0], start, start + 4000, lambda t: 79 * (t > start + 300))
    errors += sensor(XID, "8", gpus("b")[0], start, start + 4000, lambda t: 31 * (t > start + 300))
    site.spoil = lambda series: series + errors
    site.job("7", gpus("a", 2))
    site.job("8", gpus("b", 2))
    site.run_to(45)
    assert cancelled == ["8"]
    assert not Action.objects.filter(raw_id="7").exists()
    assert rehearsal.rehearse(site.start, site.now, site.settings.IDLE_POLICY).spared == {"a sick GPU hurt it": 1}
