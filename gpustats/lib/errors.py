class UserError(Exception):
    """A fault that an admin can understand from one sentence, with no traceback.

    With a `fix`, the message is "cause; fix." and neither part ends in a full stop.
    """

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}; {fix}." if fix else cause)
        self.cause = cause
        self.fix = fix


def first_line(error: Exception) -> str:
    """Returns an error's first line, since a database's errors go on with hints and the statement."""
    return " ".join(str(error).strip().partition("\n")[0].split())
