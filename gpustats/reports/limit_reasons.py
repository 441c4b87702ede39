"""Plain words for the reasons that name a limit, such as QOSMaxGRESPerUser. Slurm builds these codes from parts."""

import re
from typing import NamedTuple

LIMIT = re.compile(
    r"(?P<holder>QOS|Assoc)?(?P<bound>Grp|Max|Min)(?P<resource>[A-Z][A-Za-z]*?)"
    r"(?P<time>RunMinutes|RunMins|Minutes)?(?:Per(?P<per>Job|Node|User|Account))?(?:Limit|NotSatisfied)?"
)
RESOURCES = {
    "gres": "GPUs", "cpu": "CPUs", "mem": "memory", "memory": "memory", "node": "nodes", "billing": "billing units",
    "energy": "energy", "license": "licenses", "bb": "burst buffer space", "jobs": "running jobs",
    "submitjob": "submitted jobs", "submitjobs": "submitted jobs", "wall": "run time", "wallduration": "run time",
    "unknown": "some resource",
}  # fmt: skip


class Explanation(NamedTuple):
    title: str  # short enough for a table's cell
    message: str
    advice: str


def explain_limit(code: str) -> Explanation | None:
    """Returns the words for a limit's code, or None if it is not one."""
    parts = LIMIT.fullmatch(code)
    resource = RESOURCES.get(parts["resource"].lower()) if parts else None
    if not parts or not resource:
        return None
    is_of_account = parts["holder"] == "Assoc"
    holder = "your account" if is_of_account else "its QOS"
    listing = f"`sacctmgr show {'assoc' if is_of_account else 'qos'}` lists the limits."
    limited = f"{resource} multiplied by time" if parts["time"] else resource

    if parts["bound"] == "Min":
        message = f"It asks for less than the minimum of {limited} in {holder}, so it cannot start."
        return Explanation("Asks for too little", message, f"Submit it again with more, or another --qos. {listing}")
    if parts["per"] in ("Job", "Node"):
        message = f"It is over the limit on {limited} for one {parts['per'].lower()} in {holder}, so it cannot start."
        less = "a shorter --time" if parts["time"] or resource == "run time" else "less"
        return Explanation("Asks for too much", message, f"Submit it again with {less}. {listing}")
    if parts["bound"] == "Grp" and (parts["time"] == "Minutes" or resource == "run time"):
        message = f"Too little is left for it of the allowance of {limited} in {holder}."
        return Explanation("Allowance used up", message, "Try a shorter --time, or ask your admin for more.")

    if parts["per"] == "User" or (is_of_account and parts["bound"] == "Max"):
        title, jobs = "At your limit", "your jobs"
    elif parts["per"] == "Account" or is_of_account:
        title, jobs = "At the account's limit", "your account's jobs"
    else:
        title, jobs = "At the QOS's limit", "everyone's jobs"
    where = "" if is_of_account else " in its QOS"
    message = f"With it, {jobs}{where} would be over their limit on {limited}."
    return Explanation(
        title, message, f"It can start when some of them end, unless it is over the limit alone. {listing}"
    )
