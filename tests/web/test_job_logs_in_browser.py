"""In Chromium: a running job's log grows on its page, and its end stays in view."""

import os
import pwd

from playwright.sync_api import expect

from tests.support import ledger
from tests.web.test_browser import PATIENCE, pytestmark  # noqa: F401
from tests.web.test_moved_jobs_in_browser import page_of  # noqa: F401


def test_the_tail_follows_the_file(page_of, add_job, settings, tmp_path):  # noqa: F811
    user = pwd.getpwuid(os.getuid()).pw_name
    settings.LOG_ROOTS = [str(tmp_path)]
    log = tmp_path / "slurm-7.out"
    log.write_text("".join(f"epoch {number}\n" for number in range(100)))
    our_id = add_job("7", ledger.gpus("n1"), user=user, work_dir=str(tmp_path))
    page = page_of(user)
    page.goto(f"/jobs?job={our_id}")
    expect(page.locator("#job-log pre")).to_contain_text("epoch 99", timeout=PATIENCE)

    with log.open("a") as file:
        file.write("<b>done</b>\n")
    expect(page.locator("#job-log pre")).to_contain_text("<b>done</b>", timeout=PATIENCE)
    text, frame = (page.locator(selector).bounding_box() for selector in ("#job-log pre", ".log-text"))
    assert text["height"] > frame["height"]
    assert abs(text["y"] + text["height"] - frame["y"] - frame["height"]) < 2
