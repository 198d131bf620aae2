"""Fits and predictions that do not fit in the memory that they are given."""

import errno
import tempfile

import numpy as np
import pandas as pd
import pytest
from oracle import Optimum

from talweg import Classifier, Regressor, TalwegError, TalwegWarning
from talweg.engines.disk import DiskEngine
from talweg.inputs import dataset_of
from talweg.options import Options
from talweg.preparing.local import prepare
from talweg.runtime import cgroups, memory, spill
from talweg.runtime.progress import no_progress
from talweg.runtime.spill import Spill


@pytest.fixture
def spill_files(monkeypatch, tmp_path):
    """The temporary files that a fit opens."""
    opened = []

    def recorded(**options):
        opened.append(
            tempfile.TemporaryFile(dir=tmp_path, **options)  # noqa: SIM115
        )
        return opened[-1]

    monkeypatch.setattr(spill, "TemporaryFile", recorded)
    return opened


def test_a_spilled_fit_of_a_sorted_file_finds_the_optimum(churn, spill_files, tmp_path):
    churn.sort_values("churned").to_csv(tmp_path / "t.csv", index=False)
    model = Classifier(l2=0.01, memory="60KB", workers=3).fit(tmp_path / "t.csv", "churned")
    best = Optimum(churn, "churned", "logistic", l2=0.01)
    assert model.summary_["objective"] == pytest.approx(best.value, rel=1e-9)
    assert len(spill_files) == 2 and all(file.closed for file in spill_files)
    assert [file.name for file in tmp_path.iterdir()] == ["t.csv"]


def test_one_epoch_of_rounds_does_as_well_on_disk(random):
    x, code = random.normal(size=60_000), random.choice(list("abcdef"), 60_000)
    frame = pd.DataFrame(
        {"x": x, "code": code, "y": x + (code == "a") + random.normal(size=60_000)}
    )
    summary = Regressor(epochs=1, l2=1e-4, memory="8MB").fit(frame.sort_values("y"), "y").summary_
    assert summary["consensus_objective"] < 1.003 * summary["objective"]


def test_blocks_of_a_sorted_table_are_fair_and_hold_each_row_once():
    rows = 50_000
    frame = pd.DataFrame({"x": np.arange(rows) % 7, "y": np.arange(rows) / rows})
    blocks = []

    def look(shard):
        blocks.append(shard.targets[shard.start : shard.stop].copy())
        shard.folds[shard.start : shard.stop] += 1
        return np.array([shard.folds.sum()], float)

    options = Options(memory="4MB", workers=1)
    with prepare(dataset_of(frame, [], "fit", None), "y", options, no_progress) as prepared:
        assert isinstance(prepared.engine, DiskEngine)
        prepared.engine.total(look)
        assert np.array_equal(np.sort(np.concatenate(blocks)), frame.y)
        assert prepared.engine.total(look) == 2 * rows  # What training writes there lasts.
    assert all(abs(half.mean() - 0.5) < 0.03 for x in blocks for half in np.array_split(x, 2))


def test_a_sample_holds_no_block_in_memory(profits):
    table, options = dataset_of(profits, [], "fit", None), Options(memory="60KB")
    with prepare(table, "profit", options, no_progress) as prepared:
        parts = prepared.engine.collect(lambda shard: [shard.targets[:0], shard.targets[:2]])
        assert len(parts) > 1 and all(x.flags.owndata for part in parts for x in part)


def test_columns_from_outside_follow_the_parts(profits, random):
    X, y, weights = profits.drop(columns="profit"), profits.profit, random.integers(0, 3, 400)
    whole, cut = (Regressor(l2=0.1, memory=size).fit(X, y, weights) for size in (None, "60KB"))
    assert cut.coefficients_ == pytest.approx(whole.coefficients_, rel=1e-7)


def test_a_full_disk_is_named_and_nothing_stays_open(profits, spill_files, monkeypatch):
    write = Spill._write

    def until_full(self, *item):
        if write(self, *item).start:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Spill, "_write", until_full)
    with pytest.raises(TalwegError, match=r"No space left on device; .* set TMPDIR"):
        Regressor(memory="60KB").fit(profits, "profit")
    assert spill_files and all(file.closed for file in spill_files)


def test_an_interrupt_leaves_nothing_open(profits, spill_files):
    def interrupt(phase, done, _):
        if (phase, done) == ("Shuffling", 2):
            raise KeyboardInterrupt

    dataset, options = dataset_of(profits, [], "fit", None), Options(memory="60KB")
    with pytest.raises(KeyboardInterrupt), prepare(dataset, "profit", options, interrupt):
        pass
    assert [file.closed for file in spill_files] == [True, True]


def test_the_notes_of_a_streamed_scoring_add_up(profits, tmp_path):
    model = Regressor(memory="20KB").fit(profits, "profit")
    odd = profits.astype({"age": str})
    odd.loc[::40, "city"] = [f"town {number}" for number in range(10)]
    odd.loc[[3, 399], "age"] = "unknown", "refused"
    odd.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(TalwegWarning) as caught:
        model.predict(tmp_path / "t.csv")
    words, gaps, towns = (str(warning.message) for warning in caught)
    assert "2 cells with a word counted as missing: 'unknown', 'refused'" in words
    assert gaps.endswith("2 missing cells")
    assert "has 10 cells" in towns and towns.endswith("'town 4', ...")


@pytest.mark.parametrize(
    ("size", "count"), [("2GB", 2 * 10**9), ("1.5 gib", 3 << 29), ("800m", 8 * 10**8)]
)
def test_sizes_are_read_as_people_write_them(size, count):
    assert memory.part_bytes(size) == memory.part_bytes(count) < count / 2


@pytest.mark.parametrize("size", ["lots", "2", -1, "1 GB please"])
def test_a_size_that_is_none(size):
    with pytest.raises(TalwegError, match="memory must be a size"):
        memory.part_bytes(size)


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [
        ("0::/a/b", "a", "memory.max", "anon"),
        ("4:memory:/x", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_default_heeds_a_control_group(line, folder, limit, used, monkeypatch, tmp_path):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / limit).write_text(f"{200 << 20}\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 999999999\n{used} {100 << 20}\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_free_bytes", memory._free_bytes.__wrapped__)
    assert memory.part_bytes(None) == 32 << 20


@pytest.mark.parametrize(
    ("line", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, [2]),
        ("2:cpu,cpuacct:/", {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}, [1]),
        ("2:cpu,cpuacct:/", {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota_counts_in_cores(line, files, cores, monkeypatch, tmp_path):
    for name, content in files.items():
        (file := tmp_path / line.split(":")[1] / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content + "\n")
    (tmp_path / "own").write_text(line + "\n")
    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "_OWN_CGROUPS", tmp_path / "own")
    assert list(cgroups.core_quotas()) == cores
