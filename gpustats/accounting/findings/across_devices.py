"""Findings that set a job's devices against each other. Each returns what is left for the next."""

from collections import Counter

import numpy as np

from gpustats.accounting.durations import in_words
from gpustats.accounting.findings.activity import TINY_SECONDS, Activity
from gpustats.accounting.findings.coverage import Coverage
from gpustats.accounting.findings.kinds import Finding, Thresholds
from gpustats.accounting.samples import Floats, Mask

BLIP_SECONDS = 45  # of work, which starting CUDA or probing a device may take
BLIP_PART = 0.02  # of the busiest device's work: this little is no real work either
NOISE_FACTOR = 2.5  # an idle device's readings may reach this many times the idle threshold
LAGGING_PART = 0.65  # a device lags below this part of its peers' use


def _work_seconds(job: Activity, limits: Thresholds) -> Floats:
    """Returns each device's seconds of full use, leaving out the noise of an idle one."""
    is_work = job.use >= NOISE_FACTOR * limits.idle_percent
    return np.asarray((job.use * job.seconds * is_work).sum(axis=1) / 100)


def _level(mean: float) -> str:
    return "at 0%" if mean < 0.5 else f"near {mean:.0f}%"


def never_used(job: Activity, limits: Thresholds) -> Finding | None:
    if (job.device_means >= limits.idle_percent).any():
        return None
    if (_work_seconds(job, limits) > BLIP_SECONDS).any():
        return None
    subject = "The GPU" if len(job.devices) == 1 else f"All {len(job.devices)} GPUs"
    return Finding(
        "never-used",
        f"{subject} stayed {_level(job.mean)} for {in_words(job.duration)}.",
        "Check that the program was built for GPUs and finds one (in PyTorch, torch.cuda.is_available())."
        " If it needs none, remove --gres=gpu or --gpus and use a CPU partition.",
        job.wasted_gpu_seconds,
    )


def unused_gpus(job: Activity, coverage: Coverage, limits: Thresholds) -> tuple[Finding | None, Activity]:
    """Returns any finding about devices that idled while others worked, and the activity of those others."""
    unused = _idle_beside_others(job, limits)
    if not unused.any():
        return None, job
    used = job.only(~unused)
    # A device that was idle whenever it was measured may have worked when it was not.
    surely_unused = unused & coverage.devices_measured_throughout(job)
    if not surely_unused.any():
        return None, used
    spare = job.only(surely_unused)
    is_all_known = coverage.was_measured_throughout() and np.array_equal(unused, surely_unused)
    option = f", with {_request_for(used, job)}" if is_all_known else ""
    finding = Finding(
        "unused-gpus",
        f"{job.names(surely_unused)} stayed {_level(spare.mean)} for {in_words(spare.duration)}.",
        f"Ask for only what is used{option}. To use them all, start one process per GPU,"
        " as srun --ntasks-per-gpu=1 or torchrun does.",
        spare.wasted_gpu_seconds,
    )
    if is_all_known:
        per_node = Counter(device.node for device in used.devices)
        finding = finding._replace(needed_nodes=len(per_node), needed_gpus=max(per_node.values()))
    return finding, used


def _idle_beside_others(job: Activity, limits: Thresholds) -> Mask:
    work_seconds = _work_seconds(job, limits)
    blip_seconds = max(BLIP_SECONDS, BLIP_PART * work_seconds.max())
    is_idle = (job.device_means < limits.idle_percent) & (work_seconds <= blip_seconds)
    # Only while others worked: the devices of a requeued job's other run are not spare ones.
    others_were_measured = job.seconds[~is_idle].any(axis=0)
    seconds_beside_others = (job.seconds * others_were_measured).sum(axis=1)
    is_long_enough = seconds_beside_others >= 60 * limits.shortest_minutes
    is_most_of_its_time = seconds_beside_others > job.seconds.sum(axis=1) / 2
    return np.asarray(is_idle & is_long_enough & is_most_of_its_time)


def _request_for(used: Activity, job: Activity) -> str:
    """Returns the sbatch options that ask for the used devices alone."""
    per_node = Counter(device.node for device in used.devices)
    option = f"--gres=gpu:{max(per_node.values())}"
    if len(per_node) < len({device.node for device in job.devices}):
        return f"--nodes={len(per_node)} {option}"
    return option


def imbalance(job: Activity, limits: Thresholds) -> tuple[Finding | None, Activity]:
    """Returns any finding about devices that lagged behind the others, and the activity of those others."""
    if len(job.devices) == 1:
        return None, job
    # Each device is compared with the yardstick over the time in which both were measured.
    yardstick = _yardstick(job)
    together = np.minimum(job.seconds, job.seconds[yardstick])
    seconds_together = np.maximum(together.sum(axis=1), TINY_SECONDS)
    device_use = (job.use * together).sum(axis=1) / seconds_together
    yardstick_use = (job.use[yardstick] * together).sum(axis=1) / seconds_together
    points_behind = yardstick_use - device_use

    lagging = seconds_together >= 60 * limits.shortest_minutes
    lagging &= points_behind >= limits.imbalance_points
    lagging &= device_use < LAGGING_PART * yardstick_use
    if not lagging.any():
        return None, job
    fractions = np.array([device.fraction for device in job.devices])
    lost_gpu_seconds = float((points_behind * seconds_together * fractions)[lagging].sum() / 100)
    peers = job.only(~lagging)
    finding = Finding(
        "imbalance",
        f"{job.names(lagging)} averaged {device_use[lagging].mean():.0f}% while the rest averaged {peers.mean:.0f}%.",
        "Spread the work evenly: equal batches or model parts for each rank, and logging or evaluation off the"
        " critical path. If the same GPU lags in other jobs, tell the admins.",
        lost_gpu_seconds,
    )
    return finding, peers


def _yardstick(job: Activity) -> int:
    """Returns the index of the median device, or of the busiest if it alone does most of the work."""
    means = job.device_means
    median = int(np.argsort(means)[len(means) // 2])
    if means[median] >= LAGGING_PART * means.max():
        return median
    return int(means.argmax())
