"""Checks of Prometheus: that it answers, and holds GPU series which the filter finds."""

from django.conf import settings

from gpustats.accounting.durations import in_words
from gpustats.doctor.verdicts import Verdict, some
from gpustats.ledger.ingest import fetch
from gpustats.telemetry import live, probes
from gpustats.telemetry.client import prometheus
from gpustats.telemetry.selectors import Filter

MAX_SKEW_SECONDS = 10
RULES_FIX = "Run `gpustats export-files DIR`, add DIR/infra/gpu_utilization.yml to rule_files, and reload Prometheus."


def answers() -> Verdict:
    probes.clock_skew()
    return Verdict("ok", f"{prometheus().url} answers queries.")


def clock() -> Verdict:
    skew = probes.clock_skew()
    if abs(skew) <= MAX_SKEW_SECONDS:
        return Verdict("ok", f"Prometheus's clock is within {MAX_SKEW_SECONDS} s of this machine's.")
    direction = "ahead of" if skew > 0 else "behind"
    saw = f"Prometheus's clock is {in_words(abs(skew))} {direction} this machine's."
    # Past this, capture reads time that has not been scraped yet.
    return Verdict("fault" if abs(skew) > fetch.LAG else "warning", saw, "Run NTP on both machines.")


def exporters() -> Verdict:
    series_count = probes.utilization_series(Filter())
    down = probes.exporters_down()
    failing = f" Scrapes fail on {some(down)}." if down else ""
    restart = "Start the exporter there; Prometheus's Targets page gives each error."
    if series_count:
        saw = f"Prometheus has {series_count:,} series of GPU utilization.{failing}"
        return Verdict("warning", saw, restart) if down else Verdict("ok", saw)
    if others := probes.metric_names():
        saw = f"Prometheus has {some(others)}, but no GPU utilization."
        return Verdict("fault", saw, "Add DCGM_FI_DEV_GPU_UTIL to the exporter's counters file, and restart it.")
    saw = f"Prometheus has no GPU series from the last 5 minutes.{failing}"
    scrape = "Run dcgm-exporter on each GPU node, and add their port 9400 to Prometheus's scrape_configs."
    return Verdict("fault", saw, restart if down else scrape)


def label_filter() -> Verdict:
    filters = {settings.LIVE_FILTER: "GPU_METRICS_CLUSTER or GPU_METRICS_LABEL_FILTER"}
    filters.setdefault(settings.CAPTURE_FILTER, "GPU_METRICS_CAPTURE_LABEL_FILTER")
    sentences = []
    for chosen, setting in filters.items():
        if not chosen.matchers:
            continue
        series_count = probes.utilization_series(chosen)
        if not series_count:
            labels = dict.fromkeys(matcher.label for matcher in chosen.matchers)
            actual_values = "; ".join(map(_describe_values, labels))
            return Verdict(
                "fault", f"{chosen.text} matches no GPU series: {actual_values}.", f"Correct or unset {setting}."
            )
        sentences.append(f"{chosen.text} matches {series_count:,} series.")
    return Verdict("ok", " ".join(sentences) or "No filter is set, so every series is read.")


def _describe_values(label: str) -> str:
    values = probes.label_values(label)
    return f"their {label} is {some(map(repr, values))}" if values else f"they have no label {label}"


def rules(has_jobs: bool) -> Verdict:
    if not settings.LIVE_FILTER.suits_rules:
        return Verdict("note", "The filter names a label that the rules drop, so live figures come from raw series.")
    recorded = probes.recorded_rules(settings.LIVE_FILTER)
    if not recorded:
        return Verdict("warning", "The recording rules give no series (yet), so live figures are slower.", RULES_FIX)
    if has_jobs and (missing := set(live.RULES) - recorded):
        saw = f"Jobs are running, but the rules give no {some(missing)}."
        return Verdict("warning", saw, f"See Prometheus's Rules page for errors. {RULES_FIX}")
    if probes.OUR_RULE not in recorded:
        return Verdict("note", "The original's rules are loaded; they miss MIG and keep blank values.", RULES_FIX)
    return Verdict("ok", "The recording rules are loaded, and give series.")
