"""Reads a user's log on the server, which may be able to read much that the user may not.

The user chooses the path, and can change any link in it at any moment. So every check is of the file itself.
"""

import os
import pwd
import stat
import threading
import time
from pathlib import PurePath
from typing import NamedTuple

from django.conf import settings

from gpustats.lib import deadlines, tailing
from jobs.details import MAX_PATH_CHARACTERS

TIMEOUT_SECONDS = 3
MOST_UNFINISHED_READS = 32  # in one process; each holds a thread until its file system answers
# One message for every file that is not the user's, so that it tells nothing of other people's files.
NOT_THEIRS = (
    "{path} is not a file of {user} that this server can reach: it is missing, someone else owns it, "
    "or its folder is closed to the server."
)


class Refused(Exception):
    """The file may not be shown, and the message says why."""


class NotAnswering(Exception):
    """The file system is slow or has hung."""


class Read(NamedTuple):
    user: str
    began: float


_unfinished: list[Read] = []
_unfinished_lock = threading.Lock()


def read(path: str, user: str, offset: int | None, most_bytes: int) -> tailing.Piece:
    """Returns a piece of a user's own file under GPUSTATS_LOG_ROOTS, or raises Refused or NotAnswering."""
    if len(path) > MAX_PATH_CHARACTERS:
        raise Refused("The log's path is longer than any file's can be.")
    this_read = _begin(user)

    def read_and_finish() -> tailing.Piece:
        try:
            return _checked_read(path, user, offset, most_bytes)
        finally:
            with _unfinished_lock:
                _unfinished.remove(this_read)

    try:
        return deadlines.within(TIMEOUT_SECONDS, read_and_finish)
    except TimeoutError:
        raise NotAnswering from None


def _begin(user: str) -> Read:
    """Notes a read. While one of a user's hangs, their next are refused at once, and other users' go on."""
    now = time.monotonic()
    with _unfinished_lock:
        has_hung = any(other.user == user and now - other.began >= TIMEOUT_SECONDS for other in _unfinished)
        if has_hung or len(_unfinished) >= MOST_UNFINISHED_READS:
            raise NotAnswering
        _unfinished.append(Read(user, now))
        return _unfinished[-1]


def _checked_read(path: str, user: str, offset: int | None, most_bytes: int) -> tailing.Piece:
    try:
        user_id = pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        raise Refused(f"This server does not know the user {user}, so it cannot tell which files are theirs.") from None
    not_theirs = Refused(NOT_THEIRS.format(path=path, user=user))
    try:
        # realpath takes "folder/.." away whether or not the folder exists, which the kernel would give away.
        with tailing.pinned(os.path.realpath(path)) as link:
            status = os.stat(link)
            if status.st_uid != user_id:
                raise not_theirs
            if fault := _fault(link, status):
                raise Refused(f"{path} {fault}.")
            return tailing.read_piece(link, offset, most_bytes)
    except (OSError, ValueError, RecursionError):  # the last two are from a NUL, and from a long chain of links
        raise not_theirs from None


def _fault(link: str, status: os.stat_result) -> str | None:
    """Returns why a file that the user owns may not be shown, if it may not."""
    if not stat.S_ISREG(status.st_mode):
        return "is not a regular file"
    if not _is_under_a_root(PurePath(os.readlink(link))):
        return "is, or leads to, a file outside the folders in GPUSTATS_LOG_ROOTS"
    if status.st_nlink > 1:
        return "has another hard link, so it may be a file from outside GPUSTATS_LOG_ROOTS"
    if not os.access(link, os.R_OK):
        return "is not readable by this server's user"
    return None


def _is_under_a_root(real_path: PurePath) -> bool:
    # A root may itself be a link. That is looked up last, so that one hung root does not hold up the others.
    if any(real_path.is_relative_to(root) for root in settings.LOG_ROOTS):
        return True
    return any(real_path.is_relative_to(os.path.realpath(root)) for root in settings.LOG_ROOTS)
