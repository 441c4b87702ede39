"""Whether something smaller would have done."""

from dataclasses import dataclass

from gpustats.accounting import gpu_models
from gpustats.accounting.devices import Device
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.kinds import Finding, Thresholds
from gpustats.accounting.fractions import mig_fraction

HEADROOM_FACTOR = 1.2  # on the memory and utilization that the job showed
SMALLEST_PART = 0.25  # of a card, so that the saving is not overstated
SMALL_CARD_GB = {"T4": 16, "L4": 24}


@dataclass(frozen=True)
class Fit:
    """Something smaller that would do."""

    part: float  # of the present device
    advice: str


def oversized(job: Activity, peak_memory: float | None, limits: Thresholds) -> Finding | None:
    """Returns a finding if the job used little of its devices' time and memory, and something smaller would fit."""
    device = job.devices[0]
    memory_mib = job.memory_mib[0]
    if peak_memory is None or not memory_mib:
        return None
    highest_use = float(job.device_means.max())
    if highest_use >= limits.small_use_percent or peak_memory >= limits.small_memory_percent:
        return None

    has_gib = memory_mib / 1024
    peak_gib = has_gib * peak_memory / 100
    needs_gib = peak_gib * HEADROOM_FACTOR
    needs_use = highest_use / 100 * HEADROOM_FACTOR
    fit = _smaller(device, has_gib, needs_gib, needs_use)
    if fit is None:
        return None
    subject = "the GPU" if len(job.devices) == 1 else "fewer GPUs"
    return Finding(
        "oversized",
        f"Utilization averaged {job.mean:.0f}%, and memory peaked at {peak_gib:.1f} GiB of {has_gib:.0f}.",
        f"{fit.advice} Or give {subject} more work, with a larger batch.",
        float(job.card_seconds.sum()) * (1 - fit.part),
        needed_gib=needs_gib,
        needed_use=needs_use * device.fraction,
    )


def _smaller(device: Device, has_gib: float, needs_gib: float, needs_use: float) -> Fit | None:
    """Looks for a MIG slice, a small card or a shard. `needs_use` is a part of the present device."""
    model = gpu_models.find(device.model)
    if model and model.mig_layouts:
        return _smaller_instance(device, _layout(device, model, has_gib), needs_gib, needs_use)
    if device.instance:
        return None
    part = max(needs_use, needs_gib / has_gib, SMALLEST_PART)
    # A program built for AMD's cards does not run on NVIDIA's.
    small_cards = {} if model and model.is_amd else SMALL_CARD_GB
    for name, card_gb in small_cards.items():
        is_large_enough = needs_gib <= 0.9 * card_gb
        is_much_smaller = 1.5 * card_gb <= has_gib
        if is_large_enough and is_much_smaller:
            request = f"--gres=gpu:{name.lower()}:1"
            return Fit(part, f"A {card_gb} GB card such as the {name} would fit: {request}, if the cluster has one.")
    if part < 1:
        return Fit(part, "Part of this card would do: --gres=shard:1, if the cluster shares GPUs.")
    return None


def _layout(device: Device, model: gpu_models.GpuModel, has_gib: float) -> gpu_models.MigLayout:
    """Returns the layout of this device's card, since a model may come with several sizes of memory."""
    for layout in model.mig_layouts:
        if device.profile in layout.profiles:
            return layout
    card_gib = has_gib / device.fraction
    return min(model.mig_layouts, key=lambda layout: abs(layout.memory_gb - card_gib))


def _smaller_instance(device: Device, layout: gpu_models.MigLayout, needs_gib: float, needs_use: float) -> Fit | None:
    previous_part = None
    for profile in layout.profiles:
        part = (mig_fraction(profile, device.model) or 1) / device.fraction
        if part == previous_part:
            continue  # a profile with double memory, such as 1g.20gb, blocks more of the card than its one slice
        previous_part = part
        profile_gb = int(profile.partition(".")[2].removesuffix("gb"))
        if needs_use <= part < 1 and needs_gib <= 0.95 * profile_gb:
            return Fit(part, f"A {profile} MIG slice would fit: --gres=gpu:{profile}:1, if the cluster offers it.")
    return None
