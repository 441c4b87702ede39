"""A compute node in a folder: the installed hooks, and stand-ins for the programs that they call."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from tests.support.exporter import read_mapping

SOURCE = Path(__file__).parents[2] / "slurm_hooks"
RULE = "+------------------+----------------------+-----------+-----------------------+"


def gpu_uuid(gpu: int) -> str:
    return f"GPU-{gpu:08x}-535a-4255-ac14-a63e072d7a10"


def mig_uuid(gpu: int, device: int) -> str:
    return f"MIG-{gpu:04x}{device:04x}-b556-5f9d-b742-2dd26b864023"


class Node:
    def __init__(self, root: Path) -> None:
        self.root, self.bin, self.maps = root, root / "bin", root / "maps"
        self.hooks = root / "etc/gpustats/slurm_hooks"
        self.write("etc/slurm/slurm.conf", "ClusterName=lab\n")
        self.program("logger", f'echo "${{@: -1}}" >>{root}/syslog')
        self.has_gpus()

    def write(self, path: str, text: str) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
        return file

    def program(self, name: str, script: str) -> None:
        self.write(f"bin/{name}", f"#!/bin/bash\n{script}\n")

    def has_gpus(self, minors: tuple[int, ...] = (0, 1, 2, 3), mig: dict[int, list[int]] | None = None) -> None:
        """A stand-in nvidia-smi. `mig` gives, for a card, the GPU instance id of each of its MIG devices."""
        listing, details, table = [], [], ["| MIG devices:      |", RULE, "| GPU  GI  CI  MIG |   Memory-Usage |"]
        for gpu, minor in enumerate(minors):
            listing.append(f"GPU {gpu}: NVIDIA A100-SXM4-80GB (UUID: {gpu_uuid(gpu)})")
            details += [f"GPU 00000000:{gpu + 1:02X}:00.0", f"    {'GPU UUID':38}: {gpu_uuid(gpu)}"]
            details.append(f"    {'Minor Number':38}: {minor}")
            for device, instance in enumerate((mig or {}).get(gpu, [])):
                listing.append(f"  MIG 1g.10gb     Device {device:2}: (UUID: {mig_uuid(gpu, device)})")
                table.append(f"| {gpu:2}  {instance:3}   0  {device:2}  |     12MiB /  9728MiB | 14      0 |  1   0 |")
                table += ["|                  |      0MiB / 16383MiB |           |        |", RULE]
        table += ["| Processes:        |", "|    0    9    0      41872      C   python       512MiB |"]
        for name, lines in {"smi-L": listing, "smi-q": details, "smi": table}.items():
            self.write(name, "\n".join(lines) + "\n")
        self.program("nvidia-smi", f'cat "{self.root}/smi$1"')

    def installer(self, *options: str) -> subprocess.CompletedProcess:
        command = [SOURCE / "install.sh", "--root", self.root, *options]
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]}, timeout=120)

    def install(self, *options: str) -> str:
        done = self.installer(*options)
        assert done.returncode == 0, done.stderr
        self.configure()
        return done.stdout

    def configure(self, *lines: str) -> None:
        settings = [f"PATH={self.bin}:$PATH", f"DCGM_HPC_JOB_MAPPING_DIR={self.maps}", *lines]
        (self.hooks / "hooks.conf").write_text("\n".join(settings) + "\n")

    def hook(self, name: str, **env: str) -> str:
        """Runs a hook in a bare environment, as Slurm does, and returns what it logged."""
        done = subprocess.run(
            [self.hooks / f"{name}.sh"], env={"PATH": str(self.bin)} | env, capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        return done.stderr

    def start(self, job: str, gpus: str, visible: str | None = None) -> str:
        return self.hook("prolog", SLURM_JOB_ID=job, SLURM_JOB_GPUS=gpus, CUDA_VISIBLE_DEVICES=visible or gpus)

    def end(self, job: str) -> str:
        return self.hook("epilog", SLURM_JOB_ID=job)

    def mapped(self, node: str = "") -> dict[str, list[str]]:
        """The devices that name a job."""
        return {device: jobs for device, jobs in read_mapping(self.maps / node).items() if jobs != ["0"]}

    def slurm_conf(self) -> str:
        """Installs the hooks for a real Slurm, whose nodes share this machine and so get a mapping folder each."""
        self.install()
        self.configure(f"DCGM_HPC_JOB_MAPPING_DIR={self.maps}/$SLURMD_NODENAME")
        return f"Prolog={self.hooks}/prolog.sh\nEpilog={self.hooks}/epilog.sh\nPrologFlags=Alloc"
