"""Chromium on the admin's pages, on signing in and out, and on the Cancel button."""

import time

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from gpustats.access.models import Grant, Token
from gpustats.config.idle_policy import Policy
from gpustats.ledger.models import Job
from gpustats.policy import cancelling
from tests.policy.test_cancelling import TASKS, Slurmrestd
from tests.support import ledger
from tests.support.stand_in import stand_in
from tests.web.test_browser import PATIENCE, pytestmark, submit  # noqa: F401
from tests.web.test_people import NEW_PASSWORD, PASSWORD, new_token, url_of, works

YES = "Yes, I\N{RIGHT SINGLE QUOTATION MARK}m sure"


@pytest.fixture
def visit(browser, live_server, transactional_db):
    """Signs in on the way to a page, in a browser of its own."""
    User.objects.create_superuser("admin", password=PASSWORD)
    User.objects.create_user("ana", password=PASSWORD)

    def open_page(path, name="admin", width=1280):
        context = browser.new_context(base_url=live_server.url, viewport={"width": width, "height": 800})
        context.set_default_timeout(PATIENCE)
        page = context.new_page()
        page.goto(path)
        sign_in(page, name)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()


@pytest.fixture
def slurm(transactional_db, settings, monkeypatch):
    server = Slurmrestd(int(time.time()) - 600)
    settings.IDLE_POLICY = Policy("cancel", 1200, 300)
    monkeypatch.setattr(cancelling, "CONFIRM_PAUSES_SECONDS", (0, 0))
    for raw_id, task in TASKS.items():
        ledger.record(raw_id, server.start, None, display_id=f"100_{task}", has_gpus=True)
    server.page = f"/jobs/{Job.objects.get(raw_id='101').id}"
    with stand_in(server.answer) as settings.SLURM_URL:
        settings.SLURM_SOURCE = "rest"
        yield server


def press(page, name):
    submit(page, page.get_by_role("button", name=name, exact=True).click)


def sign_in(page, name, password=PASSWORD):
    page.get_by_label("User name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")


def change_password(page, current):
    page.get_by_label("Current password").fill(current)
    page.get_by_label("New password", exact=True).fill(NEW_PASSWORD)
    page.get_by_label("New password again").fill(NEW_PASSWORD)
    press(page, "Change it")


def cancel(page):
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel job")


def says(page, text):
    expect(page.locator("body")).to_contain_text(text)


def test_deactivating_and_deleting_end_access(visit):
    Grant.objects.create(user_name="ana", account="physics")
    secret = new_token("ana")
    ana = visit("/password", "ana")
    page = visit(url_of("ana", "change"))
    says(page, "Token: ana (user")
    page.get_by_label("Active").uncheck()
    press(page, "Save and continue editing")
    says(page, "Ended for good. Sessions: 1. Token: ana")
    page.get_by_label("Active").check()
    press(page, "Save")
    ana.reload()
    expect(ana.get_by_role("heading")).to_have_text("Sign in")
    assert not works(secret)

    secret = new_token("ana")
    page.goto(url_of("ana", "delete"))
    expect(page.locator("#deleted-objects")).to_contain_text("Token: ana (user")
    expect(page.locator("#deleted-objects")).to_contain_text("Grant: ana sees physics")
    press(page, YES)
    assert not works(secret) and not Grant.objects.exists()


def test_an_admin_may_go_and_leaves_the_log_but_the_last_one_may_not(visit):
    User.objects.create_superuser("olga", password=PASSWORD)
    press(visit(url_of("ana", "change"), "olga"), "Save")
    page = visit(url_of("olga", "delete"))
    press(page, YES)
    page.goto("/admin/admin/logentry/")
    expect(page.locator("#result_list .field-user")).to_have_text(["admin", "olga (deleted)"])
    expect(page.locator("#result_list")).not_to_contain_text("repr", ignore_case=True)

    page.goto(url_of("admin", "change"))
    page.get_by_label("Superuser status").uncheck()
    press(page, "Save")
    says(page, "That would leave no admin")
    page.goto(url_of("admin", "delete"))
    says(page, "That would leave no admin")


def test_a_grant_offers_the_known_accounts(visit):
    ledger.record("1", 1_700_000_000, 1_700_000_600, account="genomics")
    page = visit("/admin/access/grant/add/")
    page.get_by_label("User name").fill("ana")
    account = page.locator("[name=account]")
    assert account.evaluate("field => [...field.list.options].map(option => option.value)") == ["genomics"]
    for typed, answer in (("Genomics", "Did you mean"), ("nlp, climate", "Give just one"), ("nlp", "No job has")):
        account.fill(typed)
        press(page, "Save")
        says(page, answer)


def test_a_token_is_made_once_and_revoked_for_good(visit):
    page = visit("/admin/access/token/add/")
    page.get_by_label("Name").fill("portal")
    page.get_by_label("Role").select_option("viewer")
    press(page, "Save")
    secret = page.locator("code").inner_text()
    page.reload()
    says(page, "was shown once")
    assert works(secret) and Token.objects.count() == 1

    page.goto("/admin/access/token/")
    submit(page, page.locator("#result_list").get_by_role("link", name=str(Token.objects.get().id), exact=True).click)
    page.get_by_label("Revoked").check()
    press(page, "Save and continue editing")
    expect(page.get_by_role("checkbox")).to_have_count(0)
    press(page, "Save")
    assert not works(secret)


def test_a_changed_password_survives_a_reload_and_guesses_are_stopped_until_a_reset(visit):
    page = visit("/password", "ana")
    change_password(page, PASSWORD)
    says(page, "Your password is changed")
    page.reload()
    expect(page.locator("form [role=alert]")).to_have_count(0)

    for _ in range(6):
        change_password(page, "wrong")
    says(page, "Try again in 15 minutes")
    admin = visit(url_of("ana", "password"))
    admin.fill("[name=password1]", PASSWORD)
    admin.fill("[name=password2]", PASSWORD)
    press(admin, "Change password")
    says(visit("/password", "ana"), "Change your password")


def test_signing_out_in_an_older_tab_says_what_happened(visit):
    older = visit("/password", "ana")
    newer = older.context.new_page()
    newer.goto("/password")
    press(newer, "Sign out")
    sign_in(newer, "ana")
    press(older, "Sign out")
    says(older, "you are still signed in as ana")
    press(older, "Sign out")
    says(older, "You are signed out")


def test_dismissing_the_question_keeps_the_job_and_accepting_it_ends_it(visit, slurm):
    page = visit(slurm.page)
    questions = []
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.get_by_role("button", name="Cancel job").click()
    page.reload()
    assert questions == ["Cancel job 100_1? Unsaved work will be lost."]
    assert slurm.cancels == 0

    cancel(page)
    page.reload()
    says(page, "Cancelled by admin")
    assert (slurm.cancels, slurm.running()) == (1, {"100", "102"})


def test_cancel_after_the_session_ended_leads_back_to_the_job(visit, slurm):
    page = visit(slurm.page)
    Session.objects.all().delete()
    cancel(page)
    says(page, "nothing was changed or cancelled")
    sign_in(page, "admin")
    assert page.url.endswith(slurm.page) and slurm.cancels == 0


def test_a_refusal_is_not_sent_again_by_a_reload_and_the_audit_log_shows_all_of_it(visit, slurm):
    slurm.is_operator = False
    page = visit(slurm.page)
    cancel(page)
    page.reload()
    says(page, "AdminLevel=Operator")
    assert slurm.cancels == 1

    page.goto("/admin/policy/action/")
    reason = page.locator("td.field-reason")
    expect(reason).to_contain_text("AdminLevel=Operator")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert reason.evaluate("cell => cell.getBoundingClientRect().right <= innerWidth")
        assert page.locator(".results").evaluate("table => table.scrollWidth <= table.clientWidth")
