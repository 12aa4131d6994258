"""The manual's tables are whole, and its links lead somewhere. Markdown says nothing of either."""

import re

import pytest

from built import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def tables(page):
    """Each one as a list of rows."""
    return [found.splitlines() for found in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.M)]


def width(row):
    return len(re.findall(r"(?<!\\)\|", row))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_rows_are_as_wide_as_their_heading(page):
    ragged = [row for table in tables(page) for row in table if width(row) != width(table[0])]
    assert ragged == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_have_their_targets(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
