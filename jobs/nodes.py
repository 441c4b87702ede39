"""Slurm's GPU nodes, from slurmrestd or sinfo."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from jobs import details, gres, plausible, slurm_json, values
from jobs.errors import SlurmError

# The reason is free text, so it comes last.
SINFO_FORMAT = "NodeList:0|,PartitionName:0|,StateComplete:0|,Gres:0|,TimeStamp:0|,Reason:0"
SINFO_ROW = re.compile(r"([\w.-]+)\|([^|]*)\|([\w+]+)\|([^|]*)\|(\w*)\|(.*)")
SOCKETS = re.compile(r"\([^)]*\)")  # as in gpu:a100:4(S:0-1)
# Slurm's words for a node on which it starts no job, with ours. The first that a node has is its state.
OUT_OF_SERVICE = {
    "down": "down",
    "fail": "failing",
    "drain": "drained",
    "maint": "maintenance",
    "maintenance": "maintenance",
    "reboot_issued": "rebooting",
    "not_responding": "not responding",
    "no_respond": "not responding",
}
ASLEEP = {"powered_down", "powering_down", "powering_up"}  # Slurm wakes such a node for a job


class Node(NamedTuple):
    name: str
    gres: str  # such as gpu:a100:4,shard:a100:8
    partitions: str  # sorted, with commas between
    state: str  # a value of OUT_OF_SERVICE, or "" if it is in service
    reason: str
    reason_at: int | None


def from_reply(reply: Any) -> list[Node]:
    """Returns the GPU nodes in slurmrestd's reply."""
    nodes = []
    for node in slurm_json.list_at(reply, "nodes"):
        # Up to v0.0.38 the state is one word, and its flags are apart.
        words = [slurm_json.text_at(node, "state"), *_texts(node, "state"), *_texts(node, "state_flags")]
        nodes.append(
            _node(
                name=slurm_json.text_at(node, "name"),
                written_gres=slurm_json.text_at(node, "gres"),
                partitions=_texts(node, "partitions"),
                state_words=words,
                reason=slurm_json.text_at(node, "reason"),
                reason_at=slurm_json.number_at(node, "reason_changed_at"),
            )
        )
    return _with_gpus(nodes)


def _texts(node: Any, key: str) -> list[str]:
    return [slurm_json.text_at(item) for item in slurm_json.list_at(node, key)]


def from_sinfo(text: str) -> list[Node]:
    """Returns the GPU nodes in what sinfo prints for SINFO_FORMAT: a row for each node and partition."""
    rows = [match.groups() for match in map(SINFO_ROW.fullmatch, text.split("\n")) if match]
    partitions: dict[str, list[str]] = {}
    for name, partition, *_ in rows:
        partitions.setdefault(name, []).append(partition)
    nodes = []
    for name, _, state, written_gres, stamp, reason in rows:
        reason_at = int(stamp) if stamp.isdecimal() else None
        reason = "" if reason == "none" else values.text(reason).strip()
        nodes.append(_node(name, written_gres, partitions[name], state.split("+"), reason, reason_at))
    return _with_gpus(nodes)


def _node(
    name: str, written_gres: str, partitions: list[str], state_words: Iterable[str], reason: str, reason_at: int | None
) -> Node | None:
    words = {word.lower() for word in state_words}
    if not name or "future" in words:  # a future node is only a line in slurm.conf
        return None
    if words & ASLEEP:
        words -= {"not_responding", "no_respond"}
    state = next((ours for word, ours in OUT_OF_SERVICE.items() if word in words), "")
    if not state or not reason or (reason_at or 0) < plausible.FIRST_SLURM_RELEASE:
        reason_at = None
    return Node(
        name=name,
        gres=SOCKETS.sub("", written_gres),
        partitions=",".join(sorted(set(partitions))),
        state=state,
        reason=reason[: details.MAX_NOTE_CHARACTERS] if state else "",
        reason_at=reason_at,
    )


def _with_gpus(nodes: list[Node | None]) -> list[Node]:
    if not nodes:
        raise SlurmError("Slurm lists no node", "if PrivateData has `nodes`, give gpustats' user AdminLevel=Operator")
    by_name = {node.name: node for node in nodes if node and gpus(node.gres)}
    return list(by_name.values())


def gpus(node_gres: str) -> dict[str, int]:
    """Returns a node's GPUs or MIG instances by GRES type. Its shards are the same cards again, and are left out."""
    return {kind: count for kind, count in gres.gpus("", node_gres).items() if not gres.is_shared(kind)}
