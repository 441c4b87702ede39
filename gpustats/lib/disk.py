"""The room that is left in the data folder."""

import shutil

from django.conf import settings
from django.db import connection

FULL_BELOW_BYTES = 64 * 1024  # a refused write may leave a few blocks


def free_bytes() -> int:
    return shutil.disk_usage(settings.DATA_DIR).free


def is_full() -> bool:
    return free_bytes() < FULL_BELOW_BYTES


def holds_the_database() -> bool:
    return connection.vendor == "sqlite"
