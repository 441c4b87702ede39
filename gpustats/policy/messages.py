"""What the owner and the webhook are told."""

from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote, urlencode

from django.conf import settings

from gpustats.accounting.durations import in_words
from gpustats.lib import times
from gpustats.policy import decision
from gpustats.policy.decision import Step
from jobs.models import Run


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
        """Leaves the job's name out, which chat servers would read as markup."""
        job, idle = plain(self.run.display_id), in_words(self.until - self.since)
        if self.step == Step.CANCEL:
            return f"Job {job} was cancelled: its GPUs were idle for {idle}"
        opening = "Job" if self.step == Step.FIRST else "Second warning: job"
        return f"{opening} {job} has left its GPUs idle for {idle}"

    @property
    def link(self) -> str | None:
        query = "?" + urlencode({"cluster": self.run.cluster}) if len(settings.SLURM_CLUSTERS) > 1 else ""
        return f"{settings.SITE_URL}/job/{quote(self.run.display_id)}{query}" if settings.SITE_URL else None

    @property
    def body(self) -> str:
        run = self.run
        facts = {
            "Job": run.display_id, "Name": run.name, "User": run.user, "Cluster": run.cluster, "Nodes": run.nodes,
            "GPUs": str(decision.granted(run)), "Idle since": f"{clock(self.since)}, or earlier",
        }  # fmt: skip
        table = "\n".join(f"  {name + ':':12}{plain(value)}" for name, value in facts.items() if value)
        return "\n\n".join(filter(None, [f"{self.subject}.", table, *self._advice(), self.link])) + "\n"

    @property
    def payload(self) -> dict[str, object]:
        run = self.run
        return {
            "text": f"{self.subject}.", "event": self.step.value, "cluster": run.cluster, "jobId": run.job_id,
            "displayId": run.display_id, "jobName": run.name, "userName": run.user, "account": run.account,
            "partition": run.partition, "gpuCount": decision.granted(run), "idleSince": times.iso(self.since),
            "deadline": times.iso(self.deadline), "willCancel": self.cancels, "url": self.link,
        }  # fmt: skip

    def _advice(self) -> list[str]:
        if self.step == Step.CANCEL:
            return ["It stayed idle after two warnings. For work that needs no GPU, leave out --gres and --gpus."]
        outlook = "No more warnings will follow unless it works and then falls idle again."
        if self.step == Step.FIRST:
            outlook = f"If it is still idle at {clock(self.deadline)}, you will get a second warning."
            outlook += "\nThat one will say when the job is to be cancelled." if self.cancels else ""
        elif self.cancels:
            outlook = f"If it is still idle at {clock(self.deadline)}, it will be cancelled."
        return [
            outlook,
            f"If you have finished with it, free the GPUs for others: scancel {plain(self.run.display_id)}\n"
            "If it should be working, check its output. Work on any of its GPUs ends these warnings.",
        ]


def plain(text: str) -> str:
    """One short line, with no control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:200])


def clock(moment: float | None) -> str:
    return "" if moment is None else datetime.fromtimestamp(moment, times.zone()).strftime("%Y-%m-%d %H:%M %Z")
