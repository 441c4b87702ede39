"""What to tell a site whose job labels are wrong. dcgm-exporter gets them from our hooks, AMD's from AMD's prolog."""

from collections.abc import Iterable

from gpustats.accounting.devices import Device
from gpustats.telemetry import dialects
from gpustats.telemetry.probes import LatestSample

MIN_DCGM_EXPORTER = "3.3.6-3.4.2"
MIN_DCGM_EXPORTER_FOR_MIG = "4.5.3-4.8.2"

HOOKS_LOG = "`journalctl -t gpustats-hooks`"
MIG_VERSION_FIX = f"MIG instances need dcgm-exporter {MIN_DCGM_EXPORTER_FOR_MIG} or later."
NVIDIA_SETUP_FIX = (
    f"Install the hooks, and give dcgm-exporter ({MIN_DCGM_EXPORTER} or later) DCGM_HPC_JOB_MAPPING_DIR;"
    " docs/admin/compute-nodes.md says how."
)
AMD_SETUP_FIX = (
    "For AMD GPUs, have Slurm run AMD's own slurm-prolog.sh and slurm-epilog.sh, with PrologFlags=Alloc;"
    " docs/admin/compute-nodes.md says how."
)


def is_amd(series: LatestSample) -> bool:
    return series.name in dialects.AMD


def is_mig(series: LatestSample) -> bool:
    return series.device.is_mig


def devices(all_series: Iterable[LatestSample]) -> set[Device]:
    """Returns the series' devices. A card does not count beside its instances."""
    reporting = {series.device for series in all_series}
    partitioned = {device.card for device in reporting if device.instance}
    return {device for device in reporting if device.instance or device.card not in partitioned}


def amd_nodes(all_series: Iterable[LatestSample]) -> set[str]:
    """Returns the nodes that AMD's exporter reports on, in lower case."""
    return {series.device.node.lower() for series in all_series if is_amd(series)}


def label_names(all_series: Iterable[LatestSample]) -> str:
    """Returns what these series' exporters call the job label."""
    names = {"job_id" if is_amd(series) else "hpc_job" for series in all_series}
    return " or ".join(sorted(names))


def setup_fix(unlabelled: list[LatestSample]) -> str:
    """Says how to get job labels onto these series."""
    fixes = []
    if not all(map(is_amd, unlabelled)):
        fixes.append(NVIDIA_SETUP_FIX)
    if any(map(is_mig, unlabelled)):
        fixes.append(MIG_VERSION_FIX)
    if any(map(is_amd, unlabelled)):
        fixes.append(AMD_SETUP_FIX)
    return " ".join(fixes)


def bad_label_fix(mislabelled: list[LatestSample]) -> str:
    """Says how to get raw ids into these series' job labels."""
    fixes = []
    if not all(map(is_amd, mislabelled)):
        fixes.append("Have the mapping files hold the raw $SLURM_JOB_ID, one a line, as the hooks' do.")
    if any(map(is_amd, mislabelled)):
        fixes.append("Have AMD's prolog write the raw $SLURM_JOB_ID, as the one that comes with its exporter does.")
    return " ".join(fixes)
