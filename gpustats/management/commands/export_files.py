from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from gpustats.config.paths import bundled
from gpustats.lib import command
from gpustats.lib.errors import UserError

FOLDERS = ["slurm_hooks", "infra"]


class Command(command.Command):
    help = "Write the Slurm hooks, Prometheus rules and deployment files into a folder"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("folder", type=Path, metavar="DIR", help="gets slurm_hooks/ and infra/")
        parser.add_argument("--overwrite", action="store_true", help="replace files that differ")

    def handle(self, *, folder: Path, overwrite: bool, **_: Any) -> None:
        files = _contents_by_target(folder)
        differing = [str(path) for path, content in files.items() if path.exists() and path.read_bytes() != content]
        if differing and not overwrite:
            raise UserError(
                f"Nothing was written, because these differ from this release's files: {', '.join(differing)}",
                "choose another folder, or add --overwrite to replace them",
            )
        for path, content in files.items():
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o755 if content.startswith(b"#!") else 0o644)  # installers may drop a wheel's modes
        targets = " and ".join(str(folder / name) for name in FOLDERS)
        self.stdout.write(f"Wrote {len(files)} files into {targets}.")


def _contents_by_target(folder: Path) -> dict[Path, bytes]:
    contents = {}
    for name in FOLDERS:
        for source in sorted(bundled(name).rglob("*")):
            if source.is_file():
                target = folder / name / source.relative_to(bundled(name))
                contents[target] = source.read_bytes()
    return contents
