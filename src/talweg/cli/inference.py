"""What `talweg show` says of a model's standard errors."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from talweg.cli.terminal import aligned, subject

if TYPE_CHECKING:
    from talweg.model.model import Model

_FORMS = (".6g", ".4g", ".2f", ".3f", ".4g", ".4g")


def as_json(model: "Model") -> dict[str, Any]:
    if (inference := model.inference) is None:
        return {"standard_errors": None}
    figures = {x: model.of_coefficients(x) for x in ("standard_error", "p_value", "lower", "upper")}
    return {
        "standard_errors": figures["standard_error"][1],
        "p_values": figures["p_value"][1],
        "lower": figures["lower"][1],
        "upper": figures["upper"][1],
        "inference": {
            "kind": inference.kind,
            "intercept": {name: intercept for name, (intercept, _) in figures.items()},
            "degrees_of_freedom": None if math.isinf(inference.freedom) else inference.freedom,
            "clusters": dict(inference.clusters),
            "absorbed": inference.absorbed,
            "tests": inference.term_tests(),
        },
    }


def table_lines(model: "Model") -> list[str]:
    """Absorbed levels are left out."""
    inference, target, link = model.inference, model.target, model.target.loss.link
    assert inference
    letter, hidden = (
        "z" if math.isinf(inference.freedom) else "t",
        (*(f"{x}=" for x in inference.absorbed),),
    )
    has_ratio = link in ("log", "logit")
    heading = ["", "coef", "std err", letter, f"P>|{letter}|", "[0.025", "0.975]"]
    rows = [heading + ["exp(coef)"] * has_ratio]
    for row in model.coefficient_table().to_pylist():
        name = row.pop("name") + (f" [{row.pop('label')}]" if "label" in row else "")
        if row["standard_error"] is None and name.startswith(hidden):
            continue
        cells = [
            "" if x is None else format(x, form)
            for x, form in zip(row.values(), _FORMS, strict=True)
        ]
        if not row["standard_error"]:
            cells[1:] = ["(none)" if row["standard_error"] is None else "(base)", *[""] * 4]
        rows.append([name, *cells, *[f"{math.exp(min(row['coefficient'], 700)):.4g}"] * has_ratio])
    tests = [
        [x["term"], str(x["df"]), f"{x['statistic']:.2f}", f"{x['p_value']:.3f}"]
        for x in inference.term_tests()
    ]
    return [
        f"Effects on {subject(target.name, target.labels, link)}, from {inference.rows:,} rows",
        f"Standard errors: {inference.title}",
        *_table(rows),
        *(["Wald tests", *_table([["", "df", "statistic", "p"], *tests])] if tests else []),
    ]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = [(row[0], "  ".join(map(str.rjust, row[1:], widths[1:])).rstrip()) for row in rows]
    return aligned(cells, "  ")
