"""The benchmark table on eight workers: dealt evenly, or skewed by sorting on the target."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from talweg.arrays import Floats
from talweg.engines.threads import ThreadEngine
from talweg.errors import TalwegError
from talweg.experiments.consensus import WORKERS
from talweg.matrix.rows import Shard
from talweg.options import Options
from talweg.preparing.encoding import Prepared
from talweg.preparing.local import prepare
from talweg.preparing.request import Request
from talweg.runtime.progress import no_progress
from talweg.runtime.uris import PathLike
from talweg.sources.location import Location
from talweg.sources.parts import open_dataset

TARGET = "net_profit"


@contextmanager
def on_threads(train: Path, skewed: bool) -> Iterator[Prepared]:
    dataset = open_dataset(train, [TARGET], [])
    with prepare(dataset, TARGET, Options(workers=WORKERS), no_progress) as prepared:
        if not isinstance(prepared.engine, ThreadEngine):
            raise TalwegError(f"{train} does not fit in memory; lower --scale, or use --spark")
        if skewed:
            _sort_across(prepared.engine)
        yield prepared


def _sort_across(engine: ThreadEngine) -> None:
    """Give each worker one range of the target, in the shuffled order that its rows had."""
    shards: list[Shard] = []

    def keep(shard: Shard) -> Floats:
        shards.append(shard)
        return np.zeros(1)

    engine.total(keep)
    rows, targets = shards[0].rows, shards[0].targets  # The shards share their arrays.
    owners = np.empty(len(targets), np.uint8)
    owners[np.argsort(targets, kind="stable")] = np.repeat(range(len(shards)), engine.shard_sizes)
    order, lines = np.argsort(owners, kind="stable"), [targets, *rows.numbers(), *rows.categories()]
    for line in lines:
        line[: len(order)] = line[order]


@contextmanager
def on_spark(master: str, train: PathLike, skewed: bool) -> Iterator[Prepared]:
    """Through the parameter server, as the paper's rounds are far too short for a job each."""
    from talweg.spark import preparing
    from talweg.spark.files import open_input
    from talweg.spark.frames import FrameInput
    from talweg.spark.reading import scanned
    from talweg.spark.sessions import open_session

    with open_session(master) as spark:
        table = open_input(spark, Location.of(train), [TARGET], [])
        if skewed:
            frame = spark.read.parquet(Path(train).absolute().as_uri())
            table = FrameInput(frame.repartitionByRange(WORKERS, TARGET), [])
        options = Options(workers=WORKERS, exchange="server")
        request = Request.of(table.names, table.label, TARGET, options)
        with (
            preparing.server_for(spark, options) as server,
            scanned(table, request) as scan,
            preparing.prepare(scan, server, options, no_progress, mixed=not skewed) as prepared,
        ):
            yield prepared
