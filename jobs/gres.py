"""Counts the GPUs in Slurm's TRES and GRES strings."""

import re
from collections import Counter
from functools import lru_cache

RESOURCES = ("gpu", "shard", "mps")  # the first that a job has is the one counted
# Such as gres/gpu:a100=2
TRES = re.compile(r"(?:^|,)\s*gres/(gpu|shard|mps)(?::([^=,]+))?=([0-9]{1,9}(?:\.[0-9]+)?)(K?)(?=\s*(?:,|$))", re.I)
# Such as gpu:a100:2(IDX:0-1)
DETAIL = re.compile(r"(?:^|,)(gpu|shard|mps)(?::([^,()]+?))?(?::([0-9]+)|(?=\(IDX:))(?:\(IDX:([-0-9,]+)\))?", re.I)
COUNT_IN_BRACKETS = re.compile(r"\(CNT:([0-9]+)\)")


def gpus(tres: str, detail: str) -> dict[str, int]:
    """Returns the counts by GRES type: "" for GPUs of no named type, "shard" or "shard:a100" for shards.

    `detail` is every node's `gres_detail`, joined by commas, for sites that record no GPU TRES.
    """
    return dict(_from_tres(tres) or _from_detail(detail))


def is_shared(kind: str) -> bool:
    """Whether a key of `gpus` stands for shards or MPS shares, and not for whole devices."""
    return kind.partition(":")[0] in ("shard", "mps")


@lru_cache(maxsize=4096)
def _from_tres(tres: str) -> dict[str, int]:
    written: dict[str, Counter[str]] = {resource: Counter() for resource in RESOURCES}
    for resource, gres_type, count, suffix in TRES.findall(tres):
        scale = 1024 if suffix else 1
        written[resource.lower()][gres_type] += round(float(count) * scale)
    for resource in RESOURCES:
        by_type = _counted_once(written[resource])
        counts = {_key(resource, gres_type): count for gres_type, count in by_type.items() if count}
        if counts:
            return counts
    return {}


def _counted_once(by_type: Counter[str]) -> dict[str, int]:
    """Takes the typed counts out of the untyped one, which Slurm gives as the total."""
    total = by_type[""]
    typed = by_type.total() - total
    if total and typed > total:
        return {"": total}
    return {**by_type, "": max(total - typed, 0)}


@lru_cache(maxsize=4096)
def _from_detail(detail: str) -> dict[str, int]:
    counts: Counter[str] = Counter()
    detail = COUNT_IN_BRACKETS.sub(r":\1", detail)
    for resource, gres_type, count, indices in DETAIL.findall(detail):
        if gres_type.isdigit() and not count:  # gpu:2(IDX:0-1) names no type
            count = gres_type
            gres_type = ""
        counts[_key(resource.lower(), gres_type)] += int(count) if count else _count_indices(indices)
    return {key: count for key, count in counts.items() if count > 0}


def _count_indices(indices: str) -> int:
    """Returns 3 for 0-1,4."""
    count = 0
    for part in indices.split(","):
        if part.strip("-"):
            bounds = part.split("-")
            count += int(bounds[-1]) - int(bounds[0]) + 1
    return count


def _key(resource: str, gres_type: str) -> str:
    if resource == "gpu":
        return gres_type
    return f"{resource}:{gres_type}".rstrip(":")
