"""The tables of docs/benchmarks.md, which the benchmarks rewrite."""

from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def rewrite(section, text):
    before, opening, rest = PAGE.read_text().partition(f"<!-- {section} -->\n")
    PAGE.write_text(f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->') :]}")
