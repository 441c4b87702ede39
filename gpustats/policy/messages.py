"""What the owner and the webhook are told."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote, urlencode

from django.conf import settings
from django.template.loader import render_to_string

from gpustats.accounting.durations import in_words
from gpustats.lib import times
from gpustats.policy import decision
from gpustats.policy.decision import Step
from jobs.models import Run

MAX_FACT_CHARACTERS = 200


@dataclass(frozen=True)
class Notice:
    run: Run
    step: Step
    since: float
    until: float  # seen idle between the two
    deadline: float | None  # of the next step
    cancels: bool

    @property
    def subject(self) -> str:
        """One line, without the job's name, which chat servers would read as markup."""
        job_id = plain(self.run.display_id)
        idle_for = in_words(self.until - self.since)
        if self.step == Step.CANCEL:
            return f"Job {job_id} was cancelled: its GPUs were idle for {idle_for}"
        if self.step == Step.FIRST:
            return f"Job {job_id} has left its GPUs idle for {idle_for}"
        return f"Second warning: job {job_id} has left its GPUs idle for {idle_for}"

    @property
    def link(self) -> str | None:
        if not settings.SITE_URL:
            return None
        page = f"{settings.SITE_URL}/job/{quote(self.run.display_id)}"
        if len(settings.SLURM_CLUSTERS) > 1:
            return f"{page}?{urlencode({'cluster': self.run.cluster})}"
        return page

    @property
    def body(self) -> str:
        facts = {
            "Job": self.run.display_id,
            "Name": self.run.name,
            "User": self.run.user,
            "Cluster": self.run.cluster,
            "Nodes": self.run.nodes,
            "GPUs": str(decision.granted(self.run)),
            "Idle since": f"{clock(self.since)}, or earlier",
        }
        context = {
            "subject": self.subject,
            "facts": {label: plain(value) for label, value in facts.items() if value},
            "step": self.step.value,
            "deadline": clock(self.deadline),
            "cancels": self.cancels,
            "job_id": plain(self.run.display_id),
            "link": self.link,
        }
        return render_to_string("mail/idle_notice.txt", context)

    @property
    def payload(self) -> dict[str, object]:
        """The webhook's JSON."""
        return {
            "text": f"{self.subject}.",
            "event": self.step.value,
            "cluster": self.run.cluster,
            "jobId": self.run.job_id,
            "displayId": self.run.display_id,
            "jobName": self.run.name,
            "userName": self.run.user,
            "account": self.run.account,
            "partition": self.run.partition,
            "gpuCount": decision.granted(self.run),
            "idleSince": times.iso(self.since),
            "deadline": times.iso(self.deadline),
            "willCancel": self.cancels,
            "url": self.link,
        }


def plain(text: str) -> str:
    """Returns the text as one short line, with no control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:MAX_FACT_CHARACTERS])


def clock(moment: float | None) -> str:
    """Returns a time in the site's zone, to the minute."""
    if moment is None:
        return ""
    return datetime.fromtimestamp(moment, times.zone()).strftime("%Y-%m-%d %H:%M %Z")
