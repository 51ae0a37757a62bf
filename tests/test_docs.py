"""The docs' code comes from files that are compiled, and their links lead somewhere."""

import re

import pytest

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = [*(ROOT / "examples").rglob("*.cpp"), *(ROOT / "tests").rglob("*.cpp")]


def is_excerpt(block, source):
    """Whether the block's lines, but for comments, stand in the source in that order, however broken."""
    rest = "".join(source.read_text().split())
    for line in ("".join(line.split()) for line in block.splitlines()):
        if line and not line.startswith("//"):
            _, found, rest = rest.partition(line)
            if not found:
                return False
    return True


def test_cpp_blocks_are_excerpts_of_compiled_files():
    blocks = [block for page in PAGES for block in re.findall(r"```cpp\n(.*?)```", page.read_text(), re.S)]
    assert blocks
    for block in blocks:
        assert any(is_excerpt(block, source) for source in SOURCES), block


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
