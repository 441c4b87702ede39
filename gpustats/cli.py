"""The `gpustats` command: Django's management commands, with failures told in one sentence."""

import io
import os
import sys
from importlib.metadata import version

import django
from django.core.management import CommandError, execute_from_command_line, get_commands, load_command_class
from django.db import Error as DatabaseError

from gpustats.lib.errors import UserError, first_line
from gpustats.lib.redaction import redact

BORROWED = {"migrate": "Create or upgrade the database", "createsuperuser": "Make an admin who can sign in"}


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "gpustats.settings"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit the terminal's encoding
    if sys.argv[1:2] in (["job"], ["stats"], ["usage"]):
        from gpustats.terminal import login_node  # the other commands need not wait for its imports

        if login_node.run(*sys.argv[1:]):
            return
    try:
        django.setup()
    except UserError as error:
        sys.exit(str(error))
    try:
        _run(*sys.argv[1:])
    except (UserError, CommandError) as error:
        sys.exit(redact(" ".join(str(error).removeprefix("Error: ").split())))
    except DatabaseError as error:
        sys.exit(redact(explain(error)))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)  # a normal exit would try to flush stdout again
    except OSError as error:
        sys.exit(redact(f"The system refused ({error}); check permissions and free space, then run this again."))


def explain(error: DatabaseError) -> str:
    cause = first_line(error)
    if (
        "no such table" in cause
        or "no such column" in cause
        or ("does not exist" in cause and "connection" not in cause)
    ):
        return "The database is not up to date; run `gpustats migrate`."
    if "permission denied" in cause:
        return f"The database refused ({cause}); grant its user CREATE on the schema and rights on job_gpu_metrics."
    return f"The database failed ({cause}); check it and SLURM_JOB_METRICS_DATABASE_URL, then run this again."


def _run(name: str = "--help", *arguments: str) -> None:
    commands = get_commands()
    ours = {command: app for command, app in commands.items() if str(app).startswith("gpustats")}
    module = name.replace("-", "_")
    if name in ("--help", "-h", "help") and not arguments:
        helps = {command.replace("_", "-"): load_command_class(app, command).help for command, app in ours.items()}
        print("Usage: gpustats COMMAND [--help]\n")
        print(*(f"  {command:17}{text}" for command, text in sorted((helps | BORROWED).items())), sep="\n")
    elif name == "--version":
        print(version("slurm-gpustats"))
    elif module in ours or module in BORROWED:
        command = load_command_class(commands[module], module)
        options = vars(command.create_parser("gpustats", name).parse_args(arguments))
        command.execute(**options | {"skip_checks": True})
    elif name in commands or name == "help":
        execute_from_command_line(["gpustats", name, *arguments])
    else:
        raise UserError(f"There is no command {name!r}; `gpustats --help` lists them.")
