"""The controls above the list of jobs."""

from dataclasses import dataclass
from typing import Any

from gpustats.accounting.findings.kinds import TITLES
from gpustats.web.inputs import Inputs

MORE_FILTERS = {
    "user": "User",
    "account": "Account",
    "partition": "Partition",
    "qos": "QOS",
    "cluster": "Cluster",
    "node": "Node",
    "model": "GPU model",
    "state": "Slurm state",
    "job_id": "Job id",
    "array": "Array id",
    "from": "From",
    "to": "To",
}
PLACEHOLDERS = {"from": "2026-03-01 or 7d", "to": "2026-03-31"}
FINDINGS = {"": "With or without findings", "any": "Any finding", **TITLES}


@dataclass(frozen=True)
class TextFilter:
    name: str
    label: str
    values: list[str]  # each gets a box
    placeholder: str
    offered: list[str]
    error: str


def context(inputs: Inputs, offered: dict[str, list[str]]) -> dict[str, Any]:
    """Returns the context of parts/job_filters.html."""
    errors = inputs.errors
    return {
        "search": _last(inputs, "search"),
        "chosen_ordering": "" if "ordering" in errors else _last(inputs, "ordering"),
        "findings": FINDINGS,
        "chosen_findings": inputs.typed.get("finding", [""]),
        "filters": [_text_filter(inputs, name, offered.get(name, [])) for name in MORE_FILTERS],
        "has_more_filters": any(name in inputs.typed for name in MORE_FILTERS),
        "other_errors": {name: errors[name] for name in errors if name not in MORE_FILTERS},
    }


def _last(inputs: Inputs, name: str) -> str:
    return inputs.typed.get(name, [""])[-1]


def _text_filter(inputs: Inputs, name: str, offered: list[str]) -> TextFilter:
    is_time = name in PLACEHOLDERS
    return TextFilter(
        name=name,
        label=MORE_FILTERS[name],
        values=[_last(inputs, name)] if is_time else inputs.typed.get(name, [""]),
        placeholder=PLACEHOLDERS.get(name, ""),
        offered=offered,
        error=inputs.errors.get(name, ""),
    )
