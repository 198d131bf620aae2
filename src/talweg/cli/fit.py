"""`talweg fit`. It has a flag for each of the `Settings`."""

from typing import Annotated, Any

import typer
from typer import Option

from talweg.cli import terminal
from talweg.cli.arguments import AsJson, Data, ModelOut, called_by, check_output, with_settings
from talweg.settings import ABOUT


@with_settings(*ABOUT)
def fit(
    context: typer.Context,
    data: Data,
    target: Annotated[str, Option(metavar="COL", help="The column to predict, or first or last.")],
    out: ModelOut,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Fit a model to a table."""
    from talweg import api
    from talweg.model.format import save_model
    from talweg.model.warm_start import with_earlier_options
    from talweg.options import Options

    options = Options(**with_earlier_options({k: v for k, v in settings.items() if v is not None}))
    check_output(out, [data, *filter(None, [options.validation])])
    with called_by(context) as caller:
        fitted = api.fit(data, target, options, caller)
    save_model(fitted, out)
    terminal.print_notes(fitted.summary.notes)
    terminal.show(fitted.summary.as_json() if as_json else terminal.fit_summary(fitted, out))
