"""Gives each partition of an AMD card its activity.

The exporter has one figure for the whole card, on partition 0. The other partitions have none, or a false 0.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from gpustats.accounting.samples import HIGHEST_VALID_PERCENT, Metric, Source
from gpustats.telemetry import amd, dialects
from gpustats.telemetry.client import Series

ACTIVITY = "gpu_gfx_activity"
BLANK = -1.0  # out of range: the partition is held, but unmeasured


@dataclass
class Scrape:
    """One card's partitions at one moment."""

    present: set[Source] = field(default_factory=set)
    activity: dict[str, float] = field(default_factory=dict)  # by partition id, where it is valid


def with_own_activity(result: list[Series]) -> list[Series]:
    """Returns a query's result, with one activity series for each partition in place of the exporter's."""
    kept = []
    labels_of: dict[Source, dict[str, str]] = {}
    scrapes: dict[tuple[str, str, float], Scrape] = defaultdict(Scrape)
    for series in result:
        source = _partition(series["metric"])
        is_activity = source is not None and amd.METRICS[series["metric"]["__name__"]] == Metric.UTILIZATION
        if not is_activity:
            kept.append(series)
        if source is None:
            continue
        labels_of[source] = series["metric"]
        device = source.device
        for moment, text in dialects.samples_of(series):
            if text == "NaN":
                continue  # VictoriaMetrics's staleness marker
            scrape = scrapes[device.node, device.uuid or device.gpu, moment]
            scrape.present.add(source)
            if is_activity and 0 <= float(text) <= HIGHEST_VALID_PERCENT:
                scrape.activity[device.instance] = float(text)

    samples: dict[Source, list[dialects.Sample]] = defaultdict(list)
    for (_, _, moment), scrape in sorted(scrapes.items()):
        for source, percent in _activity_of_each(scrape).items():
            samples[source].append((moment, str(percent)))
    for source, values in samples.items():
        kept.append({"metric": labels_of[source] | {"__name__": ACTIVITY}, "values": values})
    return kept


def is_partition(labels: dict[str, str]) -> bool:
    return _partition(labels) is not None


def _partition(labels: dict[str, str]) -> Source | None:
    """Returns the source that these labels name, if it is a partition."""
    if not amd.INDEX.fullmatch(labels.get(amd.PARTITION_LABEL, "")) or labels["__name__"] not in amd.METRICS:
        return None
    source = dialects.describe(labels, labels["__name__"])
    return source if source.device.is_partition else None


def _activity_of_each(scrape: Scrape) -> dict[Source, float]:
    """Returns each partition's activity: the exporter's figure for it, or else its part of the card's."""
    has_own_figures = any(percent for partition, percent in scrape.activity.items() if partition != amd.FIRST_PARTITION)
    if has_own_figures:
        return {source: scrape.activity.get(source.device.instance, BLANK) for source in scrape.present}
    card_percent = scrape.activity.get(amd.FIRST_PARTITION)
    if card_percent is None:
        return dict.fromkeys(scrape.present, BLANK)

    # A job that fills one partition of eight shows as 12% of the card, and must not be blamed for the other seven.
    held_fractions = {source.device.instance: source.device.fraction for source in scrape.present if source.job_id}
    held_fraction = sum(held_fractions.values())
    if not held_fraction or card_percent / held_fraction > HIGHEST_VALID_PERCENT:
        return dict.fromkeys(scrape.present, card_percent)  # partitions without a job are working too
    held_percent = card_percent / held_fraction
    return {source: held_percent if source.device.instance in held_fractions else 0.0 for source in scrape.present}
