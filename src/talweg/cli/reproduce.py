"""`talweg reproduce`. Each command imports what it needs when it runs."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from talweg.cli import terminal
from talweg.errors import TalwegError, counted
from talweg.experiments.cifar.recipes import RUNS
from talweg.runtime.extras import require

app = typer.Typer(help="Repeat the papers' experiments.", no_args_is_help=True)

RESULTS = Path("talweg-results")
Out = Annotated[Path, Option(metavar="DIR", help="The folder for tables and figures.")]


def _what(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="What to train")


def _how(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="How")


@app.command()
def functions(
    out: Out = RESULTS / "functions",
    learning_rate: Annotated[float, Option(help="The default is the paper's.")] = 0.5,
    steps: Annotated[int, Option(help="Of each optimizer on each function.")] = 300,
) -> None:
    """Four optimizers on the Adadb paper's three functions: a table, and Figures 1 to 6."""
    require("this command", "matplotlib")
    from talweg.experiments.functions import reproduce_functions

    lines = reproduce_functions(out, learning_rate, steps)
    _print([*lines, "", f"Wrote the table and Figures 1 to 6 to {out}"])


@app.command()
def consensus(
    out: Out = RESULTS / "consensus",
    data: Annotated[
        Path | None, Option(metavar="DIR", help="From `talweg tpcds`. Default: generate it.")
    ] = None,
    scale: Annotated[float, Option(help="Of the TPC-DS table that is generated.")] = 1.0,
    epochs: Annotated[int, Option(min=1, help="Of each of the paper's methods.")] = 20,
    model: Annotated[str, Option(help="linear or neural.")] = "linear",
    spark: Annotated[
        str | None, Option(metavar="MASTER", help="With 8 task slots. Default: threads.")
    ] = None,
    rates_from: Annotated[
        Path | None, Option(metavar="DIR", help="An earlier --out, in place of tuning.")
    ] = None,
) -> None:
    """Sync-SGD, Local-SGD, CASGD and our default: the CASGD paper's Table 1 and Figure 2."""
    require("this command", "matplotlib")
    from talweg.experiments.consensus_report import Choices, reproduce_consensus

    choices = Choices(out, data, scale, epochs, spark, rates_from, model)
    lines = reproduce_consensus(choices, say=lambda line: print(line, file=sys.stderr, flush=True))
    _print([*lines, "", f"Wrote Table 1 and Figure 2 to {out}"])


@app.command()
def cifar(
    out: Out = RESULTS,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Hugging Face Parquet files. Default: download.")
    ] = None,
    dataset: Annotated[str | None, _what("cifar10 or cifar100. Default: by the data.")] = None,
    preset: Annotated[
        str | None, _what("paper, tuned or small. Default: paper on a GPU, else small.")
    ] = None,
    run: Annotated[list[str] | None, _what(f"{', '.join(RUNS)}. Repeatable.")] = None,
    strategy: Annotated[
        list[int] | None, _what("1 keeps the rate; 2 cuts it for the last fifth. Default: both.")
    ] = None,
    seeds: Annotated[int | None, _what("Seeds 0 to N-1. Default: 1.", metavar="N")] = None,
    seed: Annotated[list[int] | None, _what("This seed. Repeatable.")] = None,
    epochs: Annotated[int | None, _what("Default: the preset's.")] = None,
    time_limit: Annotated[
        float | None, _how("Save and stop at the first epoch's end after this.", metavar="SECONDS")
    ] = None,
    device: Annotated[str | None, _how("cpu, cuda or cuda:N. Default: a GPU if any.")] = None,
    precision: Annotated[str | None, _how("bf16 or float32. Default: bf16 on a GPU.")] = None,
    compiled: Annotated[
        bool | None, _how("Default: for the paper preset on a GPU.", "--compile/--no-compile")
    ] = None,
    graphs: Annotated[bool, _how("Replay each step on a GPU as a CUDA graph.")] = True,
    together: Annotated[
        int | None, _how("Trials at a time. Default: 4 for the paper preset on a GPU.", metavar="N")
    ] = None,
) -> None:
    """The Adadb paper's CIFAR experiments: Tables 1 to 4, and Figures 7 and 8.

    Results accumulate in --out, and the same command goes on where it was stopped.
    """
    require("this command", "torch", "matplotlib", "PIL", *(() if data else ("huggingface_hub",)))
    if seeds is not None and seeds < 1:
        raise TalwegError(f"--seeds must be 1 or more, not {seeds}")
    from talweg.experiments.cifar.experiment import Choices, reproduce_cifar

    choices = Choices(
        out=out,
        data=data,
        dataset=dataset,
        preset=preset,
        runs=run or (),
        strategies=strategy or (),
        seeds=[*range(seeds or 0), *(seed or ())] or [0],
        epochs=epochs,
        time_limit=time_limit,
        device=device,
        precision=precision,
        compiled=compiled,
        graphs=graphs,
        together=together,
    )
    outcome = reproduce_cifar(choices, say=lambda line: print(line, file=sys.stderr, flush=True))
    if outcome.report:
        _print([*outcome.report, "", f"Wrote the report and Figures 7 and 8 to {outcome.folder}"])
    if outcome.unfinished:
        left = counted(outcome.unfinished, "trial")
        _print([f"Stopped at the time limit with {left} to finish; the same command goes on"])


def _print(lines: list[str]) -> None:
    print("\n".join(map(terminal.printable, lines)))
