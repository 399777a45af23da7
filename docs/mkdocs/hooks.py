"""MkDocs hooks, which give the site the files outside docs/ to which the manual links.

Each becomes a page under repository/, so its own links are checked too. A notebook is shown as its
text and code, and can be downloaded.
"""

import posixpath
import re
from pathlib import Path

import nbformat
from mkdocs.structure.files import File

LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def in_repository(link, source):
    """The path that a link in the file `source` leads to. All paths start at the repository."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def site_path(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "repository/" + re.sub(r"\.ipynb$", ".md", path)


def with_site_links(text, source):
    folder = posixpath.dirname(site_path(source)) or "."
    return LINK.sub(
        lambda link: posixpath.relpath(site_path(in_repository(link[0], source)), folder), text
    )


def notebook_text(path):
    return "\n\n".join(
        f"```python\n{cell.source}\n```" if cell.cell_type == "code" else cell.source
        for cell in nbformat.read(path, 4).cells
    )


def links_outside(text, source):
    paths = (in_repository(link, source) for link in LINK.findall(text))
    return [path for path in paths if not path.startswith("docs/")]


def on_files(files, config):
    root, waiting = Path(config.docs_dir).parent, []
    for page in files.documentation_pages():
        waiting += links_outside(page.content_string, f"docs/{page.src_uri}")
    while waiting:
        path = waiting.pop()
        # One that does not exist is left out, and MkDocs then reports the link.
        if site_path(path) in files.src_uris or not (root / path).is_file():
            continue
        if path.endswith(".ipynb"):
            files.append(File.generated(config, f"repository/{path}", abs_src_path=root / path))
            text = notebook_text(root / path)
            footer = f"\n\n[Download this notebook]({posixpath.basename(path)})"
        else:
            text, footer = (root / path).read_text(encoding="utf-8"), ""
        waiting += links_outside(text, path)
        content = with_site_links(text, path) + footer
        files.append(File.generated(config, site_path(path), content=content))


def on_page_markdown(markdown, page, **_):
    if page.file.generated_by:
        return markdown
    markdown = markdown.replace("```text\n", "```{.text .output}\n")  # for site.css
    return with_site_links(markdown, f"docs/{page.file.src_uri}")
