import pytest

from gpustats.reports.tiers import first_answer
from gpustats.telemetry.client import PrometheusError

DOWN = PrometheusError("down")


@pytest.mark.parametrize(
    ("rules", "direct", "database", "asked", "tier", "rows"),
    [
        (["r"], ["d"], ["s"], ["rules"], "rules", ["r"]),
        (None, ["d"], ["s"], ["rules", "direct"], "direct", ["d"]),
        (None, [], ["s"], ["rules", "direct", "database"], "database", ["s"]),
        (None, DOWN, ["s"], ["rules", "direct", "database"], "database", ["s"]),
        (None, [], [], ["rules", "direct", "database"], "direct", []),
        ([], ["d"], [], ["rules", "database"], "rules", []),
    ],
)
def test_a_tier_is_asked_only_if_those_before_it_do_not_know(settings, rules, direct, database, asked, tier, rows):
    settings.HISTORY_ENABLED = True
    calls = []

    def reply(name, result):
        calls.append(name)
        if result is DOWN:
            raise DOWN
        return result

    answer = first_answer(
        rules=lambda: reply("rules", rules),
        direct=lambda: reply("direct", direct),
        database=lambda _: reply("database", database),
    )
    assert (calls, answer.tier, answer.rows) == (asked, tier, rows)
    assert answer.failure is (DOWN if direct is DOWN else None)


def test_the_database_is_not_asked_without_history(settings):
    settings.HISTORY_ENABLED = False
    assert first_answer(direct=list, database=lambda _: ["s"]).rows == []
