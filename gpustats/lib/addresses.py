"""What counts as a mail address. Stricter than the standard, so that a user's name can never add a recipient."""

import re

DOMAIN = re.compile(r"[A-Za-z0-9]+([.-]+[A-Za-z0-9]+)*")
ADDRESS = re.compile(rf"[\w+'$-]+(\.[\w+'$-]+)*@{DOMAIN.pattern}", re.ASCII)
