"""Keeps passwords and tokens out of logs, errors and pages."""

import logging
import re

from django.conf import settings

TOKENS = re.compile(r"gst_[\w-]{20,}|eyJ[\w-]+\.[\w-]+\.[\w-]+")  # ours, and Slurm's JWTs
CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")  # the user and password in a URL
SHORTEST_SECRET_LENGTH = 4  # hiding anything shorter would garble ordinary words


def redact(text: str) -> str:
    text = CREDENTIALS.sub("", text)
    text = TOKENS.sub("***", text)
    for secret in settings.SECRETS:
        if len(secret) >= SHORTEST_SECRET_LENGTH:
            # Only where no letter or digit touches it.
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))
