"""Each kind of sick card, and what only looks like one, from a real Prometheus to the reports."""

from datetime import date

import pytest

from gpustats.ledger import reviews, upkeep
from gpustats.ledger.health import judging
from gpustats.ledger.models import Job, Price
from gpustats.lib.errors import UserError
from tests.support.cluster import Device, cut, delay, relabel
from tests.support.health import (
    BAD_ROWS,
    REASONS,
    REMAP_FAILURE,
    REPLAYS,
    backfill,
    cards,
    hurt,
    ran,
    running_at,
    verdicts,
)
from tests.support.ledger import gpus, job, record
from tests.support.product import HOUR, expect, iso
from tests.support.product import MIDNIGHT as T
from tests.support.sensors import ENERGY, XID, sensor
from tests.support.services import write

OK = ("ok",)
END = 2 * HOUR
BLANK = 9223372036854775794


def findings(raw_id):
    return reviews.findings(Job.objects.get(raw_id=raw_id))


def one_card(node, metric, value, utilization=0, job_id="0", end=END):
    return ran(job_id, gpus(node), 0, end, utilization) + sensor(metric, job_id, Device(node, 0), 0, end, value)


def test_a_fatal_xid_hurts_the_job_on_the_card_and_the_next_but_not_the_one_before(source):
    Price.objects.create(per_gpu_hour=2, since=date(2020, 1, 1))
    series = ran("1", gpus("a", 2), 0, 1200, 0) + ran("2", gpus("a", 2), 1200, HOUR, lambda _, t: 90 * (t < 600))
    series += ran("3", gpus("a"), HOUR, END, 0) + ran("4", [Device("a", 1)], HOUR, END, 0)
    write(source, series + sensor(XID, "", Device("a", 0), 0, END, lambda t: 79 * (t > 1800)))
    record("3", T + HOUR, T + END)
    backfill(1)
    assert verdicts("a") == [("suspect", "xid"), OK]  # nothing says yet when the error was
    assert [finding.code for finding in findings("3")] == ["never-used"]

    backfill(0)
    sick, _ = cards("a")
    assert verdicts("a") == [("faulty", "xid"), OK]
    assert [(event["xid"], event["xidClass"]) for event in sick["events"]] == [(79, "fatal")]
    assert hurt(sick) == {"2", "3"}
    expect(sick["jobs"][0], displayId="3", gpuHours=1, cost=2, hurtGpuHours=(1, 0.01), hurtCost=(2, 0.02))
    expect(sick["jobs"][1], gpuHours=(4 / 3, 0.02), hurtGpuHours=(1, 0.02))  # two GPUs for half an hour
    (finding,) = Job.objects.get(raw_id="3").findings.all()
    assert finding.code == "hardware-error" and "fell off the bus" in finding.message
    expect(job("3"), grade=None, gradeReason="A sick GPU hurt the job.")
    assert [finding.code for raw_id in "14" for finding in findings(raw_id)] == ["never-used"] * 2


def test_what_xids_say_of_a_card(source):
    series = one_card("program", XID, lambda t: 31 * (t > 600))
    series += one_card("contained", XID, lambda t: 94 * (t > 600))
    series += one_card("rebooted", XID, lambda t: 79 * (600 < t < HOUR))
    series += one_card("overwritten", XID, lambda t: 0 if t < 600 else 48 if t < 700 else 45)
    series += one_card("old", XID, 79, utilization=90)
    series += one_card("blank", XID, lambda t: BLANK * (t > 600))
    write(source, series)
    backfill(0, 1)
    assert verdicts("program") == verdicts("rebooted") == verdicts("old") == verdicts("blank") == [OK]
    assert verdicts("contained") == [("suspect", "xid")]
    assert verdicts("overwritten") == [("faulty", "xid")]
    assert cards("old")[0]["events"] == []
    assert [event["xidClass"] for event in cards("program")[0]["events"]] == ["program"]


def test_counters_count_when_they_rise(source):
    series = one_card("new", BAD_ROWS, lambda t: t > HOUR + 10)
    series += one_card("many", "DCGM_FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", lambda t: t // 1500)
    series += one_card("old", BAD_ROWS, lambda t: BLANK if 1000 < t < 2000 else 4)
    series += one_card("link", REPLAYS, lambda t: max(t - 5000, 0) // 1)
    series += one_card("reset", REPLAYS, lambda t: 90_000 + t // 600 if t < HOUR else 3)
    series += one_card("failed", "DCGM_FI_DEV_ROW_REMAP_FAILED", lambda t: t > HOUR)
    for job_id, start, rows in (("1", 0, 2), ("2", HOUR, 3)):  # each job brings new series, and replicas repeat them
        churned = sensor(BAD_ROWS, job_id, Device("churn", 0), start, start + HOUR, rows)
        series += ran(job_id, gpus("churn"), start, start + HOUR, 90) + churned
        series += delay(relabel(churned, replica="b"), 7)
    write(source, series)
    backfill(0, 1)
    assert verdicts("new") == verdicts("churn") == [("suspect", "memory-errors")]
    assert verdicts("many") == [("faulty", "memory-errors")]
    assert verdicts("old") == verdicts("reset") == [OK]
    assert verdicts("link") == [("suspect", "pcie-errors")]
    assert verdicts("failed") == [("faulty", "remap-failure")]
    (churned,) = cards("churn")
    assert [event["message"] for event in churned["events"]] == [
        "Rows remapped after uncorrectable errors rose by 1, to 3."
    ]
    assert churned["unchecked"] == ["throttling", "remap failures", "PCIe replays"]
    assert hurt(churned) == set()  # its jobs did their work


def test_throttling(source):
    series = ran("1", gpus("peers", 2), 0, END, lambda index, _: 100 if index else 55)
    for node, clock, celsius in (("lone", 700, 90), ("limited", 1150, 76), ("told", 1300, 70)):
        device = Device(node, 0, cluster=node)
        series += ran("0", [device], 0, END, 95) + running_at("0", device, 0, END, clock, celsius)
    series += sensor(REASONS, "0", Device("told", 0, "told"), 0, END, 0x40)
    series += running_at("1", Device("peers", 0), 0, END, 1410, 60)
    series += running_at("1", Device("peers", 1), 0, END, 600, 55)  # a power brake
    series += ran("0", gpus("idle"), 0, END, 0) + running_at("0", Device("idle", 0), 0, END, 210, 88)
    for node, later_use in (("cooled", 95), ("resting", 0)):
        series += ran("0", gpus(node), 0, END, lambda _, t, later_use=later_use: 95 if t < HOUR else later_use)
        series += running_at("0", Device(node, 0), 0, END, lambda t: 500 if t < HOUR else 1410, 92)
    write(source, series)
    backfill(0, 1)
    throttled = ("suspect", "throttled")
    assert verdicts("peers") == [OK, throttled]
    assert verdicts("lone") == verdicts("told") == verdicts("resting") == [throttled]
    assert verdicts("limited") == verdicts("idle") == verdicts("cooled") == [OK]
    (event,) = cards("cooled")[0]["events"]
    expect(event, code="throttled", time=iso(T), end=iso(T + HOUR))
    assert [finding.code for finding in findings("1")] == ["hardware-error"]


def test_a_card_is_missing_only_from_a_node_that_still_reports(source):
    def as_card(series, number):
        return relabel(series, UUID=f"GPU-{number}")

    def idle(node, index, start, end, **options):
        return ran("0", [Device(node, index, **options)], start, end, 0)

    series = ran("1", gpus("lost"), 0, HOUR, 0) + ran("1", [Device("lost", 1)], 0, 1800, 90)
    series += idle("lost", 0, HOUR, END) + ran("0", gpus("down", 2), 0, HOUR, 0)
    series += cut(ran("0", gpus("rebooted", 2), 0, END, 0), T + 1000, T + 3000)
    for node in ("replaced", "left", "mig"):
        series += idle(node, 0, 0, END)
    series += idle("replaced", 1, 0, HOUR) + as_card(idle("replaced", 1, HOUR + 60, END), 1)
    series += as_card(idle("left", 1, 0, 1800) + idle("joined", 0, HOUR + 600, END), 2)
    series += idle("mig", 1, 0, 1800) + relabel(idle("mig", 1, HOUR + 600, END, mig=("3g.40gb", 1)), UUID="MIG-1")
    series += as_card(idle("shifted", 0, 0, 1800), 3)
    series += as_card(idle("shifted", 1, 0, 1800) + idle("shifted", 0, HOUR, END), 4)
    write(source, series)
    record("2", T + HOUR, T + END, nodes="lost")  # on the lost card, so nothing was measured
    backfill(1, 0)

    assert verdicts("lost") == [OK, ("faulty", "missing")]
    assert hurt(cards("lost")[1]) == {"1", "2"}
    assert verdicts("down") == [("unknown",)] * 2
    assert verdicts("rebooted") == [OK, OK]
    assert verdicts("replaced") == verdicts("mig") == [OK, ("unknown",), OK]
    assert verdicts("left") == verdicts("joined") == [OK]
    assert [place["node"] for place in cards("joined")[0]["places"]] == ["left", "joined"]
    assert {card["uuid"]: card["state"] for card in cards("shifted")} == {"GPU-3": "faulty", "GPU-4": "ok"}


def test_a_faulty_card_that_is_moved_does_not_hurt_the_jobs_of_its_successor(source):
    def broken(node, job_id, start, end):
        flag = sensor(REMAP_FAILURE, job_id, Device(node, 0), start, end, 1)
        return relabel(ran(job_id, gpus(node), start, end, 0) + flag, UUID="GPU-1")

    write(source, broken("a", "1", 0, 1800) + broken("b", "0", 5000, END) + ran("2", gpus("a"), HOUR, END, 0))
    backfill(0, 1)
    assert (verdicts("a"), verdicts("b")) == ([OK], [("faulty", "remap-failure")])
    assert hurt(cards("b")[0]) == {"1"}


def test_cards_without_uuids_and_mig_instances_are_one_card_each(source):
    series = relabel(ran("0", gpus("zeros", 2), 0, HOUR, 0), UUID="GPU-00000000-0000-0000-0000-000000000000")
    instances = [Device("mig", 0, mig=("3g.40gb", number)) for number in (1, 2)]
    series += ran("1", instances[:1], 0, HOUR, 0) + ran("2", instances[1:], 0, HOUR, 0)
    write(source, series + sensor(REMAP_FAILURE, "1", instances[0], 0, HOUR, 1))
    backfill(0)
    assert [card["uuid"] for card in cards("zeros")] == ["zeros:0", "zeros:1"]
    (card,) = cards("mig")
    assert (card["state"], hurt(card)) == ("faulty", {"1", "2"})


def test_amds_error_counter(source):
    labels = {"hostname": "amd", "instance": "amd:5000", "gpu_id": "0", "card_model": "AMD Instinct MI300X"}
    moments = range(T + 5, T + HOUR, 30)
    activity = labels | {"__name__": "gpu_gfx_activity"}, [(t, 0) for t in moments]
    errors = labels | {"__name__": "amd_gpu_ecc_uncorrect_total"}, [(t, t > T + 1000) for t in moments]
    write(source, [activity, errors])
    backfill(0)
    assert verdicts("amd") == [("suspect", "memory-errors")]


def test_a_frozen_exporter_makes_its_cards_unknown_until_it_thaws(source):
    series = one_card("frozen", ENERGY, lambda t: 1 + min(t, HOUR), utilization=80)
    series += one_card("thawed", ENERGY, lambda t: 1 + (t if t > HOUR else min(t, 600)), utilization=80)
    write(source, series)
    backfill(0, 1)
    assert (verdicts("frozen"), verdicts("thawed")) == ([("unknown", "frozen")], [OK])
    assert [event["code"] for event in cards("thawed")[0]["events"]] == ["frozen"]


def test_a_repair_clears_old_evidence_but_not_new(source, set_clock):
    series = one_card("stuck", REMAP_FAILURE, lambda t: t > 600) + one_card("stuck", XID, lambda t: 79 * (t > 600))
    series = cut(series, T + HOUR, T + HOUR + 1500)  # a reboot
    series += one_card("again", XID, lambda t: 0 if t < 600 else 79 if t < 5000 else 48)
    series += ran("0", gpus("hot"), 0, END, 95) + running_at("0", Device("hot", 0), 0, END, 400, 93)
    write(source, series)
    backfill(0)
    set_clock(T + HOUR)
    for node in ("stuck", "again", "hot"):
        judging.mark_repaired(cards(node)[0]["uuid"], "root", "Reseated.")
        assert verdicts(node) == [OK]
    expect(cards("hot")[0]["events"][0], code="repaired", time=iso(T + HOUR))
    assert cards("hot")[0]["events"][0]["message"] == "Marked repaired by root. Reseated."

    set_clock(T + 5 * HOUR)
    backfill(1)
    assert verdicts("stuck") == [OK]
    assert (verdicts("again"), verdicts("hot")) == ([("faulty", "xid")], [("suspect", "throttled")])
    with pytest.raises(UserError, match="There is no card"):
        judging.mark_repaired("GPU-none", "root")


def test_failures_count_against_a_node_only_if_several_users_have_them_there_alone(source):
    nodes = ("bad", "array", "careless", "good", "cleared")
    write(source, [series for node in nodes for series in ran("0", gpus(node), 0, HOUR, 0)])
    jobs = [("good", user, "COMPLETED") for user in "abcdef" * 2]
    jobs += [(node, user, "FAILED") for node in ("bad", "cleared") for user in "abc" * 2]
    jobs += [("cleared", "d", "COMPLETED")] * 5 + [("bad", "a", "COMPLETED")]
    jobs += [("array", "x", "FAILED")] * 20 + [("array", "d", "FAILED"), ("array", "e", "COMPLETED")]
    jobs += [("good", user, "COMPLETED") for user in "abcghijklmn"]
    jobs += [(node, user, "FAILED") for node in ("careless", "elsewhere") for user in "pq" * 3]
    for number, (node, user, state) in enumerate(jobs, 1):
        record(str(number), T + 10 * number, T + 10 * number + 5, nodes=node, user=user, state=state)
    backfill(0)
    assert verdicts("bad") == [("suspect", "repeated-failures")]
    assert "6 of the last 7 jobs on its node failed, from 3 users" in cards("bad")[0]["reasons"][0]["message"]
    assert [verdicts(node) for node in nodes[1:]] == [[OK]] * 4

    judging.mark_repaired(cards("bad")[0]["uuid"], "root")
    upkeep.catch_up()
    assert verdicts("bad") == [OK]
