"""Findings that set a job's devices against each other. Each returns what is left for the next."""

from collections import Counter

import numpy as np

from gpustats.accounting.durations import in_words
from gpustats.accounting.findings.activity import Activity
from gpustats.accounting.findings.coverage import Coverage
from gpustats.accounting.findings.kinds import Finding, Thresholds
from gpustats.accounting.samples import Floats

BLIP = 45  # seconds of work that starting CUDA or probing a device may take
LAGGING = 0.65  # of its peers' use


def _work(job: Activity, limits: Thresholds) -> Floats:
    """Each device's seconds of full use, leaving out the noise of an idle one."""
    return np.asarray((job.use * job.seconds * (job.use >= 2.5 * limits.idle_percent)).sum(axis=1) / 100)


def _level(mean: float) -> str:
    return "at 0%" if mean < 0.5 else f"near {mean:.0f}%"


def never_used(job: Activity, limits: Thresholds) -> Finding | None:
    if (job.device_means >= limits.idle_percent).any() or (_work(job, limits) > BLIP).any():
        return None
    subject = "The GPU" if len(job.devices) == 1 else f"All {len(job.devices)} GPUs"
    return Finding(
        "never-used",
        f"{subject} stayed {_level(job.mean)} for {in_words(job.duration)}.",
        "Check that the program was built for GPUs and finds one (in PyTorch, torch.cuda.is_available())."
        " If it needs none, remove --gres=gpu or --gpus and use a CPU partition.",
        job.wasted,
    )


def unused_gpus(job: Activity, coverage: Coverage, limits: Thresholds) -> tuple[Finding | None, Activity]:
    work = _work(job, limits)
    unused = (job.device_means < limits.idle_percent) & (work <= max(BLIP, 0.02 * work.max()))
    # Only while others worked: the devices of a requeued job's other run are not spare ones.
    beside = (job.seconds * job.seconds[~unused].any(axis=0)).sum(axis=1)
    unused &= (beside >= 60 * limits.shortest_minutes) & (beside > job.seconds.sum(axis=1) / 2)
    if not unused.any():
        return None, job
    used = job.only(~unused)
    # One that was idle whenever it was measured may have worked when it was not.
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
        spare.wasted,
    )
    return finding, used


def _request_for(used: Activity, job: Activity) -> str:
    """The sbatch options that ask for the used devices alone."""
    per_node = Counter(device.node for device in used.devices)
    option = f"--gres=gpu:{max(per_node.values())}"
    if len(per_node) < len({device.node for device in job.devices}):
        return f"--nodes={len(per_node)} {option}"
    return option


def imbalance(job: Activity, limits: Thresholds) -> tuple[Finding | None, Activity]:
    if len(job.devices) == 1:
        return None, job
    means = job.device_means
    typical = int(np.argsort(means)[len(means) // 2])
    # The yardstick is the typical device, unless one alone does most of the work.
    leader = typical if means[typical] >= LAGGING * means.max() else int(means.argmax())
    together = np.minimum(job.seconds, job.seconds[leader])
    time = np.maximum(together.sum(axis=1), 1e-9)
    own, theirs = (job.use * together).sum(axis=1) / time, (job.use[leader] * together).sum(axis=1) / time
    lagging = (
        (time >= 60 * limits.shortest_minutes) & (theirs - own >= limits.imbalance_points) & (own < LAGGING * theirs)
    )
    if not lagging.any():
        return None, job
    fractions = np.array([device.fraction for device in job.devices])
    peers = job.only(~lagging)
    finding = Finding(
        "imbalance",
        f"{job.names(lagging)} averaged {own[lagging].mean():.0f}% while the rest averaged {peers.mean:.0f}%.",
        "Spread the work evenly: equal batches or model parts for each rank, and logging or evaluation off the"
        " critical path. If the same GPU lags in other jobs, tell the admins.",
        float(((theirs - own) * time * fractions)[lagging].sum() / 100),
    )
    return finding, peers
