"""The optimizers inside the things that drive them: schedulers, scalers, compilers and trainers."""

import copy
from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as dcp
from optimizer_cases import (
    NAMESAKES,
    RATE,
    assert_agree,
    assert_identical,
    doubles,
    gradient,
    oracle,
    ours,
    pair,
    params_of,
    snapshot,
    train,
)
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

from talweg.torch import Adadb, AdamW

INPUTS = torch.linspace(-1, 1, 32).reshape(8, 4)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))


def loss_of(net, inputs=INPUTS):
    return (net(inputs) - inputs[:, :1].sin()).square().mean()


def fitted(net, optimizer, steps=4, set_to_none=True):
    for _ in range(steps):
        optimizer.zero_grad(set_to_none)
        loss_of(net).backward()
        optimizer.step()
    return params_of(optimizer)


@pytest.mark.parametrize("case", ["adamw", "momentum", "adadb"])
def test_one_cycle_moves_the_rate_and_the_momentum(case, place):
    optimizers = pair(case, place, place.tensors([(9,)]))
    schedules = [torch.optim.lr_scheduler.OneCycleLR(x, 0.3, total_steps=8) for x in optimizers]
    for step in range(6):
        train(optimizers, 1, step)
        for schedule in schedules:
            schedule.step()
    assert_agree(*optimizers)


def test_tensor_options_and_a_rate_of_zero(place):
    params, tensor = place.tensors([(9,)]), partial(torch.tensor, device=place.device)
    start, lr = doubles(params), tensor([0.0])
    expected = oracle("adam", doubles(params), betas=(0.5, 0.75))
    optimizer = ours(
        "adam", params, lr=lr, betas=(tensor(0.5), tensor(0.75)), backend=place.backend
    )
    for step, rate in enumerate([0.0, 0.25, 0.125]):
        expected.param_groups[0]["lr"] = lr.fill_(rate).item()
        train([optimizer, expected], 1, step)
        assert doubles(params)[0].equal(start[0]) == (rate == 0)
    assert_agree(optimizer, expected)


def test_a_closure_and_hooks_run_once_in_order():
    net, events = network(), []
    optimizer = Adadb(net.parameters())
    optimizer.register_step_pre_hook(lambda *_: events.append("before"))
    optimizer.register_step_post_hook(lambda *_: events.append(len(optimizer.state)))

    def closure():
        loss_of(net).backward()
        events.append("closure")
        return 7

    with torch.no_grad():
        assert optimizer.step(closure) == 7
    assert events == ["before", "closure", 4]


def test_zeroed_and_dropped_gradients_give_the_same_run():
    nets = network(), network()
    assert_identical(
        *(fitted(net, Adadb(net.parameters()), 5, flag) for flag, net in enumerate(nets))
    )


def test_an_overflow_under_grad_scaler_changes_nothing(place):
    optimizer, expected = pair("adadb", place, place.tensors([(9,)]))
    [param], scaler = params_of(optimizer), torch.amp.GradScaler(place.device)
    param.requires_grad_()
    for step in range(4):
        before = snapshot(optimizer)
        for factor in (torch.inf, 1):
            assert_identical(snapshot(optimizer), before)
            optimizer.zero_grad()
            scaler.scale((param * gradient(param, step) * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        train([expected], 1, step)
    assert_agree(optimizer, expected)


def test_a_compiled_model_and_a_compiled_step():
    eager, net = network(), network()
    optimizer = Adadb(net.parameters(), RATE)
    optimizer.step = torch.compile(optimizer.step, backend="aot_eager")
    actual = fitted(torch.compile(net, backend="aot_eager"), optimizer)
    torch.testing.assert_close(actual, fitted(eager, Adadb(eager.parameters(), RATE)))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_lightning_clips_under_mixed_precision_and_resumes(tmp_path):
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self, make):
            super().__init__()
            self.net, self.make = network(), make

        def training_step(self, batch):
            return loss_of(self.net, batch)

        def configure_optimizers(self):
            return self.make(self.parameters(), RATE)

    def fit(make, epochs, **resume):
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
        options = {"precision": "bf16-mixed", "gradient_clip_val": 0.1, "accelerator": "cpu"}
        trainer = lightning.Trainer(
            max_epochs=epochs, enable_checkpointing=False, **options, **quiet
        )
        trainer.fit(module := Module(make), torch.utils.data.DataLoader(INPUTS, 4), **resume)
        trainer.save_checkpoint(tmp_path / "last")
        return list(module.parameters())

    fit(AdamW, 1)
    resumed = fit(AdamW, 2, ckpt_path=tmp_path / "last")
    torch.testing.assert_close(resumed, fit(torch.optim.AdamW, 2))


def test_the_hugging_face_trainer_schedules_and_resumes(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = network()

        def forward(self, inputs):
            return {"loss": loss_of(self.net, inputs)}

    def fit(make, **resume):
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=6, save_steps=3, use_cpu=True, report_to=[], disable_tqdm=True
        )
        trainer = transformers.Trainer(
            Model(),
            arguments,
            train_dataset=[{"inputs": row} for row in INPUTS],
            optimizer_cls_and_kwargs=(make, {"lr": RATE}),
        )
        trainer.train(**resume)
        return copy.deepcopy(list(trainer.model.parameters()))

    torch.testing.assert_close(fit(AdamW), fit(torch.optim.AdamW))
    whole = fit(Adadb)
    torch.testing.assert_close(fit(Adadb, resume_from_checkpoint=tmp_path / "checkpoint-3"), whole)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("case", NAMESAKES)
def test_a_distributed_checkpoint_of_torchs_optimizer_loads(case, flat, tmp_path):
    whole, net, options = network(), network(), StateDictOptions(flatten_optimizer_state_dict=flat)
    fitted(whole, theirs := oracle(case, whole.parameters()))
    dcp.save(get_optimizer_state_dict(whole, theirs, options=options), checkpoint_id=tmp_path)
    net.load_state_dict(whole.state_dict())
    optimizer = ours(case, net.parameters())
    saved = get_optimizer_state_dict(net, optimizer, options=options)
    dcp.load(saved, checkpoint_id=tmp_path)
    set_optimizer_state_dict(net, optimizer, saved, options=options)
    torch.testing.assert_close(fitted(net, optimizer), fitted(whole, theirs), rtol=1e-4, atol=1e-4)
