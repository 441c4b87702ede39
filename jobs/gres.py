"""The GPUs in a TRES string."""

import re
from collections import Counter

TRES = re.compile(r"(?:^|,)\s*gres/(gpu|shard|mps)(?::([^=,]+))?=([0-9]{1,9}(?:\.[0-9]+)?)(K?)(?=\s*(?:,|$))", re.I)
DETAIL = re.compile(r"(?:^|,)(gpu|shard|mps)(?::([^,()]+?))?(?::([0-9]+)|(?=\(IDX:))(?:\(IDX:([-0-9,]+)\))?", re.I)


def gpus(tres: str, detail: str) -> dict[str, int]:
    """Counts by GRES type: "" for GPUs of no named type, "shard" or "shard:a100" for shards.

    `detail` is every node's `gres_detail`, joined by commas, for sites that record no GPU TRES.
    """
    counts: dict[str, Counter[str]] = {"gpu": Counter(), "shard": Counter(), "mps": Counter()}
    for name, kind, count, thousands in TRES.findall(tres):
        counts[name.lower()][kind] += round(float(count) * (1024 if thousands else 1))
    for name, own in counts.items():
        typed = own.total() - own[""]
        if own[""] and typed > own[""]:  # the untyped count is the total
            own = Counter({"": own[""]})
        else:
            own[""] = max(own[""] - typed, 0)
        if found := {_key(name, kind): count for kind, count in own.items() if count}:
            return found
    detailed: Counter[str] = Counter()
    for name, kind, count, indices in DETAIL.findall(re.sub(r"\(CNT:([0-9]+)\)", r":\1", detail)):
        kind, count = ("", kind) if kind.isdigit() and not count else (kind, count)
        ranges = [part.split("-") for part in indices.split(",") if part.strip("-")]
        detailed[_key(name.lower(), kind)] += int(count) if count else sum(int(r[-1]) - int(r[0]) + 1 for r in ranges)
    return dict(+detailed)


def is_shared(kind: str) -> bool:
    return kind.partition(":")[0] in ("shard", "mps")


def _key(name: str, kind: str) -> str:
    return kind if name == "gpu" else f"{name}:{kind}".rstrip(":")
