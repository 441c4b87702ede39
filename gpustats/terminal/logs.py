"""`gpustats logs`: a job's output. The server says which file it is, and whoever runs this reads it."""

import argparse
import os
import sys
import time
from contextlib import suppress
from typing import Any

from gpustats.lib import deadlines, tailing
from gpustats.lib.errors import UserError
from gpustats.terminal import screen
from gpustats.terminal.source import Shape, Source, Unavailable, newest_job

HELP = "Show the end of a job's output, read as you"
MOST_BYTES = 2**20  # in one read
READ_TIMEOUT_SECONDS = 10
READ_EVERY_SECONDS = 1
ASK_EVERY_SECONDS = 10  # whether the job has started or ended
ERASE_LINE = "\r\x1b[K"


class Missing(UserError):
    """The file is not there, or not yet."""


class Printer:
    """Prints a log piece by piece, in which a progress bar may go on from one piece to the next."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.is_within_line = False
        self.held_back = ""  # a last carriage return, whose meaning depends on what follows

    def show(self, piece: tailing.Piece) -> None:
        if self.as_json:
            screen.show_json(piece, indent=None)
            return
        text = self.held_back + piece["text"]
        self.held_back = "\r" if text.endswith("\r") else ""
        first_line = text.partition("\n")[0]
        if self.is_within_line and "\r" in first_line.rstrip("\r"):
            print(ERASE_LINE if sys.stdout.isatty() else "\n", end="")
        if shown := tailing.readable(text):
            print(shown, end="", flush=True)
            self.is_within_line = not shown.endswith("\n")

    def end_line(self) -> None:
        if self.is_within_line:
            print(flush=True)
        self.is_within_line = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a Slurm job id: 123, 123_4 or 123+1")
    parser.add_argument("-f", "--follow", action="store_true", help="keep showing what is added, until the job ends")
    parser.add_argument("--errors", action="store_true", help="show its standard error, if that is another file")


def run(source: Source, options: dict[str, Any]) -> None:
    job_id = options["job"].strip()
    job = newest_job(source, job_id, options["cluster"])
    if job["displayId"].startswith(f"{job_id}_"):
        _note(f"Job {job_id} is an array, and each task has its own log. This is that of {job['displayId']}.")
    route = f"jobs/{int(job['id'])}/log-files"
    stream = "stderr" if options["errors"] else "stdout"
    log = source.get(route)
    if log[stream] != log["stderr"]:
        _note(f"Its errors are in {log['stderr']}; --errors shows them.")
    printer = Printer(options["json"])
    try:
        if options["follow"] and not log["isComplete"]:
            _follow(source, route, log, stream, printer)
        else:
            printer.show(_read(log, stream, offset=None))
    finally:
        printer.end_line()


def _follow(source: Source, route: str, log: Shape, stream: str, printer: Printer) -> None:
    """Shows the file as it grows, until the job has ended and all of it is shown."""
    offset = None
    is_waiting = False
    asked_at = time.monotonic()
    while True:
        try:
            piece = _read(log, stream, offset)
        except Missing as error:
            if log["isComplete"]:
                raise
            if not is_waiting:
                _note(f"{error.cause}. Waiting for it; Ctrl-C stops.")
            is_waiting = True
            offset = None  # a file that appears is a new one
        else:
            if offset is not None and offset > piece["size"]:
                printer.end_line()
                _note("The file has been begun again.")
            if piece["text"]:
                printer.show(piece)
            has_moved = piece["offset"] != offset
            offset = piece["offset"]
            if has_moved and (log["isComplete"] or offset < piece["size"]):
                continue
            if log["isComplete"]:
                return
        time.sleep(READ_EVERY_SECONDS)
        if time.monotonic() - asked_at >= ASK_EVERY_SECONDS:
            path = log[stream]
            with suppress(Unavailable):  # the file can be read without the server
                log = source.get(route)
            asked_at = time.monotonic()
            if log[stream] != path:  # it has started, or started again elsewhere
                offset = None


def _read(log: Shape, stream: str, offset: int | None) -> tailing.Piece:
    path = log[stream]
    if path is None:
        raise Missing("The job has not started, so it has no log", "--follow waits for one")
    try:
        piece = deadlines.within(READ_TIMEOUT_SECONDS, lambda: _read_regular_file(path, offset))
    except TimeoutError:
        raise UserError(f"The file system of {screen.printable(path)} is not answering", "try again later") from None
    except FileNotFoundError:
        fix = "run this on a machine that has the job's folder"
        if log["isGuessed"]:
            fix = "Slurm has not given the log's name, so look for it in that folder"
        raise Missing(f"There is no file {screen.printable(path)} here", fix) from None
    except OSError as error:
        raise UserError(
            f"{screen.printable(path)} cannot be read ({error.strerror})", "run this as its owner"
        ) from None
    if offset is None and piece["size"] > MOST_BYTES:
        _note(f"This is the last MiB of {path}, which has {piece['size']:,} bytes.")
    return piece


def _read_regular_file(path: str, offset: int | None) -> tailing.Piece:
    with tailing.pinned(path) as link:
        if not os.path.isfile(link):
            raise UserError(f"The job's output goes to {screen.printable(path)}, which is not a regular file.")
        return tailing.read_piece(link, offset, MOST_BYTES)


def _note(sentence: str) -> None:
    print(screen.printable(sentence), file=sys.stderr, flush=True)
