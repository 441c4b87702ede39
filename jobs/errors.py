class SlurmError(Exception):
    """A fault that its message explains to an admin, cause and mend, with no need for a traceback."""


class Unreachable(SlurmError):
    """Slurm did not answer."""


class Refused(SlurmError):
    """Slurm answered, and turned down the token or its user."""


class NotOffered(SlurmError):
    """The server has no such route, or the site no such service."""
