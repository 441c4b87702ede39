from gpustats.lib.errors import UserError


class SlurmError(UserError):
    """A fault of Slurm, or of a file of its records."""


class Unreachable(SlurmError):
    """Slurm did not answer."""


class Refused(SlurmError):
    """Slurm answered, and turned down the token or its user."""

    def __init__(self, cause: str, fix: str = "", slurm_words: str = "") -> None:
        super().__init__(cause, fix)
        self.slurm_words = slurm_words


class NotOffered(SlurmError):
    """The server has no such route, or the site no such service."""


class TooWide(SlurmError):
    """slurmdbd turned down a query for the length of its range, or the size of its result."""


class ResultUnknown(SlurmError):
    """A request got no answer from Slurm, which may or may not have carried it out."""
