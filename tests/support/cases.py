"""Jobs with known figures, published the ways real exporters publish them."""

from tests.support.cluster import Run, cut, delay, overwrite, publish, relabel
from tests.support.ledger import gpus, hours
from tests.support.product import HOUR
from tests.support.product import MIDNIGHT as T

UTIL = "DCGM_FI_DEV_GPU_UTIL"
CASES = {}


def case(name, series, **jobs):
    """Each keyword is job_<id> or job_<id>_<cluster>, with the figures that job must get."""
    CASES[name] = (series, jobs)


def one_hour(job, devices, utilization, **options):
    return publish([Run(job, devices, T, T + HOUR, utilization, **options)])


def points(value):
    return value, 0.6


case(
    "two nodes, uneven GPUs",
    one_hour("1", gpus("a1", 2) + gpus("a2", 2), lambda gpu, t: [90, 80, 70, 0][gpu], memory_pct=25),
    job_1=dict(
        gpuCount=4, nodeNames=["a1", "a2"], gpuHours=hours(4, 4), avgUtilization=points(60), grade="D",
        wastedGpuHours=hours(1.6, 4), idleGpuHours=hours(1), energyKwh=(1.2, 0.02), avgMemoryPct=points(25),
        coveragePct=(100, 1), isComplete=True,
    ),
)  # fmt: skip
case(
    "a 90-second job between two 5-minute marks",
    publish([Run("2", gpus("b1"), T + 60, T + 150, 95)]),
    job_2=dict(gpuHours=hours(0.025), avgUtilization=points(95), grade=None),
)
case(
    "pauses in step with a 5-minute clock",
    one_hour("3", gpus("c1"), lambda gpu, t: 0 if (t + 30) % 300 < 60 else 100),
    job_3=dict(avgUtilization=points(80), idleGpuHours=hours(0.2)),
)
case(
    "nodes scraped at different intervals weigh the same",
    one_hour("4", gpus("d1", interval=15) + gpus("d2", interval=120), lambda gpu, t: [100, 0][gpu]),
    job_4=dict(gpuHours=hours(2, 5), avgUtilization=(50, 1.2)),
)
case(
    "exporter upgraded mid-job: Hostname becomes hostname",
    publish([Run("5", gpus("e1", 2), T, T + 1800, 40)])
    + relabel(publish([Run("5", gpus("e1", 2), T + 1800, T + HOUR, 80)]), ("Hostname",), hostname="{Hostname}"),
    job_5=dict(gpuCount=2, nodeNames=["e1"], gpuHours=hours(2, 2), avgUtilization=points(60)),
)
case(
    "every node calls itself localhost",
    relabel(one_hour("6", gpus("f1") + gpus("f2"), 70), Hostname="localhost"),
    job_6=dict(gpuCount=2, nodeNames=["f1", "f2"], gpuHours=hours(2, 2)),
)
case(
    "MIG instances are parts of a card",
    one_hour("7", gpus("g1", mig=("3g.40gb", 1)), 90, watts=350)
    + one_hour("8", gpus("g1", mig=("1g.10gb", 9)), 10, watts=350),
    job_7=dict(gpuCount=1, gpuHours=hours(3 / 7), avgUtilization=points(90), energyKwh=(0.15, 0.003)),
    job_8=dict(gpuCount=1, gpuHours=hours(1 / 7), avgUtilization=points(10), energyKwh=(0.05, 0.003)),
)
case(
    "two jobs share a GPU for half an hour",
    one_hour("9", gpus("h1"), 60) + publish([Run("10", gpus("h1"), T + 900, T + 2700, 60)]),
    job_9=dict(gpuHours=hours(0.75), energyKwh=(0.225, 0.005), avgUtilization=points(60), isShared=True),
    job_10=dict(gpuHours=hours(0.25), energyKwh=(0.075, 0.005), isShared=True),
)
case(
    "two replicas scrape the same exporter",
    relabel(one_hour("11", gpus("i1", 2), 75), replica="a")
    + delay(relabel(one_hour("11", gpus("i1", 2), 75), replica="b"), 11),
    job_11=dict(gpuCount=2, gpuHours=hours(2, 2), energyKwh=(0.6, 0.01), isShared=False),
)
case(
    "blank values and spikes are missing data",
    overwrite(
        overwrite(one_hour("12", gpus("j1"), 20, all_metrics=False), UTIL, T + 600, T + 1200, 9223372036854775794),
        UTIL, T + 2400, T + 2430, 183_000,
    ),
    job_12=dict(avgUtilization=points(20), gpuHours=hours(50 / 60, 2), coveragePct=(83.3, 2.5)),
)  # fmt: skip
case(
    "an exporter outage is not idleness",
    cut(one_hour("13", gpus("k1"), 90), T + 1200, T + 2400),
    job_13=dict(avgUtilization=points(90), gpuHours=hours(2 / 3, 2), idleGpuHours=(0, 0), coveragePct=(66.7, 2.5)),
)
case(
    "one job id in two clusters",
    one_hour("14", gpus("l1", 2, cluster="east"), 90) + one_hour("14", gpus("l1", 6, cluster="west"), 2),
    job_14_east=dict(gpuCount=2, avgUtilization=points(90)),
    job_14_west=dict(gpuCount=6, avgUtilization=points(2)),
)
case(
    "requeued onto another node",
    one_hour("15", gpus("m1", 2), 30) + publish([Run("15", gpus("m2", 2), T + 2 * HOUR, T + 3 * HOUR, 90)]),
    job_15=dict(gpuCount=2, gpuHours=hours(4, 4), avgUtilization=points(60), coveragePct=(100, 1)),
)
case(
    "only utilization is exported",
    [one for one in one_hour("16", gpus("n1"), 55) if one[0]["__name__"] == UTIL],
    job_16=dict(avgUtilization=points(55), avgMemoryPct=None, energyKwh=None),
)
case(
    "GPU_UTIL is left out of the counters",
    [one for one in one_hour("17", gpus("o1"), 45) if one[0]["__name__"] != UTIL],
    job_17=dict(avgUtilization=points(45), gpuHours=hours(1)),
)
AMD = {"hostname": "p1", "gpu_id": "0", "gpu_uuid": "00000000-0000-0000-0000-000000000000", "job_id": "18"}
case(
    "AMD's exporter, with its all-zero UUIDs",
    [
        (AMD | {"__name__": name, "gpu_id": gpu}, [(T + 30 * tick + 5, value) for tick in range(120)])
        for gpu in "01"
        for name, value in dict(
            gpu_gfx_activity=65, gpu_used_vram=16_000, gpu_total_vram=64_000, gpu_power_usage=400
        ).items()
    ],
    job_18=dict(gpuCount=2, gpuHours=hours(2, 2), avgUtilization=points(65), avgMemoryPct=points(25)),
)


def only(series, *names):
    return [one for one in series if one[0]["__name__"].endswith(names)]


def renamed(series, name, value):
    return [(labels | {"__name__": name}, [(t, value) for t, v in own if v == v]) for labels, own in series]


MIG = one_hour("19", gpus("q1", mig=("2g.20gb", 3)), 70)
PARENT = one_hour("19", gpus("q1"), 0, watts=280, all_metrics=False)
case(
    "MIG with a false zero, and power on the parent alone",
    only(MIG, "ENGINE_ACTIVE") + renamed(only(MIG, "ENGINE_ACTIVE"), UTIL, 0) + PARENT,
    job_19=dict(
        gpuCount=1, gpuHours=hours(2 / 7), avgUtilization=points(70), energyKwh=(0.08, 0.002), avgMemoryPct=None,
        utilizationMetric="GR_ENGINE_ACTIVE",
    ),
)  # fmt: skip
case(
    "the A30 has four slices, and the RTX A3000 is no A30",
    one_hour("20", gpus("r1", mig=("2g.12gb", 1), model="NVIDIA A30"), 50)
    + one_hour("21", gpus("r2", mig=("1c.2g.12gb", 1), model="NVIDIA RTX A3000"), 50),
    job_20=dict(gpuHours=hours(1 / 2)),
    job_21=dict(gpuHours=hours(2 / 7)),
)
case(
    "a card is partitioned between two jobs",
    publish(
        [Run("22", gpus("s1"), T, T + 1800, 90), Run("23", gpus("s1", mig=("3g.40gb", 1)), T + 1800, T + HOUR, 40)]
    ),
    job_22=dict(gpuHours=hours(0.5), avgUtilization=points(90)),
    job_23=dict(gpuHours=hours(3 / 14), avgUtilization=points(40)),
)
case(
    "a small overshoot is clamped, and NaN and negatives are unmeasured",
    overwrite(
        overwrite(one_hour("24", gpus("t1"), 104, all_metrics=False), UTIL, T + 600, T + 1200, float("nan")),
        UTIL, T + 1800, T + 2400, -1,
    ),
    job_24=dict(avgUtilization=100, maxUtilization=100, gpuHours=hours(2 / 3, 3), coveragePct=(66.7, 2.5)),
)  # fmt: skip
case(
    "blank memory and power leave utilization alone",
    overwrite(
        overwrite(one_hour("25", gpus("u1"), 50), "DCGM_FI_DEV_FB_USED", T, T + 1800, 2147483632),
        "DCGM_FI_DEV_POWER_USAGE", T, T + 1800, 140737488355328,
    ),
    job_25=dict(gpuHours=hours(1), avgMemoryPct=points(50), maxMemoryPct=50, energyKwh=(0.15, 0.005)),
)  # fmt: skip
case(
    "white space around the id, and text that is no id",
    one_hour(" 26\r", gpus("v1"), 50) + one_hour("26; rm", gpus("v2"), 90),
    job_26=dict(gpuCount=1, nodeNames=["v1"], avgUtilization=50),
)
case(
    "an old exporter gives only gpu and UUID",
    relabel(one_hour("27", gpus("w1", 2), 50), ("Hostname", "modelName", "device"), instance="w1.example.org:9400"),
    job_27=dict(gpuCount=2, nodeNames=["w1"], gpuModel="", gpuHours=hours(2, 2)),
)
case(
    "a federated copy beside the original, and one that lost its names",
    (OWN := one_hour("28", gpus("x1", 2), 50))
    + delay(relabel(OWN, ("Hostname",), exported_instance="{instance}", instance="hub:9090", cluster="main"), 7)
    + delay(relabel(OWN, ("Hostname",), instance="10.1.2.3:9400"), 19),
    job_28=dict(gpuCount=2, nodeNames=["x1"], gpuHours=hours(2, 2), cluster="main", isShared=False),
)
case(
    "one missed scrape is bridged, and two are not",
    cut(cut(one_hour("29", gpus("y1"), 50), T + 600, T + 630), T + 1200, T + 1260),
    job_29=dict(gpuHours=(59 / 60, 0.0001)),
)
case(
    "scraped every five minutes",
    publish([Run("30", gpus("z1", interval=300), T, T + 3 * HOUR, 50)]),
    job_30=dict(gpuHours=(3, 0.001), coveragePct=100),
)
case(
    "a job that leaves a device and comes back did not hold it meanwhile",
    publish([Run(job, gpus("aa1"), T + i * HOUR, T + (i + 1) * HOUR, 50) for i, job in enumerate(["31", "0", "31"])]),
    job_31=dict(gpuHours=hours(2, 2), coveragePct=100),
)
case(
    "moving straight to other nodes does not double the GPU count",
    publish([Run("32", gpus(f"ab{i}", 2), T + i * 900, T + (i + 1) * 900, 50) for i in range(3)]),
    job_32=dict(gpuCount=2),
)
case(
    "the cluster label is added mid-job",
    publish([Run("33", gpus("ac1"), T, T + 2 * HOUR + 900, 50)])
    + relabel(publish([Run("33", gpus("ac1"), T + 2 * HOUR + 900, T + 4 * HOUR, 50)]), cluster="main"),
    job_33=dict(gpuCount=1, gpuHours=hours(4), cluster="main", coveragePct=100),
)
case(
    "seen, but never with a valid reading",
    only(one_hour("34", gpus("ad1"), 50), "POWER_USAGE"),
    job_34=dict(gpuHours=0, avgUtilization=None, wastedGpuHours=None, coveragePct=0, grade=None),
)
case(
    "NaN, like a blank, leaves the job known and its energy counted",
    overwrite(one_hour("36", gpus("af1"), 50, all_metrics=False), UTIL, T, T + 1800, float("nan"))
    + one_hour("37", gpus("af2"), float("nan"), all_metrics=False),
    job_36=dict(gpuHours=hours(0.5), coveragePct=(50, 1), energyKwh=(0.3, 0.005)),
    job_37=dict(gpuHours=0, avgUtilization=None, coveragePct=0),
)
case(
    "two replicas write to the same series",
    (OWN := only(publish([Run("38", gpus("ag1"), T, T + 3000, 50)]), UTIL)) + delay(OWN, 3),
    job_38=dict(gpuHours=hours(3000 / HOUR), coveragePct=100),
)
case(
    "power comes from an exporter that knows no jobs",
    only(OWN := one_hour("39", gpus("ah1"), 50), UTIL) + delay(relabel(only(OWN, "POWER_USAGE"), ("hpc_job",)), 9),
    job_39=dict(gpuHours=hours(1), energyKwh=(0.3, 0.005)),
)
case(
    "one card under two cluster labels at once",
    relabel(OWN := one_hour("40", gpus("ai1"), 50), cluster="main") + delay(relabel(OWN, cluster="site"), 9),
    job_40=dict(gpuHours=hours(1), cluster="main"),
)
case(
    "an instance goes by its own UUID, and the site names the host",
    relabel(
        relabel(only(one_hour("41", gpus("aj1", mig=("3g.40gb", 1)), 70), "ENGINE_ACTIVE"), UUID="MIG-5c89852c")
        + one_hour("41", gpus("aj1"), 0, watts=280, all_metrics=False),
        Hostname="localhost", hostname="aj1", instance="10.1.2.4:9400",
    ),
    job_41=dict(gpuCount=1, gpuHours=hours(3 / 7), energyKwh=(0.12, 0.002), nodeNames=["aj1"]),
)  # fmt: skip
case(
    "AMD's exporter with its prefix and cluster name",
    [
        (
            AMD | {"__name__": name, "job_id": "35", "hostname": "ae1", "cluster_name": "rocm", "card_model": "MI300X"},
            [(T + 30 * tick, value) for tick in range(120)],
        )
        for name, value in dict(amd_gpu_gfx_activity=89.5, amd_gpu_power_usage=500).items()
    ],
    job_35=dict(cluster="rocm", gpuModel="MI300X", energyKwh=(0.5, 0.001), grade="A", utilizationMetric="GPU_UTIL"),
)
