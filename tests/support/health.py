"""Series of cards' health, and a way to have them checked in the test's own process."""

from gpustats.ledger import upkeep
from gpustats.ledger.models import Card
from gpustats.reports import card_detail
from tests.support import ledger
from tests.support.cluster import Run, publish
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import sensor

CLOCK = "DCGM_FI_DEV_SM_CLOCK"
HEAT = "DCGM_FI_DEV_GPU_TEMP"
REASONS = "DCGM_FI_DEV_CLOCKS_EVENT_REASONS"
REMAP_FAILURE = "DCGM_FI_DEV_ROW_REMAP_FAILURE"
BAD_ROWS = "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS"
REPLAYS = "DCGM_FI_DEV_PCIE_REPLAY_COUNTER"


def ran(job_id, devices, start, end, utilization, **options):
    """Times are seconds after T."""
    options = {"all_metrics": False, "watts": None} | options
    return publish([Run(job_id, devices, T + start, T + end, utilization, **options)])


def running_at(job_id, device, start, end, clock, celsius):
    return sensor(CLOCK, job_id, device, start, end, clock) + sensor(HEAT, job_id, device, start, end, celsius)


def backfill(*hours):
    """Reads the hours after T from the Prometheus in the settings, one by one, as the command would."""
    for hour in hours:
        ledger.read_back(T + hour * HOUR, T + (hour + 1) * HOUR)
        upkeep.catch_up()


def cards(node):
    """Returns a node's cards in detail, by index. A card that was replaced comes before its successor."""
    return [card_detail.detail(card) for card in Card.objects.filter(node=node).order_by("rank")]


def verdict(card):
    return card["state"], *(reason["code"] for reason in card["reasons"])


def verdicts(node):
    return [verdict(card) for card in cards(node)]


def hurt(card):
    return {job["displayId"] for job in card["jobs"]}
