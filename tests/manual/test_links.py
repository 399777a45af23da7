import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.manual.pages import NOTEBOOKS, PAGES, ROOT, Page


def targets(page):
    """The file and the anchor of each link that stays inside the project."""
    for link in map(urlsplit, page.links):
        if not link.scheme:
            path = page.path.parent / unquote(link.path) if link.path else page.path
            yield path.resolve(), link.fragment


@pytest.mark.parametrize("name", PAGES | NOTEBOOKS)
def test_links_lead_somewhere(name):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in targets((PAGES | NOTEBOOKS)[name])
        if not path.exists() or (anchor and anchor not in Page(path).anchors)
    ]
    assert broken == []


def test_the_readme_leads_to_every_page_and_the_manual_to_every_notebook():
    from_readme = {path for path, _ in targets(PAGES["README.md"])}
    assert [n for n, page in PAGES.items() if page.path not in from_readme] == ["README.md"]
    from_any = {path for page in PAGES.values() for path, _ in targets(page)}
    assert [name for name, page in NOTEBOOKS.items() if page.path not in from_any] == []


@pytest.mark.parametrize("name", PAGES)
def test_the_files_and_make_targets_that_a_page_names_exist(name):
    page = PAGES[name]
    own = re.compile(r"(pool|magics|tests|docs|notebooks|benchmarks|extension/src)/[\w./-]*")
    assert [s for s in page.spans if own.fullmatch(s) and not (ROOT / s).exists()] == []
    code = "\n".join([*page.spans, *(example.source for example in page.examples)])
    known = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert set(re.findall(r"(?m)^make ([a-z-]+)", code)) <= set(known)


@pytest.mark.parametrize("name", sorted(set(PAGES) - {"docs/architecture.md", "docs/glossary.md"}))
def test_a_page_that_names_the_pools_processes_leads_to_the_glossary(name):
    named = re.findall(r"\b(?:head|controller|supervisor|forker|engine)s?\b", PAGES[name].text)
    assert not named or any("glossary.md#" in link for link in PAGES[name].links), named
