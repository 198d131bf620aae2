"""The README's picture of an additive model, as its report draws it.

python benchmarks/additive_picture.py DATA
"""

import sys
from pathlib import Path

from markupsafe import escape
from pages import PAGE

from talweg import Regressor
from talweg.report.additive import curve_chart, heat_map
from talweg.report.pages import template
from talweg.report.ranking import ranked_terms

CURVES, PAIR = ["MedInc", "AveOccup", "HouseAge"], "Latitude:Longitude"
WIDTH, HEIGHT = 430, 315


def draw(data):
    model = Regressor(model="additive").fit(data / "tables" / "california.parquet", "MedHouseVal")
    terms = {each.term.name: each for each in ranked_terms(model.model_)}
    charts = [curve_chart(model.model_, terms[name]) for name in CURVES]
    charts.append(heat_map(model.model_, terms[PAIR], 56))
    panels = []
    for at, chart in enumerate(charts):
        key = "".join(
            f'<tspan dx="8" class="c{x.colour}">■ {x.name.split()[0]}</tspan>'
            for x in chart.series
            if x.name
        )
        drawing = str(template("parts.html").module.drawing(chart))
        panels.append(
            f'<g transform="translate({at % 2 * WIDTH},{at // 2 * HEIGHT + 28})">'
            f'<text x="{chart.x.start}" y="-6"><tspan font-weight="600">{escape(chart.title)}'
            f"</tspan>{key}</text>{drawing[drawing.index('>') + 1 : drawing.rindex('<')]}</g>"
        )
    # The grey can be read on a light page and on a dark one.
    style = template("parts.css").render() + "text { fill: currentColor; font-size: 13px; }"
    (PAGE.parent / "images" / "additive.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH} {2 * HEIGHT}" '
        f'class="talweg" color="#7d858f"><style>{style}</style>{"".join(panels)}</svg>\n',
        "utf-8",
    )


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
