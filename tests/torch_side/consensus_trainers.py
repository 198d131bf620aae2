"""Consensus in Lightning and in the Hugging Face Trainer, under torchrun. It takes a folder."""

import os
import sys
from pathlib import Path

import lightning
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from talweg.torch import SGD, Consensus
from talweg.torch.huggingface import ConsensusTrainer
from talweg.torch.lightning import ConsensusStrategy

FOLDER, RANK = Path(sys.argv[1]), int(os.environ["RANK"])
ROWS = torch.linspace(-2, 2, 4 * 48).sin().reshape(48, 4)
OPTIONS = {"tau": 4, "bits": 8, "overlap": True}
STEPS, SAVED_AT = 24, 14


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
        self.seen, self.validated = [], []

    def forward(self, inputs):
        self.seen.append(inputs)
        return {"loss": (self.net(inputs) - inputs[:, :1].sin()).square().mean()}

    def training_step(self, batch):
        return self(batch)["loss"]

    def validation_step(self, batch):
        self.validated.append(self.all_gather(self.net[0].weight))

    def configure_optimizers(self):
        optimizer = SGD(self.parameters(), 0.1)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / STEPS)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def plain_loop(batches):
    [local], [schedule] = (model := Model()).configure_optimizers()
    with Consensus(local, model, **OPTIONS) as optimizer:
        for step, batch in enumerate(batches, 1):
            optimizer.zero_grad()
            model.training_step(batch).backward()
            optimizer.step()
            schedule["scheduler"].step()
            if step == SAVED_AT:
                optimizer.synchronize()
    return model


def in_lightning(resumed_batches=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        FOLDER, "lightning", every_n_train_steps=SAVED_AT, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=ConsensusStrategy(**OPTIONS),
        max_steps=STEPS,
        callbacks=[saver],
        **dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False),
    )
    batches = resumed_batches or list(ROWS[RANK::2].split(1))
    saved = FOLDER / "lightning.ckpt" if resumed_batches else None
    trainer.fit(model := Model(), iter(batches), [ROWS], ckpt_path=saved)
    return model


def in_hugging_face(**resume):
    arguments = transformers.TrainingArguments(
        FOLDER,
        max_steps=STEPS,
        save_steps=SAVED_AT,
        per_device_train_batch_size=1,
        max_grad_norm=0,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = ConsensusTrainer(
        model := Model(),
        arguments,
        train_dataset=[{"inputs": row} for row in ROWS],
        optimizer_cls_and_kwargs=(SGD, {"lr": 0.1}),
        **OPTIONS,
    )
    trainer.train(**resume)
    return model


if __name__ == "__main__":
    whole = in_lightning()
    resumed = in_lightning(whole.seen[SAVED_AT:])
    assert len(whole.seen) == STEPS and len(whole.validated) > 1
    assert_close(*whole.validated[-1], rtol=0, atol=0)
    for model in (whole, resumed):
        assert_close(model.state_dict(), plain_loop(whole.seen).state_dict(), rtol=0, atol=0)
    whole = in_hugging_face()
    resumed = in_hugging_face(resume_from_checkpoint=FOLDER / f"checkpoint-{SAVED_AT}")
    assert (len(whole.seen), len(resumed.seen)) == (STEPS, STEPS - SAVED_AT)
    for model in (whole, resumed):
        assert_close(model.state_dict(), plain_loop(whole.seen).state_dict())
    print("both trainers agree")
