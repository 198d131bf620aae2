"""`Consensus` in the Hugging Face `Trainer`."""

from contextlib import ExitStack
from typing import Any

from accelerate.optimizer import AcceleratedOptimizer  # type: ignore[import-untyped]
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import Trainer, TrainerCallback, TrainerControl

from talweg.errors import TalwegError
from talweg.torch.consensus import Consensus, take_options


class ConsensusTrainer(Trainer):
    """In place of `Trainer`. It takes the keywords of `Consensus` beside its own.

    The ranks merge before each evaluation and checkpoint, and at the end of training. For another
    kind of trainer, derive from both: `class Mine(ConsensusTrainer, Seq2SeqTrainer)`.
    """

    def __init__(self, *arguments: Any, tau: int = 10, **keywords: Any) -> None:
        self._options = {"tau": tau, **take_options(keywords)}
        super().__init__(*arguments, **keywords)
        if self.is_deepspeed_enabled or self.is_fsdp_enabled:
            raise TalwegError("Consensus needs the whole model on each rank: not FSDP or DeepSpeed")
        # A rank's loss is over its own tokens. Counting everyone's would wait at each step.
        self.args.average_tokens_across_devices = False
        self._events = _Events()
        self.add_callback(self._events)

    def create_optimizer(self, *arguments: Any, **keywords: Any) -> Optimizer:
        optimizer: Any = super().create_optimizer(*arguments, **keywords)
        while isinstance(optimizer, AcceleratedOptimizer):  # An earlier `train` has wrapped it.
            optimizer = optimizer.optimizer
        if not isinstance(optimizer, Consensus):
            assert self.model is not None
            optimizer = Consensus(optimizer, self.model, **self._options)
        self.optimizer = self._events.consensus = optimizer
        return optimizer

    def train(self, *arguments: Any, **keywords: Any) -> Any:
        with self._events.block:
            return super().train(*arguments, **keywords)

    def training_step(self, model: nn.Module, *arguments: Any, **keywords: Any) -> Tensor:
        if isinstance(model, nn.parallel.DistributedDataParallel):
            model = model.module  # So that the gradients stay with this rank.
        return super().training_step(model, *arguments, **keywords)


class _Events(TrainerCallback):
    consensus: Consensus

    def __init__(self) -> None:
        self.block, self._step = ExitStack(), ExitStack()

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.block.enter_context(self.consensus)

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._step.enter_context(self.consensus.counting_a_step())

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._step.close()

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **_: Any) -> None:
        # The end of training too, since the best checkpoint is loaded before `on_train_end`.
        if control.should_evaluate or control.should_save or control.should_training_stop:
            self.consensus.synchronize()

    on_epoch_end = on_step_end

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.block.close()
