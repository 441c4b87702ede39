"""A real OpenID Connect provider on loopback: npm's oidc-provider, which is installed into .venv on first use."""

import contextlib
import fcntl
import filecmp
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.services import free_port, running

SOURCE = Path(__file__).parent
INSTALLED = Path(sys.prefix) / "oidc-provider"
CLIENT_SECRET = "a+client/secret-of-some-length"


@contextlib.contextmanager
def provider(*redirect_uris):
    """Yields the issuer's URL. Its clients are "gpustats", and "public", which has no secret."""
    _install()
    port = free_port()
    issuer = f"http://127.0.0.1:{port}"
    command = ["node", str(INSTALLED / "provider.js"), str(port), CLIENT_SECRET, *redirect_uris]
    with running(command, f"{issuer}/.well-known/openid-configuration"):
        yield issuer


def _install():
    INSTALLED.mkdir(exist_ok=True)
    stamp = INSTALLED / "installed-lock.json"
    with open(INSTALLED / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in ("package.json", "package-lock.json", "provider.js"):
            shutil.copy(SOURCE / name, INSTALLED)
        if not stamp.exists() or not filecmp.cmp(stamp, SOURCE / "package-lock.json"):
            subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=INSTALLED, check=True)
            shutil.copy(SOURCE / "package-lock.json", stamp)
