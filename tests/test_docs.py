"""The README and the docs: their examples run, their links resolve, and their flags exist."""

import re
import runpy
from urllib.parse import unquote, urlsplit

import pytest
import typer
from doc_pages import PAGES, ROOT

from talweg import Classifier, Regressor
from talweg.cli.commands import app
from talweg.families.registry import FAMILIES
from talweg.losses.registry import LOSSES
from talweg.options import METHODS
from talweg.settings import ABOUT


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


def test_every_command_and_flag_is_in_the_reference():
    def words(command):
        yield from (flag for parameter in command.params for flag in parameter.opts if "-" in flag)
        for name, inner in getattr(command, "commands", {}).items():
            yield name
            yield from words(inner)

    command = typer.main.get_command(app)
    lines = runpy.run_path(str(ROOT / "docs" / "stage.py"))["_commands"]("talweg", command)
    assert not set(words(command)) - set(re.findall(r"[\w-]+", "\n".join(lines)))


def test_the_docs_name_only_flags_that_exist():
    def flags(command):
        yield from (x for each in command.params for x in (*each.opts, *each.secondary_opts))
        for inner in getattr(command, "commands", {}).values():
            yield from flags(inner)

    known = {*flags(typer.main.get_command(app)), "--help"}
    guides = [page for page in PAGES if not re.search("benchmarks|CHANGELOG", str(page))]
    named = {x for page in guides for x in re.findall(r"`(--[\w-]+)", page.text)}
    assert len(named) > 30 and named - known == {"--env-manager"}  # MLflow's.


def test_every_parameter_is_described_with_all_its_choices():
    for estimator in (Regressor, Classifier):
        assert set(re.findall(r"^    (\w+): ", estimator.__doc__, re.M)) == set(
            estimator().get_params()
        )
    for name, choices in {"loss": LOSSES, "method": METHODS, "model": FAMILIES}.items():
        assert set(choices) <= set(re.findall(r"[\w-]+", ABOUT[name].meaning))
