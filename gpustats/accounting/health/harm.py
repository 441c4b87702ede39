"""Decides whether a card's illness hurt a job, and for how long."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gpustats.accounting.findings.kinds import Finding
from gpustats.accounting.health import spans
from gpustats.accounting.health.reasons import Illness, Reason, State
from gpustats.accounting.health.signs import PERIOD, Place
from gpustats.accounting.health.spans import Span
from gpustats.accounting.measurements import Measurement

SLACK_SECONDS = 120  # a card's last minute is rounded up, and its last reading held for a while
ROUNDING_SECONDS = 0.001
MOST_IDLE_PART = 0.25  # of its time on a sick card, for a job that the card did not hurt after all
FINDING_CODE = "hardware-error"


class Allocation(Protocol):
    """What is needed here of a run's hold."""

    start: float
    end: float
    devices: float
    cards: float | None
    run_id: int | None


class Stint(NamedTuple):
    """What a job held and did."""

    measurements: list[Measurement]
    holds: Sequence[Allocation]
    has_failed: bool


class Harm(NamedTuple):
    place: Place
    reason: Reason
    message: str
    start: float
    end: float
    gpu_seconds: float  # of all the job's GPUs, since they wait for the sick one


def find(stint: Stint, illnesses: list[Illness]) -> list[Harm]:
    harms = []
    for illness in illnesses:
        rule = _while_missing if illness.reason == Reason.MISSING else _while_on_card
        if hurt := rule(stint, illness):
            harms.append(Harm(illness.place, illness.reason, illness.message, *hurt, _gpu_seconds(stint, hurt)))
    return sorted(harms, key=lambda harm: harm.start)


def _on_card(measurement: Measurement, place: Place) -> list[Span]:
    if (measurement.cluster, measurement.node) != (place.cluster, place.node):
        return []
    return [Span(start, end) for device, start, end in measurement.stretches() if device.split(".")[0] == place.gpu]


def _while_on_card(stint: Stint, illness: Illness) -> Span | None:
    sick = Span(illness.start, illness.end)
    times = []
    idle_seconds = 0.0
    for measurement in stint.measurements:
        on_card = _on_card(measurement, illness.place)
        overlapping = [span for span in on_card if span.start < sick.end and sick.start <= span.end + ROUNDING_SECONDS]
        if overlapping:
            times += overlapping
            idle_part = measurement.idle_seconds / measurement.gpu_seconds if measurement.gpu_seconds else 1
            idle_seconds += measurement.seen_seconds - (1 - idle_part) * measurement.device_seconds
    if not times:
        return None
    times = spans.joined(times)
    start = max(times[0].start, sick.start)
    hurt = Span(start, max(min(times[-1].end, sick.end), start))
    seconds = spans.seconds_within(times, *sick)

    if illness.reason == Reason.THROTTLED:
        # A period is judged whole, and may have begun with the end of an earlier job.
        return hurt if seconds >= min(PERIOD, times[-1].end - times[0].start - ROUNDING_SECONDS) else None
    broke_under_it = illness.state == State.FAULTY and times[0].start < sick.start
    did_its_work = idle_seconds < MOST_IDLE_PART * seconds
    return hurt if broke_under_it or stint.has_failed or not did_its_work else None


def _while_missing(stint: Stint, illness: Illness) -> Span | None:
    """A missing card has no job label. It hurt the job that it vanished from, and any that was then a GPU short."""
    sick = Span(illness.start, illness.end)
    ends = []
    for measurement in stint.measurements:
        for span in _on_card(measurement, illness.place):
            if abs(span.end - sick.start) <= SLACK_SECONDS and not _goes_on(stint, illness.place, span.end):
                ends.append(_end_of_run(stint, measurement.run_id))
    if ends:
        return Span(sick.start, max(min(max(ends), sick.end), sick.start))

    short = [hold for hold in stint.holds if sick.start <= hold.start < sick.end and _is_short(stint, hold.run_id)]
    if not short:
        return None
    return Span(min(hold.start for hold in short), min(max(hold.end for hold in short), sick.end))


def _goes_on(stint: Stint, place: Place, moment: float) -> bool:
    """Returns whether the job is on the card just after a moment, as when a measurement ends with its hour."""
    times = [span for measurement in stint.measurements for span in _on_card(measurement, place)]
    return any(span.start <= moment + ROUNDING_SECONDS < span.end for span in times)


def _end_of_run(stint: Stint, run_id: int | None) -> float:
    ends = [hold.end for hold in stint.holds if hold.run_id == run_id]
    return max(ends or [measurement.last for measurement in stint.measurements if measurement.run_id == run_id])


def _is_short(stint: Stint, run_id: int | None) -> bool:
    """Returns whether a run was seen on fewer devices than it held. One that was too brief to be seen must fail."""
    holds = [hold for hold in stint.holds if hold.run_id == run_id]
    seen: set[tuple[str, str]] = set()
    for measurement in stint.measurements:
        if measurement.run_id == run_id:
            seen.update((measurement.node, device) for device, _, _ in measurement.stretches())
    is_brief = max(hold.end - hold.start for hold in holds) < PERIOD
    return len(seen) < round(sum(hold.devices for hold in holds)) and (stint.has_failed or not is_brief)


def _gpu_seconds(stint: Stint, hurt: Span) -> float:
    """Returns the job's billable GPU time within a span."""
    seconds = sum((hold.cards or 0) * spans.seconds_within([Span(hold.start, hold.end)], *hurt) for hold in stint.holds)
    for measurement in stint.measurements:
        if not measurement.is_allocated and measurement.last > measurement.first:
            whole = Span(measurement.first, measurement.last)
            part = spans.seconds_within([whole], *hurt) / (whole.end - whole.start)
            seconds += part * measurement.gpu_seconds * measurement.share
    return seconds


def in_place_of_blame(findings: list[Finding], harms: list[Harm]) -> list[Finding]:
    """Returns a hurt job's one finding. The idle time that would have been blamed on it is the card's."""
    if not harms:
        return findings
    first = harms[0]
    idle_seconds = sum(finding.gpu_seconds for finding in findings)
    message = f"GPU {first.place.gpu} on {first.place.node} was sick, so this job's use is not judged. {first.message}"
    if others := len({harm.place.card for harm in harms}) - 1:
        message += f" The job had {others + 1} sick GPUs in all."
    nodes = ",".join(sorted({harm.place.node for harm in harms}))
    advice = f"There is nothing to change in the job. Tell the admins, and submit again with --exclude={nodes}."
    return [Finding(FINDING_CODE, message, advice, min(idle_seconds, sum(harm.gpu_seconds for harm in harms)))]
