"""The README and the docs: their examples run, their links resolve, and they name every flag."""

import re
from urllib.parse import unquote, urlsplit

import pytest
import typer
from doc_pages import PAGES

from talweg.cli.commands import app


@pytest.mark.parametrize("page", [p for p in PAGES if p.examples and not p.needs_spark], ids=str)
def test_the_examples_run(page, readers_folder):
    page.run_examples()


def test_no_example_hides_under_another_language():
    hidden = ("", "bash", "shell", "console", "py", "python3", "pycon")
    found = [(str(p), block.line) for p in PAGES for block in p.blocks if block.language in hidden]
    assert not found, "fence an example as python or sh, and anything else as text"


def test_links_and_anchors_resolve():
    anchors = {page.path.resolve(): page.anchors for page in PAGES}

    def resolves(page, link):
        target = (page.path.parent / (unquote(link.path) or page.path.name)).resolve()
        return link.fragment in anchors.get(target, ()) if link.fragment else target.exists()

    links = [(page, urlsplit(link)) for page in PAGES for link in page.links]
    relative = [(page, link) for page, link in links if not link.scheme]
    assert len(relative) > len(PAGES)
    assert not [(str(page), link.geturl()) for page, link in relative if not resolves(page, link)]


def test_every_command_and_flag_is_documented():
    def words(command):
        yield from (flag for parameter in command.params for flag in parameter.opts if "-" in flag)
        for name, inner in getattr(command, "commands", {}).items():
            yield name
            yield from words(inner)

    docs = "\n".join(page.text for page in PAGES if page.path.parent.name == "docs")
    documented = set(re.findall(r"[\w-]+", docs))
    documented |= {word.replace("--no-", "--") for word in documented}
    assert not set(words(typer.main.get_command(app))) - documented
