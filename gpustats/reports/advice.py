"""A job's findings with #SBATCH lines to paste. All the lines of one job fit together.

It is worked out at each request, so that it follows late records, and what the cluster offers today.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from django.conf import settings

from gpustats.accounting.findings import request as rules
from gpustats.accounting.findings.kinds import Finding
from gpustats.accounting.findings.offers import Need, Offer, smallest_fit
from gpustats.accounting.findings.request import Change
from gpustats.ledger import offers, requests
from gpustats.ledger.models import Job
from gpustats.ledger.requests import GpuNeeds
from jobs import gres
from jobs.models import Run

FEWEST_ACCOUNTS_OF_AN_OPEN_PARTITION = 3
MORE_WORK = "give the GPU more work, with a larger batch."
GPU_OPTIONS = "Remove any other --gres or --gpus option."


class Advised(NamedTuple):
    finding: Finding
    sbatch_lines: list[str]


def of_job(job: Job, findings: list[Finding]) -> list[Advised]:
    """Returns the findings about a job's GPUs, followed by those about the rest of its request."""
    run = Run.objects.filter(id=job.last_run_id or 0, start__isnull=False).first()
    if run is None:
        return [Advised(_without_offer(finding) if job.last_run_id else finding, []) for finding in findings]
    changes = _Adviser(job, run, findings).changes()
    return [Advised(finding, [f"#SBATCH --{name}={options[name]}" for name in options]) for finding, options in changes]


def _without_offer(finding: Finding) -> Finding:
    """Returns a finding whose advice names no GRES, as the cluster may lack it."""
    if finding.code != "oversized":
        return finding
    return finding._replace(advice=f"Ask the admins whether a smaller GPU would suit it, or {MORE_WORK}")


class _Adviser:
    def __init__(self, job: Job, run: Run, findings: list[Finding]) -> None:
        self.job = job
        self.run = run
        self.findings = findings
        self.request = requests.request_of(run)
        self.use = None if job.is_part else requests.use_of(job, run)
        self.needs = self._gpu_needs()
        self.gres_type = next(iter(gres.gpus(run.alloc_tres, run.gres_detail)), "")
        fewer = self.needs.get("unused-gpus")
        self.gpus = (fewer and fewer.gpus) or self.request.gpus  # on each node, after the changes
        self.nodes = (fewer and fewer.nodes) or self.request.nodes

    @cached_property
    def offered(self) -> offers.Offered:
        return offers.of_cluster(self.run.cluster)

    def _gpu_needs(self) -> dict[str, GpuNeeds | None]:
        """Returns the code of each finding, with what would do instead if that is known."""
        needs: dict[str, GpuNeeds | None] = dict.fromkeys(finding.code for finding in self.findings)
        if self.job.is_part or not self.request.gpus:
            return needs
        if self.job.array_id is not None:
            return needs | requests.gpu_needs_of_array(self.job)
        for finding in self.findings:
            if (finding.needed_gpus or finding.needed_gib is not None) and self.job.run_count == 1:
                needs[finding.code] = GpuNeeds(
                    finding.needed_nodes, finding.needed_gpus, finding.needed_gib, finding.needed_use
                )
        return needs

    def changes(self) -> list[Change]:
        request_changes = self._excesses() + self._few_cpus()
        options = {name: value for change in request_changes for name, value in change.options.items()}
        smaller = self._smaller_gpu(options)
        changes = [self._gpu_change(finding, smaller) for finding in self.findings] + request_changes
        if "mem" in options:
            return changes
        return [self._keeping_memory(change) for change in changes]

    def _excesses(self) -> list[Change]:
        if not self.use:
            return []
        # Fewer nodes would each do more than was measured.
        request = self.request if self.nodes == self.request.nodes else replace(self.request, cpus=None, memory=None)
        changes = list(rules.excesses(request, self.use, self.needs, settings.FINDING_THRESHOLDS, self.gpus))
        if not changes:
            return []
        defaults = self.offered.defaults.intersection(offers.settings_of(self.run))
        not_chosen = {f"excess-{setting.name.split()[0]}" for setting in defaults}
        return [change for change in changes if change.finding.code not in not_chosen]

    def _few_cpus(self) -> list[Change]:
        run = self.run
        has_stalled = any(finding.code == "stalls" for finding in self.findings)
        if not (has_stalled and run.cpu_seconds and run.cpus and run.start and run.end) or self.job.run_count > 1:
            return []
        busy_cpus = run.cpu_seconds / max(run.end - run.start, 1)
        in_partition = [offer for offer in self.offered.offers if offer.partition == run.partition]
        node_cpus = max((offer.cpus for offer in in_partition if offer.gres_type == self.gres_type), default=0)
        request = replace(self.request, gpus=self.gpus)
        change = rules.few_cpus(request, busy_cpus, run.cpus, node_cpus, settings.FINDING_THRESHOLDS)
        return [change] if change else []

    def _smaller_gpu(self, options: dict[str, str]) -> Offer | None:
        needs = self.needs.get("oversized")
        if not needs or not self.gpus:
            return None
        need = Need(needs.gib or 0, needs.use or 0, self.job.model, self.gres_type, self.gpus * self.nodes)
        usable = [offer for offer in self.offered.offers if self._would_accept(offer, options)]
        return smallest_fit(need, sorted(usable, key=lambda offer: offer.partition != self.run.partition))

    def _would_accept(self, offer: Offer, options: dict[str, str]) -> bool:
        """Returns whether a job like this one, with the other changes made, is known to have run there."""
        gpus = self.gpus or 1
        cpus = (self.run.cpus or 0) / self.request.nodes
        if "cpus-per-gpu" in options:
            cpus = int(options["cpus-per-gpu"]) * gpus
        memory = (self.run.requested_memory or 0) / self.request.nodes
        if "mem" in options:
            memory = int(options["mem"].removesuffix("G")) * rules.GIB
        if gpus > offer.gpus or self.nodes > offer.nodes or cpus > offer.cpus or memory > offer.memory:
            return False
        if offer.partition == self.run.partition:
            return True
        is_open = self.run.account in offer.accounts or len(offer.accounts) >= FEWEST_ACCOUNTS_OF_AN_OPEN_PARTITION
        return is_open and (self.run.time_limit or 0) <= offer.time_limit

    def _gpu_change(self, finding: Finding, smaller: Offer | None) -> Change:
        """Both findings about the size of the request give the same lines, so that either can be pasted."""
        if finding.code == "oversized" and smaller:
            where = f"{smaller.gres_type} in the partition {smaller.partition}"
            finding = finding._replace(advice=f"The {where} would fit, though it may be slower. Or {MORE_WORK}")
        elif finding.code != "unused-gpus" or not self.needs.get(finding.code):
            return Change(_without_offer(finding), {})

        options = {}
        if smaller and smaller.partition != self.run.partition:
            options["partition"] = smaller.partition
        if self.nodes < self.request.nodes:
            options["nodes"] = str(self.nodes)
        was_type_asked_for = self.gres_type in gres.gpus(self.run.req_tres or self.run.alloc_tres, "")
        gres_type = self.gres_type if was_type_asked_for else ""
        if smaller:
            gres_type = smaller.gres_type
        options["gres"] = ":".join(filter(None, ["gpu", gres_type, str(self.gpus)]))
        return Change(finding._replace(advice=f"{finding.advice} {GPU_OPTIONS}"), options)

    def _keeping_memory(self, change: Change) -> Change:
        """Adds the present memory to a cut in CPUs or GPUs, which would cut memory that is given for each of them."""
        memory = self.request.memory
        if not change.options or change.finding.code not in ("excess-cpus", "unused-gpus") or not memory:
            return change
        advice = f"{change.finding.advice} The memory stays as it was; remove any other {rules.MEMORY_OPTIONS}."
        mib = math.ceil(memory / 2**20)
        written = f"{mib}M" if mib % 1024 else f"{mib // 1024}G"
        return Change(change.finding._replace(advice=advice), change.options | {"mem": written})
