"""The growing batch sampler under Lightning's Trainer, with nothing set for its sake."""

import json
import os
import pickle
from itertools import chain
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from talweg.torch import GrowingBatchSampler

lightning = pytest.importorskip("lightning")

DATA = range(53)  # 13, 7 and 4 batches: no count divides another.
EPOCHS = 3
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def doubling(**options):
    return GrowingBatchSampler(DATA, batch_size=4, growth=2, every=1, **options)


def expected(**options):
    sampler = doubling(**options)
    return [[epoch, batch] for epoch in range(EPOCHS) for batch in sampler]


class Recorder(lightning.LightningModule):
    def __init__(self, **workers):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self.workers, self.trained, self.validated = workers, [], []

    def train_dataloader(self):
        return DataLoader(DATA, batch_sampler=doubling(), **self.workers)

    def val_dataloader(self):
        return DataLoader(range(1))

    def training_step(self, batch):
        self.trained.append([self.current_epoch, batch.tolist()])
        return self.weight.sum()

    def validation_step(self, batch):
        self.validated.append(self.global_step)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    plain = {"accelerator": "cpu", "num_sanity_val_steps": 0, "max_epochs": EPOCHS}
    return lightning.Trainer(enable_checkpointing="callbacks" in options, **quiet | plain | options)


@pytest.mark.parametrize(
    ("options", "workers", "validated"),
    [
        ({}, {}, [13, 20, 24]),
        ({}, {"num_workers": 1, "persistent_workers": True}, [13, 20, 24]),
        ({"reload_dataloaders_every_n_epochs": 1}, {"num_workers": 1}, [13, 20, 24]),
        ({"val_check_interval": 0.5}, {}, [6, 12, 16, 19, 22, 24]),
        ({"val_check_interval": 5}, {}, [5, 10, 18, 24]),
        ({"accumulate_grad_batches": 4}, {}, [4, 6, 7]),
    ],
)
def test_the_batch_grows_and_validation_runs_each_epoch(options, workers, validated):
    model = Recorder(**workers)
    trainer(**options).fit(model)
    assert (model.trained, model.validated) == (expected(), validated)


def test_a_loader_whose_dataset_takes_whole_batches():
    model = Recorder()
    model.train_dataloader = lambda: DataLoader(torch.tensor(DATA), None, sampler=doubling())
    trainer().fit(model)
    assert (model.trained, model.validated) == (expected(), [13, 20, 24])


@pytest.mark.parametrize("name", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_finds_the_callback_under_either_of_its_names(name):
    package = pytest.importorskip(name)
    callbacks = package.Trainer(accelerator="cpu", logger=False).callbacks
    [ours] = [x for x in callbacks if type(x).__module__.startswith("talweg")]
    assert isinstance(pickle.loads(pickle.dumps(ours)), package.Callback)


def test_a_limit_on_batches_still_holds():
    model = Recorder()
    trainer(limit_train_batches=4).fit(model)
    assert model.trained == expected()[:4] + expected()[13:17] + expected()[20:]
    assert model.validated == [4, 8, 12]


@pytest.mark.parametrize(
    ("when", "workers"),
    [
        ({}, {"num_workers": 1}),
        ({"save_on_train_epoch_end": False}, {}),
        ({"save_on_train_epoch_end": False}, {"num_workers": 1}),
        ({"every_n_train_steps": 1}, {}),
        ({"every_n_train_steps": 5}, {"num_workers": 1}),
    ],
)
def test_a_fit_resumes_with_the_next_batch(when, workers, tmp_path):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    trainer(callbacks=[saver]).fit(Recorder())
    checkpoints = {int(path.stem.removeprefix("step=")): path for path in tmp_path.iterdir()}
    assert len(checkpoints) >= 3
    for step, path in checkpoints.items():
        model = Recorder(**workers)
        trainer().fit(model, ckpt_path=path)
        assert model.trained == expected()[step:], step
        assert [at for at in model.validated if at > step] == [
            at for at in (13, 20, 24) if at > step
        ]


class Reporter(Recorder):
    def on_train_end(self):
        path = Path(self.trainer.default_root_dir, f"{self.global_rank}.json")
        path.write_text(json.dumps([self.trained, self.validated]))


def test_two_processes_shard_a_sampler_made_before_their_group(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # Lightning leaves its port there.
    # Forking is quicker, but beside a GPU it breaks CUDA and autograd.
    strategy = "ddp_spawn" if torch.cuda.is_available() else "ddp_fork"
    loader = DataLoader(DATA, batch_sampler=doubling())
    options = {"devices": 2, "strategy": strategy, "use_distributed_sampler": False}
    trainer(default_root_dir=tmp_path, **options).fit(Reporter(), loader)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for rank, (trained, validated) in enumerate(ranks):
        assert (trained, validated) == (expected(num_replicas=2, rank=rank), [7, 11, 13])
    first_epoch = [batch for trained, _ in ranks for epoch, batch in trained if epoch == 0]
    assert sorted(chain(*first_epoch)) == list(DATA)
