"""The check of which health counters the exporters publish."""

import time

from django.conf import settings

from gpustats.accounting.health import counters, signs
from gpustats.accounting.health.reasons import CHECK_TITLES
from gpustats.doctor import labelling
from gpustats.doctor.verdicts import Verdict, count, some
from gpustats.telemetry import health
from gpustats.telemetry.client import prometheus
from gpustats.telemetry.probes import LatestSample


def counters_published(samples: list[LatestSample]) -> Verdict:
    now = time.time()
    checks = health.checks_by_node(prometheus(), settings.CAPTURE_FILTER, now - signs.PERIOD, now)
    is_amd = {sample.device.node_key: labelling.is_amd(sample) for sample in samples}
    gaps = []
    wanted: set[str] = set()
    for check, title in CHECK_TITLES.items():
        names = health.names(*(counter for counter, given in counters.CHECKS.items() if given == check))
        lacking = {}
        for node_key in is_amd:
            choices = [name for name in names if (name in health.AMD) == is_amd[node_key]]
            if choices and not health.checks_of(checks, node_key) & check:
                lacking[node_key] = choices[0]
        if lacking:
            nodes = some(node for _, node in lacking)
            gaps.append(
                f"Cannot check {title} on {count(len(lacking), 'node')} ({nodes}): no {some(lacking.values())}."
            )
            wanted.update(lacking.values())
    if not gaps:
        return Verdict("ok", f"The health counters are there on {count(len(is_amd), 'node')}.")
    fix = f"Have the exporter's counters file list {some(wanted)}. Cards older than the A100 remap no rows."
    return Verdict("note", " ".join(gaps), fix)
