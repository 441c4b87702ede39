"""The settings for job reports and the weekly digest."""

from dataclasses import dataclass

from gpustats.config.environment import Environment
from gpustats.lib.errors import UserError


@dataclass(frozen=True)
class NoticeSettings:
    sends_reports: bool = False
    sends_digests: bool = False
    least_waste_hours: float = 2
    reports_per_day: int = 3

    @property
    def is_on(self) -> bool:
        return self.sends_reports or self.sends_digests


def read(env: Environment, *, has_mail: bool, has_slurm: bool, has_site_url: bool) -> NoticeSettings:
    default = NoticeSettings()
    notices = NoticeSettings(
        sends_reports=env.flag("GPUSTATS_MAIL_JOB_REPORTS", default.sends_reports),
        sends_digests=env.flag("GPUSTATS_MAIL_DIGEST", default.sends_digests),
        least_waste_hours=env.number("GPUSTATS_MAIL_WASTE_HOURS", default.least_waste_hours, 0.1, 100_000),
        reports_per_day=int(env.number("GPUSTATS_MAIL_REPORTS_PER_DAY", default.reports_per_day, 1, 100)),
    )
    if not notices.is_on:
        return notices
    name = "GPUSTATS_MAIL_JOB_REPORTS" if notices.sends_reports else "GPUSTATS_MAIL_DIGEST"
    if not has_mail:
        raise UserError(f"{name} needs a mail server", "set GPUSTATS_SMTP_URL and GPUSTATS_MAIL_FROM")
    if not has_slurm:
        raise UserError(f"{name} needs Slurm, which says whose a job is", "set SLURM_SERVER or GPUSTATS_SLURM_SOURCE")
    if not has_site_url:
        raise UserError(f"{name} needs this site's address, for the link to unsubscribe", "set GPUSTATS_URL")
    return notices
