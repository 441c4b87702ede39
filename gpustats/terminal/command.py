"""A tool as a command on the server."""

from typing import Any

from django.core.management.base import CommandParser

from gpustats.lib import command
from gpustats.terminal import tools
from gpustats.terminal.local import Local


class ToolCommand(command.Command):
    tool: str

    def __init__(self) -> None:
        super().__init__()
        self.help = tools.TOOLS[self.tool].HELP

    def add_arguments(self, parser: CommandParser) -> None:
        tools.add_arguments(self.tool, parser)

    def handle(self, **options: Any) -> None:
        tools.TOOLS[self.tool].run(Local(), options)
