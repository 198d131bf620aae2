"""Gathers the site's sources in build/manual: these pages, the README, the changelog, the help."""

import shutil
from html import escape
from itertools import groupby
from pathlib import Path

import typer

from talweg.cli.commands import app
from talweg.settings import ABOUT, described

ROOT = Path(__file__).parents[1]
STAGE = ROOT / "build" / "manual"


def main():
    shutil.rmtree(STAGE, ignore_errors=True)
    shutil.copytree(ROOT / "docs" / "images", STAGE / "images")
    made = {
        "commands": "\n".join(_commands("talweg", typer.main.get_command(app))),
        "parameters": "\n".join(_parameters()),
    }
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text("utf-8").replace("](docs/", "](").replace("](../", "](")
        for mark, lines in made.items():
            text = text.replace(f"<!-- {mark} -->", lines)
        (STAGE / page.name.replace("README", "index")).write_text(text, "utf-8")


def _parameters():
    for group, names in groupby(ABOUT, lambda name: ABOUT[name].group):
        yield f"\n| {group} | Meaning |\n| --- | --- |"
        yield from (f"| `{name}` | {described(name, in_python=True)} |" for name in names)


def _commands(name, command):
    yield f"\n## {name}\n\n{command.help}"
    for panel, parameters in groupby(command.params, lambda each: each.rich_help_panel):
        yield f"\n| {panel or 'Argument'} | Meaning |\n| --- | --- |"
        yield from map(_row, parameters)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _row(parameter):
    flags = [x for x in (*parameter.opts, *parameter.secondary_opts) if x.startswith("-")]
    usage = "\N{NO-BREAK SPACE}".join(filter(None, [" / ".join(flags), parameter.metavar]))
    default = f" Default: {parameter.default}." * bool(parameter.default)
    return f"| `{usage}` | {escape(parameter.help)}{default}{' Required.' * parameter.required} |"


if __name__ == "__main__":
    main()
