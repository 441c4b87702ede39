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

# Django's own commands that our help lists.
BORROWED_COMMANDS = {"migrate": "Create or upgrade the database", "createsuperuser": "Make an admin who can sign in"}

# PostgreSQL's SQLSTATE codes.
UNDEFINED_TABLE = "42P01"
UNDEFINED_COLUMN = "42703"
INSUFFICIENT_PRIVILEGE = "42501"


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "gpustats.settings"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit the terminal's encoding
    if sys.argv[1:2] in (["login"], ["logout"], ["gpus"], ["job"], ["logs"], ["stats"], ["usage"]):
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
        message = str(error).removeprefix("Error: ")  # argparse's
        sys.exit(redact(" ".join(message.split())))
    except DatabaseError as error:
        sys.exit(redact(explain(error)))
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)  # a normal exit would try to flush stdout again
    except OSError as error:
        sys.exit(redact(f"The system refused ({error}); check permissions and free space, then run this again."))


def explain(error: DatabaseError) -> str:
    """Returns a database's error as one sentence, with its fix."""
    cause = first_line(error)
    sqlstate = getattr(error.__cause__, "sqlstate", None)
    # SQLite has one code for every fault in a statement, so there only the wording tells.
    sqlite_lacks_it = cause.startswith(("no such table", "no such column"))
    if sqlstate in (UNDEFINED_TABLE, UNDEFINED_COLUMN) or sqlite_lacks_it:
        return "The database is not up to date; run `gpustats migrate`."
    if sqlstate == INSUFFICIENT_PRIVILEGE:
        return f"The database refused ({cause}); grant its user CREATE on the schema and rights on job_gpu_metrics."
    return f"The database failed ({cause}); check it and SLURM_JOB_METRICS_DATABASE_URL, then run this again."


def _run(name: str = "--help", *arguments: str) -> None:
    module = name.replace("-", "_")
    if name in ("--help", "-h", "help") and not arguments:
        _print_help()
    elif name == "--version":
        print(version("slurm-gpustats"))
    elif module in _our_commands() or module in BORROWED_COMMANDS:
        command = load_command_class(get_commands()[module], module)
        options = command.create_parser("gpustats", name).parse_args(arguments)
        options.skip_checks = True
        command.execute(**vars(options))
    elif name in get_commands() or name == "help":
        execute_from_command_line(["gpustats", name, *arguments])
    else:
        raise UserError(f"There is no command {name!r}", "`gpustats --help` lists them")


def _our_commands() -> dict[str, str]:
    """Returns the app of each of our commands, by the name of its module."""
    return {module: app for module, app in get_commands().items() if str(app).startswith("gpustats")}


def _print_help() -> None:
    summaries = dict(BORROWED_COMMANDS)
    for module, app in _our_commands().items():
        summaries[module.replace("_", "-")] = load_command_class(app, module).help
    print("Usage: gpustats COMMAND [--help]\n")
    for name, summary in sorted(summaries.items()):
        print(f"  {name:17}{summary}")
