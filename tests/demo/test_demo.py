"""The simulated cluster is one that could exist, and `gpustats demo` serves it."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from gpustats.demo import faults, slurm_records, slurmrestd
from gpustats.demo.hardware import CLUSTER, NODES, SHARDS_PER_CARD
from gpustats.demo.run import Kind
from gpustats.demo.series import DAY
from gpustats.demo.simulation import samples
from gpustats.demo.workload import HOUR, IDS_PER_HOUR, LANES, example_run, runs_between
from jobs.arrays import waiting_id
from tests.support.demo import demo, options
from tests.support.product import PROGRAM, iso
from tests.support.services import LOCAL, free_port

T = 20_500 * DAY
UTILIZATION = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"


@pytest.fixture(scope="module")
def month():
    return runs_between(T, T + 30 * DAY)


def first(kind):
    """A first run of that kind, on the devices that are sure to have one."""
    devices = next(lane.devices for lane in LANES if lane.opener is kind)
    return next(run for run in runs_between(T, T + DAY) if (run.kind, run.devices, run.restarts) == (kind, devices, 0))


def readings(run, metric=UTILIZATION):
    """A row for each of the run's devices."""
    rows = defaultdict(list)
    for series in samples(run.start, run.end):
        if series.labels["__name__"] == metric and series.labels.get("hpc_job") == str(run.job_id):
            rows[series.labels["UUID"]] += list(series.values[~np.isnan(series.values)])
    return np.array(list(rows.values()))


def flat(all_series):
    return sorted(
        (name, time, bits)
        for series in all_series
        for name in [str(sorted(series.labels.items()))]
        for time, bits in zip(series.times.tolist(), series.values.view(np.uint64).tolist(), strict=True)
    )


def eventually(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.2)
    return result


def query(running, promql):
    url = f"{running.prometheus_url}/api/v1/query?" + urllib.parse.urlencode({"query": promql})
    return json.load(LOCAL.open(url))["data"]["result"]


def processes_in(folder):
    return [link for link in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(link) == str(folder / "demo")]


def refusal(folder, *arguments, **settings):
    done = subprocess.run([PROGRAM, "demo", *arguments], capture_output=True, **options(folder, **settings))
    assert done.returncode != 0
    assert len(done.stderr.strip().splitlines()) == 1, done.stderr
    return done.stderr


def test_no_device_is_double_booked(month):
    changes = defaultdict(list)
    for run in month:
        shards = 1 if run.kind is Kind.SHARED else SHARDS_PER_CARD
        for device in run.devices:
            changes[device] += [(run.start, shards), (run.end, -shards)]
    assert set(changes) == {device for node in NODES if not node.drain_reason for device in node.devices()}
    assert max(np.cumsum([step for _, step in sorted(steps)]).max() for steps in changes.values()) == SHARDS_PER_CARD


def test_job_ids_rise_with_submission_and_only_a_requeue_repeats_one(month):
    for run in month:
        assert run.first_submit <= run.submit < run.start < run.end
        assert run.job_id % IDS_PER_HOUR < IDS_PER_HOUR / 2  # far from the next hour's ids
    for earlier, later in pairwise(month):
        assert earlier.first_submit <= later.first_submit
        assert earlier.job_id < later.job_id or (earlier.final_state, later.restarts) == ("REQUEUED", 1)


def test_a_range_has_the_same_jobs_however_it_is_asked_for(month):
    start, end = T + 5 * DAY + 1234, T + 5 * DAY + 5678
    assert runs_between(start, end) == [run for run in month if run.submit <= end and run.end > start]


def test_any_twelve_hours_hold_a_whole_job_of_every_kind(month):
    for start in range(T, T + 29 * DAY, 7 * HOUR):
        assert {run.kind for run in month if start <= run.start and run.end <= start + 12 * HOUR} == set(Kind)


def test_most_gpu_time_is_healthy_and_some_is_free(month):
    hours = Counter()
    for run in month:
        if run.kind is not Kind.SHARED:
            hours[run.kind] += (run.end - run.start) / HOUR * sum(device.fraction for device in run.devices)
    assert hours[Kind.HEALTHY] > 0.6 * hours.total()
    assert 0.6 < hours.total() / (sum(node.cards for node in NODES) * 30 * 24) < 0.9


def test_there_is_always_a_running_job_to_show():
    for now in range(T, T + 10 * DAY, 4321):
        run = example_run(now)
        assert run.start + 600 < now < run.end - 1200


@pytest.mark.slow
def test_samples_are_the_same_however_time_is_cut():
    cuts = [T - 600, T - 77.7, T, T + 0.001, T + 31, T + 600]
    parts = [series for start, end in pairwise(cuts) for series in samples(start, end)]
    assert flat(parts) == flat(samples(cuts[0], cuts[-1]))


def test_another_process_simulates_the_same_samples():
    script = f"""if True:
        import sys
        from gpustats.demo import remote_write, simulation
        sys.stdout.buffer.write(remote_write.encode(simulation.samples({T}, {T + 600})))"""
    encoded, encoded_again = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert len(encoded) > 100_000
    assert encoded == encoded_again


def test_a_series_ends_with_a_staleness_marker_even_across_midnight():
    points = defaultdict(list)
    for series in samples(T - 6 * HOUR, T + 6 * HOUR):
        points[frozenset(series.labels.items())] += zip(series.times, np.isnan(series.values), strict=True)
    for labels, series in points.items():
        is_counter = dict(labels)["__name__"] in faults.counters(None, np.zeros(0))
        for (at, stale), (following, _) in pairwise([*series, (T + 6 * HOUR, False)]):
            assert stale or 0 < following - at < (240.01 if is_counter else 30.01)


def test_wasteful_jobs_waste_in_the_way_that_their_kind_says():
    assert readings(first(Kind.NEVER_USED)).max() == 0
    assert sorted(readings(first(Kind.UNUSED_GPUS)).max(axis=1) > 0) == [False, False, False, True]
    late, hung = readings(first(Kind.IDLE_START)), readings(first(Kind.IDLE_END))
    assert late[:, :60].max() == 0 and late[:, -60:].mean() > 0.7
    assert hung[:, -60:].max() == 0 and hung[:, :60].mean() > 0.7
    assert 0.3 < (readings(first(Kind.STALLS)) == 0).mean() < 0.6
    lagging, *peers = sorted(readings(first(Kind.IMBALANCE)).mean(axis=1))
    assert lagging < min(peers) / 2
    assert readings(first(Kind.OVERSIZED)).max() < 0.25
    assert readings(first(Kind.OVERSIZED), "DCGM_FI_DEV_FB_USED").max() < 9000
    assert sorted(readings(first(Kind.HARDWARE_ERROR), "DCGM_FI_DEV_XID_ERRORS")[:, -1]) == [0, 0, 0, 48]
    unseen = first(Kind.LOW_COVERAGE)
    assert readings(unseen).shape[1] * 30 < 0.4 * (unseen.end - unseen.start)


def test_slurm_tells_a_requeued_job_as_it_unfolds():
    run = first(Kind.REQUEUED)
    again = next(other for other in runs_between(run.end, run.end) if other.job_id == run.job_id)

    def states(now):
        queued = [job["job_state"] for job in slurm_records.queue(now) if job["job_id"] == run.job_id]
        history = slurm_records.history(T - DAY, T + 2 * DAY, now)
        return queued, [job["state"]["current"] for job in history if job["job_id"] == run.job_id]

    assert states(run.submit - 1) == ([], [])
    assert states(run.submit) == (["PENDING"], ["PENDING"])
    assert states(run.start) == (["RUNNING"], ["RUNNING"])
    assert states(run.end) == (["PENDING"], ["REQUEUED", "PENDING"])
    assert states(again.end + HOUR) == ([], ["REQUEUED", again.final_state])


def test_a_requeued_job_moves_to_another_account():
    run = first(Kind.REQUEUED)
    records = [job for job in slurm_records.history(T - DAY, T + 2 * DAY, T + 2 * DAY) if job["job_id"] == run.job_id]
    assert len({job["account"] for job in records}) == 2
    assert {job["user"] for job in records} == {run.user}


def test_an_array_is_always_waiting_and_its_waiting_tasks_are_one_record():
    for now in range(T, T + DAY, 1234):
        waiting = defaultdict(list)
        for run in runs_between(now, now):
            if run.task is not None and now < run.start:
                waiting[run.array_id].append(run.task)
        expected = {array_id: f"{array_id}_[{tasks[0]}-{tasks[-1]}]" for array_id, tasks in waiting.items()}
        queued = [job for job in slurm_records.queue(now) if job["array_job_id"] and job["job_state"] == "PENDING"]
        accounted = [job for job in slurm_records.history(now, now, now) if job["array"]["task"]]
        assert expected
        assert {job["job_id"]: waiting_id(job["job_id"], job["array_task_string"]) for job in queued} == expected
        assert {job["job_id"]: waiting_id(job["job_id"], job["array"]["task"]) for job in accounted} == expected


def test_one_exporter_is_dead_but_for_three_minutes_of_each_hour():
    on_node = [series for series in samples(T, T + HOUR) if series.labels["instance"] == "gpu09:9400"]
    (up,) = [series for series in on_node if series.labels["__name__"] == "up"]
    assert up.values.tolist() == [1] * 6 + [0] * 114
    assert (
        max(series.times[~np.isnan(series.values)].max(initial=0) for series in on_node if series is not up) < T + 180
    )


def test_the_slurm_stand_in_serves_its_jobs_to_the_holder_of_the_token():
    now = int(time.time())
    with slurmrestd.serving(now - DAY) as settings:

        def get(path, token=settings["SLURM_API_TOKEN"]):
            url = f"http://127.0.0.1:{settings['SLURM_SERVER_PORT']}{path}"
            return json.load(LOCAL.open(urllib.request.Request(url, headers={"X-SLURM-USER-TOKEN": token})))

        assert get("/slurm/v0.0.38/ping")["pings"][0]["ping"] == "UP"
        run = example_run(now)
        job = next(job for job in get("/slurm/v0.0.38/jobs")["jobs"] if job["job_id"] == run.job_id)
        assert (job["user_name"], job["job_state"]) == (run.user, "RUNNING")
        assert f"gres/gpu={len(run.devices)}," in job["tres_alloc_str"]
        window = urllib.parse.urlencode({"start_time": iso(now - 2 * HOUR)[:-1], "end_time": iso(now - HOUR)[:-1]})
        listed = [job["job_id"] for job in get(f"/slurmdb/v0.0.38/jobs?{window}")["jobs"]]
        runs = runs_between(now - 2 * HOUR, now - HOUR)
        assert [run.job_id for run in runs if run.job_id in listed] == listed
        assert {run.job_id for run in runs if run.task is None or run.start <= now} <= set(listed)
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get("/slurm/v0.0.38/jobs", token="wrong")
        with pytest.raises(urllib.error.HTTPError, match="400"):
            get("/slurmdb/v0.0.38/jobs?start_time=soon")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--hours", "0"], "--hours"), (["--bind", "3020"], "--bind"), (["--bind", "127.0.0.1:99999"], "--bind")],
)
def test_a_bad_option_is_named(tmp_path, arguments, cause):
    assert cause in refusal(tmp_path, *arguments)


def test_a_missing_prometheus_is_named(tmp_path):
    assert "apt install prometheus" in refusal(tmp_path, PATH=str(tmp_path))


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in refusal(tmp_path, "--bind", f"127.0.0.1:{port}")


def test_the_demo_serves_the_simulated_cluster_stops_cleanly_and_starts_again(tmp_path):
    (tmp_path / ".env").write_text("GPU_METRICS_CLUSTER=elsewhere\n")
    theirs = {"SLURM_JOB_METRICS_DATABASE_URL": f"postgres://nobody@127.0.0.1:{free_port()}/theirs"}
    now = time.time()
    finished = [
        run
        for run in runs_between(now - 3 * HOUR, now)
        if now - 2.8 * HOUR < run.start and run.end < now - 300 and run.kind is Kind.HEALTHY
        if run.nodes[0].name not in ("gpu08", "gpu09", "dev01")  # they have outages, or no job labels
    ]
    assert finished

    def check_figures(running):
        for run in finished:
            (job,) = running.get(f"/api/v1/jobs?job_id={run.job_id}")["results"]
            cards = sum(device.fraction for device in run.devices)
            assert (job["cluster"], job["gpuCount"]) == (CLUSTER, len(run.devices))
            assert job["totals"]["gpuHours"] == pytest.approx(cards * (run.end - run.start) / HOUR, abs=cards / 100)
            assert job["totals"]["avgUtilization"] == pytest.approx(readings(run).mean() * 100, abs=0.6)

    with demo(3, tmp_path, **theirs) as running:
        check_figures(running)
        assert any("_[" in job["displayId"] for job in running.get("/api/v1/jobs?state=PENDING")["results"])
        paths = re.findall(rf"curl .* '{running.url}(/.*)'", running.output)
        assert len([running.get(path) for path in paths]) == 4
        eventually(lambda: running.get(paths[0])["data"]["source"] == "prometheus")
        eventually(lambda: query(running, "job:gpu_utilization:current_avg"))
        alerts = eventually(lambda: query(running, "ALERTS{alertstate='firing'}"))
        assert [alert["metric"]["instance"] for alert in alerts] == ["gpu06:9100"]
        ready = time.time()
        eventually(lambda: query(running, f"timestamp(node_load1) > {ready}"))
        assert "already running" in refusal(tmp_path, "--bind", f"127.0.0.1:{free_port()}")
        assert processes_in(tmp_path)
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait() == 0
        assert running.process.stdout.read() == ""
        eventually(lambda: not processes_in(tmp_path))

    with demo(1, tmp_path, **theirs) as running:
        check_figures(running)
    assert running.process.returncode == 0
    eventually(lambda: not processes_in(tmp_path))


def test_a_killed_demo_leaves_no_process(tmp_path):
    with demo(1, tmp_path) as running:
        assert processes_in(tmp_path)
        running.process.kill()
        eventually(lambda: not processes_in(tmp_path))


def test_ctrl_c_during_start_up_is_quiet_and_leaves_no_process(tmp_path):
    command = [PROGRAM, "demo", "--bind", f"127.0.0.1:{free_port()}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options(tmp_path)) as process:
        eventually(lambda: processes_in(tmp_path))
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == ""
    assert process.returncode == 0
    eventually(lambda: not processes_in(tmp_path))
