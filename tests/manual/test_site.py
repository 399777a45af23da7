"""The site that `make docs` builds. These tests need the extra `docs`, which that installs."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.manual.pages import PAGES, ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def copy(tmp_path):
    pytest.importorskip("mkdocs")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for name in ("notebooks", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    return tmp_path


def build(root):
    command = [sys.executable, "-m", "mkdocs", "build", "-f", "docs/mkdocs/mkdocs.yml"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


def test_every_page_can_be_searched(copy):
    built = build(copy)
    assert built.returncode == 0, built.stderr
    index = json.loads((copy / "build/docs/search/search_index.json").read_text())
    found = {entry["location"].partition("#")[0] for entry in index["docs"]}
    pages = {f"{page.path.stem}.html" for name, page in PAGES.items() if name != "README.md"}
    assert found >= pages | {"repository/notebooks/heat.html"}


@pytest.mark.parametrize("link", ["nowhere.md", "pools.md#nowhere", "../notebooks/nowhere.ipynb"])
def test_a_broken_link_fails_the_build(copy, link):
    with (copy / "docs/index.md").open("a") as page:
        page.write(f"\n[A link]({link})\n")
    built = build(copy)
    assert built.returncode == 1 and "nowhere" in built.stderr, built.stderr
