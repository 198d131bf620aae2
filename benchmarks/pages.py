"""Where the benchmarks work, and the tables of docs/benchmarks.md, which they rewrite."""

from pathlib import Path

HERE = Path(__file__).parent
WORK = HERE.parent / "build" / "benchmarks"
PAGE = HERE.parent / "docs" / "benchmarks.md"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rewrite(section, text):
    before, opening, rest = PAGE.read_text().partition(f"<!-- {section} -->\n")
    PAGE.write_text(f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->') :]}")
