"""Checks of the ways to sign in that depend on another server."""

from django.conf import settings

from gpustats.access import slurm_login
from gpustats.doctor.verdicts import Verdict
from gpustats.lib.transport import is_private


def slurm_tokens() -> Verdict:
    slurm_login.require_checking_slurm("nobody")
    if not settings.SITE_URL or not is_private(settings.SITE_URL):
        saw = "`gpustats login` needs HTTPS, and GPUSTATS_URL is not an https:// address."
        return Verdict("warning", saw, "Serve gpustats through a proxy with TLS, and set GPUSTATS_URL.")
    if not is_private(settings.SLURM_URL):
        saw = f"Users' Slurm tokens go to {settings.SLURM_URL} unencrypted."
        return Verdict("warning", saw, "Set SLURM_PROTOCOL=https, or run a slurmrestd on this machine.")
    return Verdict("ok", "slurmrestd refuses a false token.")


def oidc_provider() -> Verdict:
    from gpustats.access import provider

    provider.check()
    return Verdict("ok", f"{settings.OIDC.issuer} publishes its endpoints and keys.")
