class UserError(Exception):
    """A fault that its message explains to an admin, cause and mend, with no need for a traceback."""


def first_line(error: Exception) -> str:
    """A database's errors go on with hints and the statement."""
    return " ".join(str(error).strip().partition("\n")[0].split())
