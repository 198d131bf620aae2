"""The pictures of the README and the tutorial. It needs Debian's chromium.

python benchmarks/tutorial_pictures.py FOLDER, in which the tutorial has been followed
"""

import subprocess
import sys
from pathlib import Path

from markupsafe import escape
from pages import PAGE

import talweg
from talweg.report.additive import curve_chart, heat_map
from talweg.report.pages import template
from talweg.report.ranking import ranked_terms

IMAGES = PAGE.parent / "images"
WIDTH, HEIGHT = 430, 315


def draw_terms(model):
    """As the report draws them."""
    terms = {each.term.name: each for each in ranked_terms(model)}
    charts = [curve_chart(model, terms["carat"]), heat_map(model, terms["color:clarity"], 56)]
    panels = []
    for at, chart in enumerate(charts):
        key = "".join(
            f'<tspan dx="8" class="c{x.colour}">■ {x.name.split()[0]}</tspan>'
            for x in chart.series
            if x.name
        )
        drawing = str(template("parts.html").module.drawing(chart))
        panels.append(
            f'<g transform="translate({at * WIDTH},28)">'
            f'<text x="{chart.x.start}" y="-6"><tspan font-weight="600">{escape(chart.title)}'
            f"</tspan>{key}</text>{drawing[drawing.index('>') + 1 : drawing.rindex('<')]}</g>"
        )
    # The grey can be read on a light page and on a dark one.
    style = template("parts.css").render() + "text { fill: currentColor; font-size: 13px; }"
    (IMAGES / "additive.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH} {HEIGHT}" '
        f'class="talweg" color="#7d858f"><style>{style}</style>{"".join(panels)}</svg>\n',
        "utf-8",
    )


def photograph(page):
    flags = "--headless", "--no-sandbox", "--hide-scrollbars", "--disable-background-networking"
    picture = "--window-size=1000,1150", f"--screenshot={IMAGES / 'report.png'}"
    subprocess.run(["chromium", *flags, *picture, page.absolute().as_uri()], check=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    draw_terms(talweg.load(folder / "price.talweg").model_)
    photograph(folder / "price.html")
