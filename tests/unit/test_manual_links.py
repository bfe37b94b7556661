"""Every link in the manual, and every mention of one of its pages in the code, leads to a page and a heading."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_NOT_OURS = ("__pycache__", "node_modules", "build", "dist", "released")
_FENCED = re.compile(r"^ *(```+).*?^ *\1 *$", re.MULTILINE | re.DOTALL)
_LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)|\b(?:src|href)=\"([^\"]+)\"", re.MULTILINE)
_MENTION = re.compile(r"(?<![\w/.-])(?:docs/[\w/-]+\.(?:md|png|svg)|examples/[\w/-]+/README\.md)(?:#[\w-]+)?")


def _files():
    for folder, folders, names in os.walk(ROOT):
        folders[:] = [name for name in folders if name == ".github" or not (name[0] == "." or name in _NOT_OURS)]
        yield from (Path(folder, name) for name in names)


FILES = sorted(_files())
PAGES = [path for path in FILES if path.suffix == ".md"]


def anchors_in(text):
    """Returns the anchors that GitHub gives to the headings. A repeated heading gets -1, -2 and so on."""
    seen, anchors = Counter(), set()
    for heading in re.findall(r"^#{1,6} +(.+?) *$", _FENCED.sub("", text), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).lower()
        slug = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        anchors.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
        seen[slug] += 1
    return anchors


def links_in(text):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", text))
    targets = ("".join(groups) for groups in _LINK.findall(prose))
    return [target for target in targets if not re.match(r"[a-z]+:", target)]


@cache
def _anchors_of(page):
    return anchors_in(page.read_text())


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    if not target.exists():
        return False
    return not anchor or target.suffix != ".md" or anchor in _anchors_of(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_of_a_page_lead_somewhere(page):
    broken = [link for link in links_in(page.read_text()) if not leads_somewhere(link, page)]
    assert not broken, " ".join(broken)


def test_the_pages_that_messages_and_comments_name_exist():
    broken = [
        f"{path.relative_to(ROOT)}: {mention}"
        for path in FILES
        if path.name != "CHANGELOG.md"  # It may name a page that an earlier release had.
        for mention in _MENTION.findall(path.read_text(errors="ignore"))
        if not leads_somewhere(mention, ROOT / "README.md")
    ]
    assert not broken, "\n".join(broken)


def test_anchors_are_made_as_github_makes_them():
    text = "# Kubernetes' own `PodGroup`\n## 3. Ask\n```sh\n# a comment\n```\n## Jobs\n## Jobs\n## [A link](x.md)\n"
    assert anchors_in(text) == {"kubernetes-own-podgroup", "3-ask", "jobs", "jobs-1", "a-link"}


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# Top\n[`a`](#top) [b](a.md#gone) ![c](gone.svg) [d](https://example.com) `[e](code)`\n")
    assert [link for link in links_in(page.read_text()) if not leads_somewhere(link, page)] == ["a.md#gone", "gone.svg"]
