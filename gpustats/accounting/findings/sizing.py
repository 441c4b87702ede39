"""Whether something smaller would have done."""

import re

from gpustats.accounting.devices import Device, mig_fraction
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.kinds import Finding, Thresholds

HEADROOM = 1.2
# The smaller MIG profiles, by the card's memory in GB.
PROFILES = {
    24: ("1g.6gb", "2g.12gb"),
    40: ("1g.5gb", "2g.10gb", "3g.20gb"),
    80: ("1g.10gb", "2g.20gb", "3g.40gb"),
    94: ("1g.12gb", "2g.24gb", "3g.47gb"),
    141: ("1g.18gb", "2g.35gb", "3g.71gb"),
    180: ("1g.23gb", "2g.45gb", "3g.90gb"),
}
HAS_MIG = re.compile(r"\b(A30|A100|A800|H100|H800|G?H200|G?B200)\b")
SMALL_CARDS = ((16, "T4"), (24, "L4"))


def oversized(job: Activity, peak_memory: float | None, limits: Thresholds) -> Finding | None:
    device, mib, use = job.devices[0], job.memory_mib[0], float(job.device_means.max())
    if peak_memory is None or not mib or use >= limits.small_use_percent or peak_memory >= limits.small_memory_percent:
        return None
    gib = mib / 1024 * peak_memory / 100
    fit = _smaller(device, mib / 1024, gib * HEADROOM, use / 100 * HEADROOM)
    if fit is None:
        return None
    part, advice = fit
    return Finding(
        "oversized",
        f"Utilization averaged {job.mean:.0f}%, and memory peaked at {gib:.1f} GiB of {mib / 1024:.0f}.",
        f"{advice} Or give {'the GPU' if len(job.devices) == 1 else 'fewer GPUs'} more work, with a larger batch.",
        float(job.card_seconds.sum()) * (1 - part),
    )


def _smaller(device: Device, has_gib: float, needs_gib: float, needs_use: float) -> tuple[float, str] | None:
    """The part of the present device that would do, and how to ask for it."""
    if device.instance or HAS_MIG.search(device.model):
        # An instance names its own memory, which comes in eighths of the card's.
        card_gib = has_gib / {3 / 7: 1 / 2, 2 / 7: 1 / 4, 4 / 7: 1 / 2}.get(device.fraction, device.fraction)
        for profile in PROFILES[min(PROFILES, key=lambda size: abs(size - card_gib))]:
            part = (mig_fraction(profile, device.model) or 1) / device.fraction
            if needs_use <= part < 1 and needs_gib <= 0.95 * int(profile[3:-2]):
                return part, f"A {profile} MIG slice would fit: --gres=gpu:{profile}:1, if the cluster offers it."
        return None
    part = max(needs_use, needs_gib / has_gib, 0.25)
    for gib, name in SMALL_CARDS:
        if needs_gib <= 0.9 * gib and 1.5 * gib <= has_gib:
            return (
                part,
                f"A {gib} GB card such as the {name} would fit: --gres=gpu:{name.lower()}:1, if the cluster has one.",
            )
    return (part, "Part of this card would do: --gres=shard:1, if the cluster shares GPUs.") if part < 1 else None
