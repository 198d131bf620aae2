"""`talweg reproduce cifar` on small made-up images: files, the hub, resuming and the report."""

import gzip
import hashlib
import io
import json
import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from optimizer_cases import needs_gpu
from PIL import Image

from talweg import TalwegError
from talweg.experiments.cifar import experiment
from talweg.experiments.cifar.data import load_cifar
from talweg.experiments.cifar.experiment import Choices, reproduce_cifar
from talweg.experiments.cifar.recipes import PRESETS, RUNS, Preset
from talweg.experiments.cifar.report import write_report

TINY = Preset(("adadb-grow32",), epochs=5, width=1)
FOLDER = "cifar10-tiny-5-epochs"


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, lossless=True)
    return {"bytes": file.getvalue(), "path": None}


def stripes(count):
    """Images with a colour for each of three classes, and stripes that make each its own."""
    labels = np.arange(count) % 3
    pattern = np.arange(count * 32).reshape(count, 32, 1, 1) * 37 % 101
    pixels = pattern + 150 * np.eye(3, dtype=int)[labels][:, None, None]
    return np.broadcast_to(pixels, (count, 32, 32, 3)).astype(np.uint8), labels


def write(path, pixels, labels, column="label", kind="PNG"):
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [encoded(image, kind) for image in pixels]
    pq.write_table(pa.table({"img": images, column: labels}), path)


@pytest.fixture
def choices(tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "tiny", TINY)
    pixels, labels = stripes(50)
    write(tmp_path / "data/train-00000-of-00002.parquet", pixels[:20], labels[:20])
    write(tmp_path / "data/train-00001-of-00002.parquet", pixels[20:], labels[20:], kind="WEBP")
    write(tmp_path / "data/test-00000-of-00001.parquet", *stripes(9))
    return Choices(tmp_path / "out", tmp_path / "data", preset="tiny", device="cpu")


@pytest.fixture
def run(choices, monkeypatch):
    """Returns the outcome and the epochs trained. It leaves out the slow figures and clean-up."""
    monkeypatch.setattr(experiment, "write_report", lambda results, folder: [])
    monkeypatch.setattr(experiment.gc, "collect", lambda: 0)

    def run(**changes):
        lines = []
        outcome = reproduce_cifar(replace(choices, **changes), lines.append)
        return outcome, sum(" loss " in line for line in lines)

    return run


def curves(outcome):
    return {
        (result["run"], result["strategy"], result["seed"]): [
            (epoch["learning_rate"], epoch["train_loss"], epoch["test_accuracy"])
            for epoch in result["history"]
        ]
        for result in outcome.results
    }


def test_shards_of_any_encoding_are_read_exactly(choices):
    data, (pixels, labels) = load_cifar(choices.data, None, TINY), stripes(50)
    assert (data.name, len(data.test)) == ("cifar10", 9)
    np.testing.assert_array_equal(data.train.pixels, pixels)
    np.testing.assert_array_equal(data.train.labels, labels)
    some = load_cifar(choices.data, None, replace(TINY, train_images=10))
    np.testing.assert_array_equal(some.train.pixels, pixels[::5])


def test_cifar100_is_known_by_its_column(tmp_path):
    pixels, labels = stripes(4)
    for split in ("train", "test"):
        write(tmp_path / f"cifar100/{split}.parquet", pixels, labels + 97, "fine_label")
    data = load_cifar(tmp_path, None, TINY)
    assert (data.name, data.train.labels.tolist()) == ("cifar100", [97, 98, 99, 97])
    with pytest.raises(TalwegError, match="is not CIFAR-10: it has no column 'label'"):
        load_cifar(tmp_path, "cifar10", TINY)


def unreadable(path):
    pq.write_table(pa.table({"img": [{"bytes": b"?"}, None], "label": [0, 1]}), path)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "has 1 train file, but one of them is named train-00000-of-00002"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cannot read .*train-00001"),
        (lambda path: write(path, stripes(2)[0], [0, 10]), "row 2 of .* has the label 10"),
        (lambda path: write(path, stripes(2)[0], [0, None]), "has the label None"),
        (lambda path: write(path, stripes(2)[0][:, :28], [0, 1]), "is 32x28, not 32x32"),
        (unreadable, "row 1 of .* holds no readable image"),
    ],
)
def test_a_bad_file_is_named(choices, spoil, cause):
    spoil(choices.data / "train-00001-of-00002.parquet")
    with pytest.raises(TalwegError, match=cause):
        load_cifar(choices.data, None, TINY)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"runs": ["sgd"]}, "--run must be one of adam, .*, not 'sgd'"),
        ({"preset": "huge"}, "--preset"),
        ({"dataset": "mnist"}, "--dataset"),
        ({"strategies": [3]}, "--strategy must be one of 1, 2"),
        ({"epochs": 0}, "--epochs"),
        ({"seeds": [-1]}, "--seed"),
        ({"device": "tpu"}, "--device"),
        ({"device": "cuda:99"}, "--device"),
        ({"precision": "int4"}, "--precision"),
        ({"time_limit": -1}, "--time-limit"),
        ({"together": 0}, "--together"),
        ({"data": Path("nowhere")}, "nowhere is not a folder"),
    ],
)
def test_a_bad_option_is_named_before_anything_is_written(run, choices, change, cause):
    with pytest.raises(TalwegError, match=cause):
        run(**change)
    assert not choices.out.exists()


def test_strategies_share_their_first_epochs_and_results_accumulate(run, tmp_path):
    both, epochs = run()
    assert epochs == 5 + 1
    first, second = curves(both).values()
    assert first[:4] == second[:4] and (first[4][0], second[4][0]) == (1e-3, 1e-4)
    assert first[4][1] != second[4][1]

    alone, _ = run(out=tmp_path / "other", strategies=[2])
    assert list(curves(alone).values()) == [second]
    completed, epochs = run(out=tmp_path / "other")
    assert (curves(completed), epochs) == (curves(both), 1)

    more, epochs = run(seeds=[0, 1])
    assert (len(more.results), epochs) == (4, 6) and curves(more)["adadb-grow32", 1, 1] != first
    assert not list(more.folder.glob("*.checkpoint"))


@pytest.mark.parametrize("name", ["adam", "adabelief", "diffgrad", "adadb-grow32", "adadb-tuned"])
def test_a_run_stopped_after_each_epoch_ends_the_same(run, name, tmp_path):
    options = {"runs": [name], "strategies": [2], "epochs": 3}
    stops = [run(time_limit=0, **options) for _ in range(3)]
    assert [(outcome.unfinished, epochs) for outcome, epochs in stops] == [(1, 1), (1, 1), (0, 1)]
    assert curves(stops[-1][0]) == curves(run(out=tmp_path / "unbroken", **options)[0])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_trials_that_take_turns_end_as_they_do_alone(run, device, tmp_path, monkeypatch):
    monkeypatch.setitem(RUNS, "quick", replace(RUNS["adadb"], batch_size=8))
    options = {"runs": ["quick"], "seeds": [0, 1, 2], "epochs": 2, "device": device}
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        together, epochs = run(together=2, **options)
        alone, _ = run(out=tmp_path / "alone", **options)
    assert (curves(together), epochs) == (curves(alone), 3 * 3)
    assert "2 trials at a time" in together.results[0]["history"][0]["on"]


def test_a_crash_loses_only_the_epochs_since_the_last_checkpoint(run, choices, monkeypatch):
    def crash(line):
        if "epoch 3/" in line:
            raise KeyboardInterrupt

    monkeypatch.setattr(experiment, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        reproduce_cifar(choices, crash)
    assert run()[1] == 3 + 1


def test_other_data_and_damaged_files_are_refused(run, choices):
    run(time_limit=0)
    [checkpoint] = (choices.out / FOLDER).glob("*.checkpoint")
    test_file, whole = choices.data / "test-00000-of-00001.parquet", checkpoint.read_bytes()
    for damaged in (whole[:-100], b"", b"text"):
        checkpoint.write_bytes(damaged)
        with pytest.raises(TalwegError, match=r"seed0\.checkpoint is damaged"):
            run()
    torch.save({"version": 2}, checkpoint)
    with pytest.raises(TalwegError, match="has format 2"):
        run()
    checkpoint.write_bytes(whole)
    write(test_file, *stripes(10))
    with pytest.raises(TalwegError, match="other test images"):
        run()


def test_results_of_another_recipe_or_cut_short_are_refused(run, monkeypatch):
    outcome, _ = run(epochs=1, strategies=[1])
    monkeypatch.setitem(RUNS, "adadb-grow32", replace(RUNS["adadb-grow32"], learning_rate=0.1))
    with pytest.raises(TalwegError, match="other learning rate"):
        run(epochs=1)
    for damaged in ('{"version": 1', '{"version": 1}', "[]"):
        (outcome.folder / "adadb-grow32-strategy1-seed0.json").write_text(damaged)
        with pytest.raises(TalwegError, match=r"json is damaged"):
            run(epochs=1)


def test_a_checkpoint_of_format_1_goes_on(run, choices):
    stored = Path(__file__).with_name("test_reproduce_format-1.checkpoint.gz")
    (choices.out / FOLDER).mkdir(parents=True)
    checkpoint = choices.out / FOLDER / "adadb-grow32-strategy1-seed0.checkpoint"
    checkpoint.write_bytes(gzip.decompress(stored.read_bytes()))
    outcome, epochs = run(strategies=[1])
    [curve] = curves(outcome).values()
    assert (epochs, curve[4][1]) == (
        2,
        pytest.approx(1.89127, rel=1e-4),
    )  # As the unbroken run ended.


def test_the_report_has_the_last_epochs_mean_and_the_papers_best(tmp_path):
    def result(seed, accuracies):
        run = {"optimizer": "adadb", "batch_size": 32, "growing": True, "width": 64, "epochs": 2}
        data = {"dataset": "cifar100", "train_images": [50000, 0], "test_images": [10000, 0]}
        epoch = {"train_loss": 1.0, "seconds": 2.0 + seed, "on": "an abacus"}
        history = [
            epoch | {"batch_size": size, "test_accuracy": accuracy}
            for size, accuracy in zip((32, 34), accuracies, strict=True)
        ]
        return {"run": "adadb-grow32", "strategy": 2, "settings": run | data, "history": history}

    lines = write_report([result(0, [75, 70]), result(1, [60, 72])], tmp_path)
    [row] = [line for line in lines if "adadb-grow32" in line]
    cells = [cell.strip() for cell in row.split("|")[2:-1]]
    assert cells == ["32 to 34", "2", "2", "71.00 +/- 1.41", "75.00", "66.67", "5.0"]
    assert "Table 4. Growing batch" in lines
    assert (tmp_path / "report.md").read_text().splitlines() == lines


@pytest.fixture
def hub(tmp_path):
    """The environment of a process whose hub is a server here, with CIFAR-10 alone."""
    for split, count in [("train", 200), ("test", 30)]:
        folder = tmp_path / "hub/datasets/uoft-cs/cifar10/resolve/main/plain_text"
        write(folder / f"{split}-00000-of-00001.parquet", *stripes(count))
    files = {
        f"/{path.relative_to(tmp_path / 'hub').as_posix()}": path.read_bytes()
        for path in (tmp_path / "hub").rglob("*.parquet")
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, b"")
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", 40 * "a")
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
            "OMP_NUM_THREADS": "1",
        }
        server.shutdown()


def test_the_command_downloads_learns_and_reports(talweg, hub, tmp_path):
    options = ["--device", "cpu", "--run", "adadb-grow32", "--epochs", 6, "--seed", 4]
    done = talweg("reproduce", "cifar", *options, env=hub)
    folder = tmp_path / "talweg-results/cifar10-small-6-epochs"
    history = json.loads((folder / "adadb-grow32-strategy2-seed4.json").read_text())["history"]
    assert [epoch["batch_size"] for epoch in history] == 5 * [32] + [34]
    assert history[-1]["test_accuracy"] == 100
    assert (folder / "report.md").read_text() in done.stdout and "91.17" in done.stdout
    assert {path.name for path in folder.glob("*.png")} == {"figure-7.png", "figure-8.png"}


def test_a_failed_download_points_to_the_data_option(talweg, hub):
    line = talweg("reproduce", "cifar", "--dataset", "cifar100", env=hub, fails=True)
    assert "cannot download uoft-cs/cifar100" in line and "--data" in line
