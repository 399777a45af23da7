"""The manual as data: each page's examples, links, headings and code spans."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import nbformat
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Example:
    page: str
    language: str
    source: str
    output: str  # a `text` block right below it

    def __str__(self):
        return f"{self.page}:\n{self.source}"

    def with_replaced(self, texts):
        source, output = self.source, self.output
        for old, new in texts.items():
            source, output = source.replace(old, new), output.replace(old, new)
        return replace(self, source=source, output=output)

    @property
    def promised_lines(self):
        """What comments of the forms `# -> value` and `# [0-3] text` say that it shows."""
        return re.findall(r"(?m)  # (?:-> |(?=\[[\d,-]+\] ))(.*)$", self.source)


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.relative_to(ROOT).as_posix()

    @cached_property
    def text(self):
        if self.path.suffix == ".md":
            return self.path.read_text(encoding="utf-8")
        cells = nbformat.read(self.path, 4).cells
        return "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")

    @cached_property
    def _blocks(self):
        return MarkdownIt("commonmark").enable("table").parse(self.text)

    def _inline(self, kind):
        return [t for block in self._blocks for t in block.children or () if t.type == kind]

    @cached_property
    def examples(self):
        found = []
        for block, below in zip(self._blocks, [*self._blocks[1:], self._blocks[0]], strict=True):
            if block.type == "fence" and block.info not in ("", "text", "json"):
                output = below.content if below.type == "fence" and below.info == "text" else ""
                found.append(Example(self.name, block.info, block.content, output))
        return found

    @property
    def spans(self):
        return [token.content for token in self._inline("code_inline")]

    @property
    def links(self):
        links, images = self._inline("link_open"), self._inline("image")
        return [link.attrs["href"] for link in links] + [image.attrs["src"] for image in images]

    @property
    def anchors(self):
        """As GitHub names them."""
        seen, found = Counter(), set()
        for opening, title in zip(self._blocks, self._blocks[1:], strict=False):
            if opening.type == "heading_open":
                words = "".join(token.content for token in title.children)
                slug = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
                found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
                seen[slug] += 1
        return found

    def row(self, start):
        """The table rows that have a code span which begins with the words `start`."""
        begins = re.compile(rf"`{re.escape(start)}(?![\w-])")
        return "\n".join(r for r in self.text.splitlines() if r[:1] == "|" and begins.search(r))


PAGES = {p.name: p for p in map(Page, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])}
NOTEBOOKS = {page.name: page for page in map(Page, sorted(ROOT.glob("notebooks/*.ipynb")))}
