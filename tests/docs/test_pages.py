"""What the docs say of themselves and of the repository."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from racetrace_collector import supported

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "samples/README.md"])
PACKAGES = ("trace", "collector", "analyzer", "tui", "cli", "benchmarks")


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def anchors(page):
    """As GitHub makes them."""
    titles = (tokens(page)[i + 1].content for i, token in enumerate(tokens(page)) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in inline(page))
    return [unquote(target) for target in targets if target and "://" not in target]


def resolves(source, link):
    file, _, anchor = link.partition("#")
    target = source.parent / file if file else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_path_on_a_page_resolves(page):
    paths = [token.content for token in inline(page) if token.type == "code_inline"]
    paths = [path for path in paths if re.fullmatch(r"(tests|benchmarks|samples|docs)/[\w./-]+", path)]
    assert [link for link in links(page) if not resolves(page, link)] == []
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_page_that_the_source_names_exists():
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    named = {link for path in sources for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())}
    assert named
    assert [link for link in named if not resolves(ROOT / "README.md", link)] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES) - linked - {ROOT / "README.md"} == set()


def test_every_command_and_option_is_described():
    released = (ROOT / "tests/released/interface.txt").read_text().splitlines()
    words = {line.split()[-1] for line in released if line.startswith("command ")}
    described = set(re.findall(r"[\w-]+", (ROOT / "docs/commands.md").read_text()))
    assert words - described == set()


def test_the_page_of_what_is_supported_is_current():
    assert (ROOT / "docs/supported.md").read_text() == supported.page(), "run `make docs`"
