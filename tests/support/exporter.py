"""A stand-in for dcgm-exporter that reads the mapping files as it does, and a real Prometheus that scrapes it."""

from __future__ import annotations

import contextlib
import json
import re
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.cluster import CARD_MIB, Device
from tests.support.services import free_port, running

TARGET_LABELS = ("instance", "job", "cluster")  # Prometheus adds these


def read_mapping(folder: Path) -> dict[str, list[str]]:
    """The lines of each file that is named <gpu> or <gpu>.<GPU_I_ID>, untrimmed."""
    files = [path for path in folder.glob("*") if re.fullmatch(r"[0-9]+(\.[0-9]+)?", path.name) and not path.is_dir()]
    return {path.name: path.read_text().splitlines() for path in files}


def render(folder: Path, utilization: dict[Device, float]) -> str:
    """Each series comes once for every line in its device's file, or once with no job label."""
    mapping, lines = read_mapping(folder), []
    for device, busy in utilization.items():
        values = {"DEV_FB_USED": CARD_MIB / 4, "DEV_FB_FREE": CARD_MIB * 3 / 4, "DEV_POWER_USAGE": 60 + 3 * busy}
        values |= {"PROF_GR_ENGINE_ACTIVE": busy / 100} if device.mig else {"DEV_GPU_UTIL": busy}
        jobs = mapping.get(f"{device.index}.{device.mig[1]}" if device.mig else str(device.index), [])
        if len(set(jobs)) < len(jobs):
            raise ValueError(f"a series of GPU {device.index} was collected twice")
        own = {name: value for name, value in device.labels().items() if name not in TARGET_LABELS}
        for labels in [own | {"hpc_job": job} for job in jobs] or [own]:
            text = ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())
            lines += [f"DCGM_FI_{metric}{{{text}}} {value}\n" for metric, value in values.items()]
    return "".join(sorted(lines))


@contextlib.contextmanager
def exporter(folder: Path, utilization: dict[Device, float]) -> Iterator[str]:
    """Yields the address of one node's exporter. Changes to `utilization` show in the next scrape."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            try:
                status, body = 200, render(folder, utilization)
            except ValueError as error:
                status, body = 500, str(error)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def scraping(*targets: str, seconds: int = 2) -> Iterator[str]:
    """Yields the URL of a Prometheus that scrapes these addresses."""
    job = {"job_name": "dcgm_exporter", "scrape_interval": f"{seconds}s", "static_configs": [{"targets": targets}]}
    with tempfile.TemporaryDirectory() as folder:
        address, config = f"127.0.0.1:{free_port()}", Path(folder, "prometheus.yml")
        config.write_text(json.dumps({"scrape_configs": [job]}))
        flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"]
        with running(["prometheus", *flags], f"http://{address}/-/ready"):
            yield f"http://{address}"
