from typing import Any

from django.core.management.base import CommandParser

from gpustats.billing import budget_use, budgets, log
from gpustats.billing.budget_use import Standing
from gpustats.billing.models import Budget
from gpustats.lib import command
from gpustats.lib.errors import UserError
from jobs import accounts, associations
from jobs.models import Run


class Command(command.Command):
    help = "Set, list and delete the budgets of accounts"

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("set", help="set a budget for an account and all below it")
        add.add_argument("account", metavar="ACCOUNT")
        limit = add.add_mutually_exclusive_group(required=True)
        limit.add_argument("--gpu-hours", metavar="N", help="billed GPU-hours")
        limit.add_argument("--amount", metavar="X", help="money, such as 5000.00")
        add.add_argument("--from", dest="first_day", metavar="DATE", required=True)
        add.add_argument("--to", dest="last_day", metavar="DATE", required=True, help="this day is included")
        actions.add_parser("list", help="list the budgets, with their use")
        delete = actions.add_parser("delete", help="delete a budget")
        delete.add_argument("budget", metavar="ID|ACCOUNT", help="from `budget list`; an account, if it has just one")

    def handle(self, *, action: str, **options: Any) -> None:
        if action == "set":
            self._set(**options)
        elif action == "delete":
            budget = _find(options["budget"].strip())
            budgets.delete_budget(budget, log.command_actor())
            self.stdout.write(f"Deleted the budget of {budgets.describe(budget)}.")
        else:
            standings = budget_use.standings(Budget.objects.order_by("account", "first_day", "id"), accounts.load())
            self.stdout.write("\n".join(map(_line, standings)) or "There are no budgets.")

    def _set(self, account: str, gpu_hours: str | None, amount: str | None, **options: Any) -> None:
        account = account.strip()
        if not account or not account.isprintable() or len(account) > associations.MAX_NAME_CHARACTERS:
            raise UserError(f"{account[:40]!r} is not the name of an account", "give the one that Slurm uses")
        typed = {"first_day": options["first_day"], "last_day": options["last_day"]}
        flags = {"first_day": "--from", "last_day": "--to"}
        if amount is None:
            typed |= {"limit": gpu_hours, "unit": Budget.Unit.GPU_HOURS}
            flags["limit"] = "--gpu-hours"
        else:
            typed |= {"limit": amount, "unit": Budget.Unit.MONEY}
            flags["limit"] = "--amount"
        form = budgets.BudgetForm(typed)
        if not form.is_valid():
            raise UserError(" ".join(f"{flags[field]}: {errors[0]}" for field, errors in form.errors.items()))

        summary = budgets.set_budget(account, **form.cleaned_data, actor=log.command_actor())
        self.stdout.write(f"Set the budget of {summary}.")
        if account not in accounts.load().names and not Run.objects.filter(account=account).exists():
            self.stderr.write(f"No account named {account!r} is known yet. Check its spelling and letter case.")


def _find(id_or_account: str) -> Budget:
    matches = [budget for budget in Budget.objects.order_by("id") if id_or_account in (str(budget.id), budget.account)]
    if not matches:
        raise UserError(f"No budget has the id or account {id_or_account[:40]!r}", "`gpustats budget list` shows them")
    if len(matches) > 1:
        ids = ", ".join(str(budget.id) for budget in matches)
        raise UserError(f"{id_or_account!r} could mean the budgets {ids}", "give an id, or use the account's page")
    return matches[0]


def _line(standing: Standing) -> str:
    budget = standing.budget
    facts = [f"{budget.id:<3} {budgets.describe(budget)}"]
    if standing.used is None:
        facts.append("use unknown")
    else:
        facts.append(f"used {budgets.in_unit(standing.used, budget.unit)} ({standing.used_pct:.1f}%)")
    if standing.runs_out_on:
        verb = "ran out on" if standing.reached_pct == 100 else "runs out about"
        facts.append(f"{verb} {standing.runs_out_on}")
    if standing.unpriced_hours:
        facts.append(f"{standing.unpriced_hours:,.2f} GPU-hours have no price")
    if standing.unsized_hours:
        facts.append(f"{standing.unsized_hours:,.2f} device-hours are of unknown size")
    return "; ".join(facts)
