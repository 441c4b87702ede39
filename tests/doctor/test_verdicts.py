import pytest

from gpustats.doctor.verdicts import Verdict, from_error
from gpustats.lib.errors import UserError
from jobs.errors import Refused


def test_a_semicolon_in_the_cause_or_the_fix_stays_where_it_is():
    error = Refused("Slurm refused (no token;\n  no user)", "renew the token; the manual says how")
    assert from_error(error) == Verdict(
        "fault", "Slurm refused (no token; no user).", "Renew the token; the manual says how."
    )


@pytest.mark.parametrize("message", ["It is down; start it.", "It is down; start it"])
def test_an_error_with_no_fix_is_shown_whole(message):
    assert from_error(UserError(message)) == Verdict("fault", "It is down; start it.")
