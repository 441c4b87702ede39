"""A real Slurm on loopback, with fake GPUs, slurmdbd and slurmrestd.

It is this machine's, or the one in the Debian root that scripts/test-versions.sh names in TEST_SLURM_ROOT.
"""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
import re
import secrets
import shutil
import socket
import stat
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.support.services import LOCAL, free_port, wait_until

CLUSTER = "lab"
NODES = ["gpu01", "gpu02"]  # a heterogeneous job never starts on one node
GPUS = 4  # on each node, with two shards each
ACCOUNTS = {"daemon": "physics", "games": "vision"}  # stock system users, so that /etc/passwd stays as it is
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
PROGRAMS = ["munged", "mariadbd", "mariadb", "slurmdbd", "slurmctld", "slurmd", "slurmrestd", "sbatch"]


def _plugin_folder() -> Path | None:
    """The folder of Slurm's plugins, if the one for JWT is among them."""
    root = os.environ.get("TEST_SLURM_ROOT", "")
    paths = glob.glob(f"{root}/usr/lib/*/slurm*/auth_jwt.so") + glob.glob(f"{root}/usr/lib*/slurm/auth_jwt.so")
    return Path(paths[0]).parent if paths else None


def _api_versions() -> list[str]:
    """The versions that slurmrestd has a plugin for, oldest first."""
    names = " ".join(os.listdir(PLUGINS)) if PLUGINS else ""
    return [f"v0.0.{number}" for number in sorted(set(re.findall(r"(?:openapi|data_parser)_v0_0_(\d+)", names)))]


PLUGINS = _plugin_folder()
API_VERSIONS = _api_versions()
API_VERSION = max(API_VERSIONS, default="")

SHARED_CONF = """\
SlurmUser=root
PluginDir={plugins}
AuthType=auth/munge
AuthInfo=socket={folder}/munge/socket
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key={folder}/state/jwt.key
"""
SLURMDBD_CONF = """\
DbdHost={host}
DbdAddr=127.0.0.1
DbdPort={slurmdbd}
CommunicationParameters=NoInAddrAny
PidFile={folder}/state/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={mariadbd}
StorageUser=slurm
StoragePass={password}
StorageLoc=slurm_acct
"""
SLURM_CONF = """\
ClusterName={cluster}
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={slurmctld}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/state/slurmctld.pid
SlurmdPidFile={folder}/state/slurmd-%n.pid
SlurmdLogFile={folder}/log/steps-%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
MinJobAge=900
GresTypes=gpu,shard
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort={slurmdbd}
AccountingStoragePass={folder}/munge/socket
AccountingStorageTRES=gres/gpu,{typed_tres},gres/shard
AccountingStoreFlags=job_comment
NodeName=DEFAULT CPUs=16 RealMemory=8000 Gres=gpu:a100:4,shard:8
NodeName=gpu01 NodeHostname={host} NodeAddr=127.0.0.1 Port={gpu01}
NodeName=gpu02 NodeHostname={host} NodeAddr=127.0.0.1 Port={gpu02} Gres=gpu:{gpu02_type}:4,shard:8
PartitionName=gpu Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""
GRES_CONF = """\
NodeName=gpu01 Name=gpu Type=a100 File={folder}/dev/nvidia[0-3]
NodeName=gpu02 Name=gpu Type={gpu02_type} File={folder}/dev/nvidia[0-3]
Name=shard Count=8
"""


class Slurm:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.folder, self.work, self._stack = folder, folder / "work", stack
        self.env = {"PATH": PATH, "TZ": "UTC", "SLURM_CONF": str(folder / "etc/slurm.conf")}
        self.ports = _ports("mariadbd", "slurmdbd", "slurmctld", "slurmrestd", *NODES)

    @property
    def version(self) -> tuple[int, ...]:
        """Slurm's release, such as (24, 11)."""
        return tuple(map(int, re.search(r"(\d+)\.(\d+)", self.run("sinfo", "--version")).groups()))

    def attempt(self, *command: str, user: str = "root") -> subprocess.CompletedProcess:
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **self._as(user))

    def run(self, *command: str, user: str = "root") -> str:
        done = self.attempt(*command, user=user)
        assert done.returncode == 0, f"{command[0]} failed: {done.stderr[-600:]}"
        return done.stdout.strip()

    def spawn(self, *command: str, user: str = "root", log: str = "clients") -> subprocess.Popen:
        """Starts a command that keeps running, such as srun. It ends with the cluster at the latest."""
        with open(self.folder / f"log/{log}.log", "a") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **self._as(user))
        self._stack.callback(_stop, process)
        return process

    def submit(self, *options: str, user: str = "daemon", script: str = "sleep 600") -> str:
        """Submits a batch job, and returns its id."""
        return self.run("sbatch", "--parsable", f"--wrap={script}", *options, user=user)

    def queue(self) -> dict[str, str]:
        """The state of each job that has not ended, by raw id."""
        return dict(line.split() for line in self.run("squeue", "--noheader", "--format=%A %T").splitlines())

    def wait_running(self, *jobs: str) -> None:
        wait_until(lambda: {self.queue().get(job) for job in jobs} == {"RUNNING"}, f"jobs {jobs} run")

    def wait_ended(self, *jobs: str) -> None:
        """Returns once their epilogs have run too."""
        wait_until(lambda: not self.queue().keys() & jobs, f"jobs {jobs} have ended")

    def requeue(self, job: str, command: str = "requeuehold") -> None:
        """Ends a job's run. The job waits for `release`: with "requeue", for at most two minutes."""
        self.run("scontrol", command, job)
        wait_until(lambda: self.queue()[job] == "PENDING", "the job waits again")

    def release(self, job: str) -> None:
        """Lets a requeued job run without Slurm's delay of two minutes."""
        # slurmd 22.05 forgets ended runs at most every two seconds. Until then it refuses the job, or skips its prolog.
        time.sleep(3)
        self.run("scontrol", "release", job)
        self.run("scontrol", "update", f"JobId={job}", "StartTime=now")

    def cancel_all(self) -> None:
        self.run("scancel", "--partition=gpu")
        wait_until(lambda: not self.queue(), "the queue is empty")

    def sql(self, statements: str) -> str:
        """Runs SQL in slurmdbd's database."""
        return self.run(
            "mariadb", "--no-defaults", f"--socket={self.folder}/db/socket", "slurm_acct", "-Ne", statements
        )

    def rest_settings(self, user: str = "root") -> dict[str, str]:
        """What gpustats needs to reach slurmrestd as `user`."""
        token = self.run("scontrol", "token", f"username={user}", "lifespan=7200").removeprefix("SLURM_JWT=")
        return {
            "SLURM_PROTOCOL": "http",
            "SLURM_SERVER": "127.0.0.1",
            "SLURM_SERVER_PORT": str(self.ports["slurmrestd"]),
            "SLURM_API_VERSION": API_VERSION,
            "SLURM_API_ACCOUNT": user,
            "SLURM_API_TOKEN": token,
        }

    def sacct_settings(self) -> dict[str, str]:
        """What gpustats needs to use the local commands."""
        return {"GPUSTATS_SLURM_SOURCE": "sacct", "SLURM_CONF": self.env["SLURM_CONF"]}

    def _as(self, user: str) -> dict:
        who = {} if user == "root" else {"user": user, "group": pwd.getpwnam(user).pw_gid, "extra_groups": []}
        return {"env": self.env, "cwd": self.work, "stdin": subprocess.DEVNULL} | who

    def _daemon(self, name: str, *command: str, ready: Callable[[], object], user: str = "root") -> None:
        process = self.spawn(*command, user=user, log=name)

        def is_up() -> object:
            assert process.poll() is None, f"{name} stopped: {(self.folder / f'log/{name}.log').read_text()[-1500:]}"
            return ready()

        wait_until(is_up, f"{name} answers")

    def _works(self, *command: str) -> Callable[[], bool]:
        return lambda: self.attempt(*command).returncode == 0

    def _write_files(self, extra_conf: str, password: str, gpu02_type: str) -> None:
        for name in ["", "etc", "dev", "log", "state", "munge", "db", "work", "spool", *(f"spool/{n}" for n in NODES)]:
            (self.folder / name).mkdir(exist_ok=True)
            (self.folder / name).chmod(0o1777 if name == "work" else 0o755)
        for gpu in range(GPUS):  # Slurm wants device files; these are all /dev/null
            os.mknod(self.folder / f"dev/nvidia{gpu}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        values = dict(self.ports, folder=self.folder, host=socket.gethostname().split(".")[0], cluster=CLUSTER)
        typed_tres = ",".join(dict.fromkeys(["gres/gpu:a100", f"gres/gpu:{gpu02_type}"]))
        values |= {"plugins": PLUGINS, "gpu02_type": gpu02_type, "typed_tres": typed_tres}
        for name, mode, text in [
            ("munge/key", 0o600, secrets.token_hex(64)),
            ("state/jwt.key", 0o600, secrets.token_hex(16)),
            ("etc/slurmdbd.conf", 0o600, (SHARED_CONF + SLURMDBD_CONF).format(password=password, **values)),
            ("etc/slurm.conf", 0o644, (SHARED_CONF + SLURM_CONF).format(**values) + extra_conf + "\n"),
            ("etc/gres.conf", 0o644, GRES_CONF.format(**values)),
        ]:
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(mode)
        if self.version >= (24, 5):  # slurmd would otherwise ask systemd for a cgroup
            (self.folder / "etc/cgroup.conf").write_text("CgroupPlugin=disabled\n")

    def _start_accounting(self, password: str) -> None:
        munge, db = self.folder / "munge", self.folder / "db"
        files = [f"--socket={munge}/socket", *(f"--{name}-file={munge}/{name}" for name in ("key", "pid", "seed"))]
        self._daemon("munged", "munged", "-F", *files, ready=self._works("munge", "-n", "-S", f"{munge}/socket"))

        shutil.chown(db, "nobody")  # the same uid in every Debian root, unlike mysql
        options = ["--no-defaults", "--user=nobody", f"--datadir={db}/data", f"--tmpdir={db}"]
        options += ["--innodb-log-file-size=16M", "--innodb-flush-log-at-trx-commit=0"]
        self.run("mariadb-install-db", *options, "--skip-test-db")
        options += [f"--socket={db}/socket", "--bind-address=127.0.0.1", f"--port={self.ports['mariadbd']}"]
        options += ["--loose-innodb-snapshot-isolation=0"]  # as slurmdbd needs from MariaDB 11.6 on
        sql = ["mariadb", "--no-defaults", f"--socket={db}/socket", "-e"]
        self._daemon("mariadbd", "mariadbd", *options, ready=self._works(*sql, "select 1"))
        grant = f"grant all on slurm_acct.* to slurm@localhost identified by '{password}'"
        self.run(*sql, f"create database slurm_acct; {grant}")

        self._daemon("slurmdbd", "slurmdbd", "-D", ready=self._works("sacctmgr", "-n", "list", "cluster"))
        self.run("sacctmgr", "-i", "add", "cluster", CLUSTER)
        for user, account in ACCOUNTS.items():
            self.run("sacctmgr", "-i", "add", "account", account)
            self.run("sacctmgr", "-i", "add", "user", user, f"account={account}")

    def _start_scheduling(self) -> None:
        self._daemon("slurmctld", "slurmctld", "-D", ready=lambda: "UP" in self.attempt("scontrol", "ping").stdout)
        for node in NODES:
            state = ["sinfo", "--noheader", "--format=%t", f"--nodes={node}"]
            self._daemon(node, "slurmd", "-D", "-N", node, ready=lambda state=state: self.run(*state) == "idle")

        address = f"127.0.0.1:{self.ports['slurmrestd']}"
        headers = {"X-SLURM-USER-NAME": "root", "X-SLURM-USER-TOKEN": self.rest_settings()["SLURM_API_TOKEN"]}
        ping = urllib.request.Request(f"http://{address}/slurm/{API_VERSION}/ping", headers=headers)
        command = ["env", "SLURM_JWT=daemon", "slurmrestd", "-a", "rest_auth/jwt", address]
        self._daemon("slurmrestd", *command, user="nobody", ready=lambda: _answers(ping))


@contextlib.contextmanager
def slurm(extra_conf: str = "", files: dict[str, str] | None = None, gpu02_type: str = "a100") -> Iterator[Slurm]:
    """`extra_conf` holds more lines for slurm.conf, and `files` go beside it, by name. gpu01 always has A100s.

    Skips the test where Slurm cannot run, except in CI.
    """
    require_slurm()
    with contextlib.ExitStack() as stack:
        cluster = Slurm(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm"))), stack)
        password = secrets.token_hex(12)
        cluster._write_files(extra_conf, password, gpu02_type)
        for name, text in (files or {}).items():
            (cluster.folder / "etc" / name).write_text(text)
            (cluster.folder / "etc" / name).chmod(0o755)
        cluster._start_accounting(password)
        cluster._start_scheduling()
        try:
            yield cluster
        finally:
            cluster.cancel_all()  # a job's processes would outlive the daemons


def require_slurm() -> None:
    missing = [program for program in PROGRAMS if not shutil.which(program, path=PATH)]
    if not PLUGINS:
        missing.append("Slurm's JWT plugin")
    if os.geteuid() == 0 and not missing:
        return
    reason = f"a real Slurm needs {'root' if os.geteuid() else ', '.join(missing)}"
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"{reason}, and in CI this test must run", pytrace=False)
    pytest.skip(reason)


def _ports(*names: str) -> dict[str, int]:
    ports: set[int] = set()
    while len(ports) < len(names):
        ports.add(free_port())
    return dict(zip(names, ports, strict=True))


def _answers(request: urllib.request.Request) -> bool:
    try:
        return LOCAL.open(request, timeout=5).status == 200
    except OSError:
        return False


def _stop(process: subprocess.Popen) -> None:
    process.terminate()
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
