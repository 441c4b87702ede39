"""Where files are: the data folder with its secret key, and the folders that come with the package."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from gpustats.lib.errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]


def bundled(folder: str) -> Path:
    """A top-level folder of the project, which a wheel carries inside the package."""
    packed = PACKAGE / "bundled" / folder
    return packed if packed.is_dir() else PACKAGE.parent / folder


def default() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")) / "gpustats"


def prepare(chosen: str) -> tuple[Path, str]:
    folder = Path(chosen).expanduser().absolute() if chosen else default()
    key = folder / "secret_key"
    try:
        if not key.exists():
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Linked into place whole, so that processes which start together agree on one key.
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(50))
                draft.flush()
                os.link(draft.name, key)
        return folder, key.read_text().strip()
    except OSError as error:
        problem = f"Cannot use the data folder {folder} ({error.strerror})"
        raise UserError(f"{problem}; set GPUSTATS_DATA_DIR to a folder that this user can write.") from None
