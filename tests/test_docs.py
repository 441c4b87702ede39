"""Every link in the docs leads somewhere, and so does every path to a doc that the source names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE_FOLDERS = ["benchmarks", "gpustats", "infra", "jobs", "scripts", "slurm_hooks", "templates", "tests"]

CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)")
DOCS_PATH = re.compile(rb"\bdocs/[\w/-]+\.md")
SOURCE_PATH = re.compile(r"`([\w/]+(?:\.py|\.yml|/))`")


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    """Returns the anchors that GitHub makes of the page's headings."""
    headings = HEADING.findall(prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Yields the file and the anchor of each relative link."""
    for path, anchor in RELATIVE_LINK.findall(prose(page)):
        target = page.parent / path if path else page
        yield target.resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), f"{target.name} has no such heading"


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    linked = {target for target, _ in links(readme)}
    assert others
    assert [page for page in others if page.resolve() not in linked] == []


def test_docs_that_the_source_names_exist():
    named_in = {}
    for folder in SOURCE_FOLDERS:
        for source in (ROOT / folder).rglob("*"):
            if source.is_file() and source.suffix != ".pyc":
                for path in DOCS_PATH.findall(source.read_bytes()):
                    named_in[path.decode()] = source
    assert named_in
    assert {path: source for path, source in named_in.items() if not (ROOT / path).exists()} == {}


def test_source_that_the_architecture_page_names_exists():
    paths = SOURCE_PATH.findall(prose(ROOT / "docs/contributing/architecture.md"))
    assert paths
    assert [path for path in paths if not (ROOT / "gpustats" / path).exists() and not (ROOT / path).exists()] == []
