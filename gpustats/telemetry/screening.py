"""Separates the series that we can read and store from those that we cannot."""

from dataclasses import dataclass, field

from gpustats.telemetry import dialects
from gpustats.telemetry.client import Series

# Four of these may share one PostgreSQL index entry, which holds about 2,700 bytes.
MAX_NAME_BYTES = 255
MAX_BYTES_PER_CHARACTER = 4
NAMING_LABELS = ("cluster", "cluster_name", *dialects.HOST_LABELS, "gpu", "gpu_id", "GPU_I_ID")
MAX_SHOWN_CHARACTERS = 40


@dataclass
class Screened:
    readable: list[Series] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by the subject of each series left out


def screen(result: list[Series]) -> Screened:
    """Sorts the series of a query's result. One with both histograms and numbers keeps its numbers."""
    screened = Screened()
    for series in result:
        labels = series["metric"]
        if reason := _why_too_long(labels):
            screened.reasons[_subject(labels)] = reason
            continue
        if "histogram" in series or "histograms" in series:
            screened.reasons[_subject(labels)] = "It holds native histograms in place of numbers."
            if "value" not in series and "values" not in series:
                continue
        screened.readable.append(series)
    return screened


def is_storable(labels: dialects.Labels) -> bool:
    return not _why_too_long(labels)


def _why_too_long(labels: dialects.Labels) -> str:
    """Returns why a label is too long to store, or "". Only those that describe the device are stored."""
    longest = max(map(len, labels.values()), default=0)
    if longest * MAX_BYTES_PER_CHARACTER <= MAX_NAME_BYTES:
        return ""  # nearly every series, which is spared the work below
    device = dialects.describe(labels, labels.get("__name__", "")).device
    for part, name in device._asdict().items():
        size = len(str(name).encode())
        if size > MAX_NAME_BYTES:
            return f"The label that names its {part} has {size:,} bytes, and the limit is {MAX_NAME_BYTES}."
    return ""


def _subject(labels: dialects.Labels) -> str:
    """Names a series by its metric and device, so that it counts once however many jobs pass through it."""
    pairs = [f'{name}="{_shortened(labels[name])}"' for name in NAMING_LABELS if name in labels]
    return labels.get("__name__", "") + "{" + ", ".join(pairs) + "}"


def _shortened(text: str) -> str:
    if len(text) <= MAX_SHOWN_CHARACTERS:
        return text
    half = MAX_SHOWN_CHARACTERS // 2
    return f"{text[:half]}…{text[-half:]}"
