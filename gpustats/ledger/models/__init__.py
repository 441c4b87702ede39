"""The ledger's tables. Times are epoch seconds; docs/contributing/architecture.md says how the tables relate."""

from gpustats.ledger.models.derived import Finding, Hold, Job, JobAlias, Review
from gpustats.ledger.models.facts import Capacity, Measurement, Node, NodeModel, Snapshot, Timeline, XidEvent
from gpustats.ledger.models.health import Card, Harm, Illness, Repair, Sign
from gpustats.ledger.models.status import Change, Hour, SetAside, State, Task
from gpustats.ledger.models.supply import CapacityDay, NodesRead, SlurmNode
from gpustats.ledger.models.usage import Day, DayUsage, OwnerUsage, Price

__all__ = [
    "Capacity",
    "CapacityDay",
    "Card",
    "Change",
    "Day",
    "DayUsage",
    "Finding",
    "Harm",
    "Hold",
    "Hour",
    "Illness",
    "Job",
    "JobAlias",
    "Measurement",
    "Node",
    "NodeModel",
    "NodesRead",
    "OwnerUsage",
    "Price",
    "Repair",
    "Review",
    "SetAside",
    "Sign",
    "SlurmNode",
    "Snapshot",
    "State",
    "Task",
    "Timeline",
    "XidEvent",
]
