from gpustats.terminal.command import ToolCommand


class Command(ToolCommand):
    tool = "logs"
