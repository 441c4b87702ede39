class SlurmError(Exception):
    """A fault that its message explains to an admin, cause and fix, with no need for a traceback."""


class Unreachable(SlurmError):
    """Slurm did not answer."""


class Refused(SlurmError):
    """Slurm answered, and turned down the token or its user."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause  # in Slurm's own words


class NotOffered(SlurmError):
    """The server has no such route, or the site no such service."""


class TooWide(SlurmError):
    """slurmdbd turned down a query for the length of its range, or the size of its result."""


class ResultUnknown(SlurmError):
    """A request got no answer from Slurm, which may or may not have carried it out."""
