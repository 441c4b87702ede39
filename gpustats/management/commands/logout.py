from gpustats.lib import command
from gpustats.terminal.login import LOGOUT_HELP


class Command(command.Command):
    """Only for the list in `gpustats --help`, as cli.py runs this command without Django."""

    help = LOGOUT_HELP
