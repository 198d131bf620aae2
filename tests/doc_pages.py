"""The README and the docs as data: their examples, links and anchors.

Every `python` and `sh` block of a page runs, in order, in one folder and one Python namespace.
A block that cannot has `<!-- not run: the reason -->` on the line above its fence.
"""

import os
import re
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
_NOT_RUN = re.compile(r"<!-- not run: \S.* -->")
_ON_SPARK = re.compile(r"talweg\.spark|pyspark|--spark|spark=")
_MASTER = re.compile(r"(?<=--spark[ =])\S+")


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    line: int
    is_marked: bool


class Page:
    def __init__(self, path):
        self.path, self.text = path, path.read_text("utf-8")
        self.tokens = MarkdownIt().enable("table").parse(self.text)
        above = ["", *self.text.splitlines()]
        self.blocks = [
            Block(token.info, token.content, line + 1, bool(_NOT_RUN.search(above[line])))
            for token in self.tokens
            if token.type == "fence"
            for line in token.map[:1]
        ]
        self.examples = [
            block for block in self.blocks if block.language in ("python", "sh")
            if not block.is_marked
        ]  # fmt: skip
        self.needs_spark = any(_ON_SPARK.search(block.code) for block in self.examples)

    def __str__(self):
        return self.path.name

    @property
    def links(self):
        inline = [child for token in self.tokens for child in token.children or ()]
        marked_up = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
        return [*filter(None, marked_up), *re.findall(r'<\w+ [^>]*src="([^"]+)"', self.text)]

    @property
    def anchors(self):
        """As GitHub makes them of the headings."""
        opened = zip(self.tokens, self.tokens[1:], strict=False)
        headings = [inline.content for token, inline in opened if token.type == "heading_open"]
        return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}

    def run_examples(self, master=None):
        """In the current folder. `master` takes the place of any that `--spark` names."""
        namespace = {"__name__": "__main__"}
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        for block in self.examples:
            place = f"{self}, line {block.line}"
            assert not re.search(r"^make |pip install|(hdfs|s3a?)://", block.code, re.MULTILINE), (
                f"{place} needs `<!-- not run: the reason -->` above it"
            )
            if block.language == "python":
                exec(compile("\n" * block.line + block.code, self.path, "exec"), namespace)
                continue
            command = ["bash", "-euo", "pipefail", "-c", _MASTER.sub(str(master), block.code)]
            done = subprocess.run(
                command, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            assert not done.returncode, f"{place}: {done.stderr}"


PAGES = [Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
