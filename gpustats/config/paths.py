"""Where files are: the data folder with its secret key, and the folders that come with the package."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from gpustats.lib.errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]


def bundled(folder: str) -> Path:
    """Returns a top-level folder of the project, which a wheel carries inside the package."""
    packed = PACKAGE / "bundled" / folder
    return packed if packed.is_dir() else PACKAGE.parent / folder


def default() -> Path:
    """Returns the data folder to use when none is chosen."""
    data_home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(data_home) / "gpustats"


def prepare(chosen: str) -> tuple[Path, str]:
    """Returns the data folder and its secret key, and makes them on the first run."""
    folder = Path(chosen).expanduser().absolute() if chosen else default()
    key_file = folder / "secret_key"
    try:
        if not key_file.exists():
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            _write_key(key_file)
        return folder, key_file.read_text().strip()
    except OSError as error:
        cause = f"Cannot use the data folder {folder} ({error.strerror})"
        raise UserError(cause, "set GPUSTATS_DATA_DIR to a folder that this user can write") from None


def _write_key(key_file: Path) -> None:
    """Links a new key into place whole, so that processes which start together agree on one."""
    with tempfile.NamedTemporaryFile("w", dir=key_file.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_urlsafe(50))
        draft.flush()
        os.link(draft.name, key_file)
