"""The file in which `gpustats login` keeps our token, with the only address that it may go to."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpustats.config import environment, parsers
from gpustats.lib.errors import UserError
from gpustats.terminal.remote import Remote


@dataclass(frozen=True)
class SavedLogin:
    url: str
    token: str = field(repr=False)

    def server(self) -> Remote:
        return Remote(self.url, self.token, token_fix="run `gpustats login`")

    def is_for(self, url: str) -> bool:
        return Remote(url).name == Remote(self.url).name


class Damaged(UserError):
    """The file is not as `gpustats login` writes it."""


def path() -> Path:
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return Path(config_home) / "gpustats" / "login.json"


def read() -> SavedLogin | None:
    if not os.path.exists(path()):  # also where a service's home is hidden from it
        return None
    try:
        fields = json.loads(path().read_bytes())
        return SavedLogin(environment.url(fields["url"], ("https", "http")), parsers.secret(fields["token"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Damaged(f"{path()} is damaged", "run `gpustats login` again") from None


def write(login: SavedLogin) -> None:
    """Puts the file into place whole. A temporary file has the mode 600 from its creation."""
    folder = path().parent
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
        json.dump(asdict(login), draft)
    os.replace(draft.name, path())
