class UserError(Exception):
    """A fault that its message explains to an admin, cause and mend, with no need for a traceback."""
