"""slurmrestd, v0.0.38 to v0.0.45."""

import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import requests

from jobs import associations, nodes, slurm_json, source
from jobs.associations import Listing
from jobs.errors import NotOffered, Refused, ResultUnknown, SlurmError, Unreachable
from jobs.nodes import Node
from jobs.record import Record, Report

VERSIONS = [f"v0.0.{number}" for number in range(45, 37, -1)]
DENIED_WORDS = re.compile(r"authentica|credential|token|permission denied|access denied|invalid user", re.I)
DENIED_STATUSES = (401, 403, 511)
GATEWAY_STATUSES = (502, 503, 504)
CONNECT_TIMEOUT_SECONDS = 5
MIN_SECRET_CHARACTERS = 8  # a shorter token would match ordinary text
TOKEN_FIX = "check SLURM_API_ACCOUNT, and renew SLURM_API_TOKEN or GPUSTATS_SLURM_TOKEN_FILE with `scontrol token`"


class Unexplained(SlurmError):
    """A failure whose cause slurmrestd does not give."""


@dataclass
class Rest:
    """A `source.Source` that asks slurmrestd."""

    url: str
    version: str = ""  # the newest on offer, if empty
    user: str = ""
    token: str = ""
    token_file: str = ""
    ca_file: str = ""
    takes_epochs: bool = True  # until it has turned one down

    def ping(self) -> None:
        with suppress(Unexplained):
            pings = self._ask("slurm", "ping").get("pings") or []
            if any(map(_is_up, pings)):
                return
            for ping in pings:  # Slurm 26.05 gives the cause here
                if DENIED_WORDS.search(str(ping.get("status"))):
                    raise Refused(f"Slurm refused the request ({ping['status']})", TOKEN_FIX)
        # A controller that turns the token down looks like one that is down. slurmdbd says which it is.
        with suppress(Unexplained, Unreachable, NotOffered):
            self._ask("slurmdb", "job/1")
        raise Unreachable(f"slurmctld does not answer {self.url}", f"see that it runs, and if so {TOKEN_FIX}")

    def reach_controller(self) -> None:
        """Returns only if slurmctld itself has accepted the credentials, which a ping does not prove."""
        reply = self._ask("slurm", "licenses")  # short, and open to every user
        if "licenses" not in reply or slurm_json.errors(reply):
            raise Unexplained(f"{self.url} answered with no list of licenses", "check SLURM_SERVER and its port")

    def queue(self, report: Report | None = None) -> source.Queue:
        now = int(time.time())
        try:
            reply = self._ask("slurm", "jobs", timeout=source.LIST_TIMEOUT_SECONDS)
        except Unexplained:
            self.ping()  # old versions give no cause
            raise
        records = self._records(reply, now, report)
        return source.Queue.of(slurm_json.cluster(reply), records)

    def history(self, start: int, end: int, cluster: str = "", report: Report | None = None) -> list[Record]:
        def ask(first: str, last: str) -> list[Record]:
            now = int(time.time())
            query = {"start_time": first, "end_time": last}
            if cluster:
                query["cluster"] = cluster
            try:
                reply = self._ask("slurmdb", "jobs", query, timeout=source.LIST_TIMEOUT_SECONDS)
            except Unreachable:
                with suppress(Unreachable):
                    self.ping()  # on Slurm 26.05, a bad token looks like a slurmdbd that is down
                raise
            return self._records(reply, now, report)

        if self._version() >= "v0.0.42":
            return ask(str(start), str(end))
        # Older versions take what sacct takes, where "uts" marks epoch seconds, and may refuse a bare number.
        if self.takes_epochs:
            with suppress(Unexplained):
                return ask(f"uts{start}", f"uts{end}")
        if self._version() >= "v0.0.40":
            return ask(str(start), str(end))  # the form that their schema gives
        # An ISO time is read in the server's own zone, which may be any.
        records = ask(_iso(start - 12 * 3600), _iso(end + 14 * 3600))
        self.takes_epochs = False
        return records

    def associations(self) -> Listing:
        return associations.from_replies([self._ask("slurmdb", "associations", timeout=source.LIST_TIMEOUT_SECONDS)])

    def coordinators(self) -> Listing:
        # Older versions always list them, and refuse a parameter. Newer ones only warn of the name they do not know.
        query = {"with_coords": "true", "WithCoordinators": "true"} if self._version() >= "v0.0.40" else {}
        return associations.from_replies([self._ask("slurmdb", "accounts", query, source.LIST_TIMEOUT_SECONDS)])

    def nodes(self) -> list[Node]:
        return nodes.from_reply(self._ask("slurm", "nodes", timeout=source.NODES_TIMEOUT_SECONDS))

    def job(self, job_id: str) -> Record | None:
        reply = self._ask("slurm", f"job/{source.raw_id(job_id)}")
        report = Report()
        return source.latest(self._records(reply, int(time.time()), report), job_id, report)

    def cancel(self, record: Record) -> None:
        target, query = self._cancel_target(record)
        try:
            status, text = self._send(
                "DELETE", f"slurm/{self._version()}/job/{target}", query, source.JOB_TIMEOUT_SECONDS
            )
        except Unreachable as error:
            raise ResultUnknown(error.cause, error.fix) from None
        reply = _json(text)
        slurm_errors = _cancel_errors(reply)
        if status == 200 and isinstance(reply, dict) and not slurm_errors:
            return
        cause = _cause(slurm_errors, status, text)
        is_turned_down = bool(slurm_errors) or 300 <= status < 500
        if status in DENIED_STATUSES or (is_turned_down and DENIED_WORDS.search(cause)):
            raise source.cancel_refusal(record, cause)
        if is_turned_down and not source.DOWN_WORDS.search(cause):
            raise SlurmError(
                f"Slurm did not cancel job {record.display_id} ({cause})", f"run `scancel {record.display_id}`"
            )
        raise ResultUnknown(f"slurmrestd gave no answer from slurmctld ({cause}).")

    def _cancel_target(self, record: Record) -> tuple[str, dict[str, str]]:
        """Returns the id and the query that cancel this job alone, on every release that serves this API version."""
        task = source.cancel_target(record)
        if self._version() == "v0.0.38":  # takes 100_3 as scancel does; Slurm 22.05 does not know a task's raw id
            return task, {}
        # From v0.0.39 on, Slurm 23.02 to 24.05 read 100_3 as 100, the whole array. A task's own raw id is safe.
        if not task.startswith(f"{record.job_id}_"):
            return record.job_id, {}
        # One task runs under the array's own id.
        if self._version() < "v0.0.40":
            raise NotOffered(
                f"Job {task} was not cancelled, as slurmrestd {self._version()} would end its whole array",
                f"run `scancel {task}`",
            )
        return task, {"flags": "ARRAY_TASK"}

    def _records(self, reply: dict[str, Any], now: int, report: Report | None) -> list[Record]:
        if not isinstance(reply.get("jobs"), list) and not slurm_json.errors(reply):
            raise SlurmError(f"{self.url} answered with no list of jobs", "check SLURM_SERVER and SLURM_SERVER_PORT")
        return list(slurm_json.records(reply, report or Report(), now))

    def _version(self) -> str:
        if not self.version:
            self.version = self._newest_version()
        return self.version

    def _newest_version(self) -> str:
        for version in VERSIONS:
            status, _ = self._send("GET", f"slurm/{version}/ping", {}, source.JOB_TIMEOUT_SECONDS)
            if status != 404:
                return version
        raise NotOffered(f"{self.url} offers none of slurmrestd v0.0.38 to v0.0.45", "check SLURM_SERVER_PORT")

    def _ask(
        self, service: str, route: str, query: dict[str, str] | None = None, timeout: int = source.JOB_TIMEOUT_SECONDS
    ) -> dict[str, Any]:
        """Returns the reply to a GET, or raises the error that best explains its failure."""
        path = f"{service}/{self._version()}/{route}"
        status, text = self._send("GET", path, query or {}, timeout)
        reply = _json(text)
        errors = slurm_json.errors(reply)
        is_empty = errors and all(error.means_nothing_found for error in errors)
        if isinstance(reply, dict) and (is_empty or (status == 200 and not errors)):
            return reply
        cause = _cause([error.words for error in errors], status, text)
        source.check_range(cause)
        if status in DENIED_STATUSES or DENIED_WORDS.search(cause):
            raise Refused(f"Slurm refused the request ({cause})", TOKEN_FIX)
        if status == 404 and not errors:
            raise NotOffered(
                f"{self.url} has no /{path}", "set SLURM_API_VERSION to one that `slurmrestd -s list` names"
            )
        daemon = "slurmdbd" if service == "slurmdb" else "slurmctld"
        if status in GATEWAY_STATUSES or source.DOWN_WORDS.search(cause):
            raise Unreachable(f"slurmrestd cannot reach {daemon} ({cause})", "see that it runs")
        raise Unexplained(f"slurmrestd failed on /{path} ({cause})", f"see its log and {daemon}'s")

    def _send(self, method: str, path: str, query: dict[str, str], timeout: int) -> tuple[int, str]:
        """Returns the reply's status and text."""
        token = self._token()
        headers = {"Accept": "application/json"}
        if self.user:
            headers["X-SLURM-USER-NAME"] = self.user
        if token:
            headers["X-SLURM-USER-TOKEN"] = token
        deadline = time.monotonic() + timeout
        body = bytearray()
        try:
            with requests.Session() as session:
                session.trust_env = False
                reply = session.request(
                    method,
                    f"{self.url}/{path}",
                    params=query,
                    headers=headers,
                    timeout=(CONNECT_TIMEOUT_SECONDS, timeout),
                    verify=self.ca_file or True,
                    allow_redirects=False,
                    stream=True,
                )
                for chunk in reply.iter_content(1 << 16):
                    body += chunk
                    if time.monotonic() > deadline:
                        raise requests.Timeout
        except requests.exceptions.SSLError:
            raise Unreachable(f"TLS to {self.url} failed", "check SLURM_PROTOCOL and GPUSTATS_SLURM_CA_FILE") from None
        except requests.RequestException as error:
            cause = "did not answer in time" if isinstance(error, requests.Timeout) else "cannot be reached"
            raise Unreachable(f"slurmrestd at {self.url} {cause}", "check it, SLURM_SERVER and its port") from None
        # A proxy's error may repeat the token, and is cut short before it is shown.
        if not reply.ok and len(token) >= MIN_SECRET_CHARACTERS:
            body = body.replace(token.encode(), b"***")
        return reply.status_code, source.decode(bytes(body))

    def _token(self) -> str:
        """Returns the token, also from the line that `scontrol token` prints. The file may change at any time."""
        try:
            text = source.decode(Path(self.token_file).read_bytes()) if self.token_file else self.token
        except OSError as error:
            raise Refused(
                f"Cannot read {self.token_file} ({error.strerror})", "check GPUSTATS_SLURM_TOKEN_FILE"
            ) from None
        token = text.strip().removeprefix("export ").removeprefix("SLURM_JWT=").strip("\"'")
        if self.token_file and not re.fullmatch(r"[!-~]+", token):
            raise Refused(f"{self.token_file} does not hold one token", "write it with `scontrol token`")
        return token


def _is_up(ping: dict[str, Any]) -> bool:
    return bool(ping.get("responding")) or "UP" in (ping.get("ping"), ping.get("pinged"))


def _json(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def _cause(slurm_errors: list[str], status: int, text: str) -> str:
    """Returns what went wrong, on one short line."""
    return source.one_short_line("; ".join(slurm_errors) or f"HTTP {status} {text}")


def _cancel_errors(reply: Any) -> list[str]:
    """Returns Slurm's words for each fault in its reply to a cancel. From v0.0.42 they are in `status`."""
    faults = [error.words for error in slurm_json.errors(reply)]
    statuses = reply.get("status") if isinstance(reply, dict) else None
    if not isinstance(statuses, list):
        return faults
    for status in statuses:
        error = status.get("error") if isinstance(status, dict) else None
        if isinstance(error, dict) and error.get("code"):
            faults.append(str(error.get("message") or error.get("string") or error["code"]))
    return faults


def _iso(moment: int) -> str:
    return datetime.fromtimestamp(max(moment, 86_400), UTC).strftime("%Y-%m-%dT%H:%M:%S")
