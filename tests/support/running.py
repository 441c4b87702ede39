"""A few jobs that are running now, for tests of the live routes and of capture."""

import time

from tests.support.cluster import Device, Run, Series, publish, relabel


def running_jobs() -> list[Series]:
    """Jobs 101 to 103 on the cluster dev, and 103 and 104 on prod, all half an hour old."""
    now = time.time()

    def run(job, host, indices, utilization, cluster="dev", **options):
        devices = [Device(host, index, cluster, **options) for index in indices]
        return publish([Run(job, devices, now - 1800, now + 550, utilization, memory_pct=45)])

    return (
        run("101", "g001", [2, 10], lambda gpu, t: [70, 75][gpu])
        + run("0", "g001", [3], 0)
        + relabel(run("102", "g002", [0], 5), ("Hostname",), hostname="{Hostname}.example.org")
        + run("103", "g003", [0], 20, mig=("2g.20gb", 3))
        + run("103", "p001", [0], 60, cluster="prod")
        + run("104", "p002", [0], 99, cluster="prod")
    )
