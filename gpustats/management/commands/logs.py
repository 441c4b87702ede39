from gpustats.access.models import Role
from gpustats.terminal.command import ToolCommand


class Command(ToolCommand):
    tool = "logs"
    role = Role.ADMIN  # a viewer is not told the paths
