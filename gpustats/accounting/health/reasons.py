"""Why a card is not ok, and what an admin usually does about it."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from gpustats.accounting.health.signs import Check, Place


class State(StrEnum):
    """Worst first."""

    FAULTY = "faulty"
    SUSPECT = "suspect"
    UNKNOWN = "unknown"
    OK = "ok"


class Reason(StrEnum):
    XID = "xid"
    MEMORY_ERRORS = "memory-errors"
    REMAP_FAILURE = "remap-failure"
    THROTTLED = "throttled"
    PCIE_ERRORS = "pcie-errors"
    MISSING = "missing"
    FROZEN = "frozen"
    REPEATED_FAILURES = "repeated-failures"


REMEDIES = {
    Reason.XID: "Drain the node and reset the GPU, or reboot. If the error returns, send nvidia-bug-report.sh's"
    " output to the vendor.",
    Reason.MEMORY_ERRORS: "Reset the GPU once it is free, so that it stops using the bad memory. If errors go on,"
    " have it replaced.",
    Reason.REMAP_FAILURE: "Drain the node and have the card replaced.",
    Reason.THROTTLED: "Check the fans, the airflow, the heat sink and the power supply.",
    Reason.PCIE_ERRORS: "Reseat the card, and check its riser and cables.",
    Reason.MISSING: "Drain the node, read its kernel log and reboot it. If the card stays away, reseat or replace it."
    " If it was taken out on purpose, mark it repaired.",
    Reason.FROZEN: "Restart the exporter on the node, and nv-hostengine if it runs on its own.",
    Reason.REPEATED_FAILURES: "Read the node's logs and run `dcgmi diag -r 3`. The cause may also be its disk,"
    " its network or its driver.",
}
CHECK_TITLES = {
    Check.CLOCK: "throttling",
    Check.MEMORY: "memory errors",
    Check.REMAP_FAILURE: "remap failures",
    Check.PCIE: "PCIe replays",
}


class Illness(NamedTuple):
    """A time for which a card had one reason not to be ok."""

    place: Place
    reason: Reason
    state: State
    message: str
    start: float
    end: float  # while it is open, how far the evidence goes
    is_open: bool
    hurts: bool  # the jobs that were on the card between its start and its end


def worst(states: Iterable[State]) -> State:
    return min(states, key=list(State).index, default=State.OK)
