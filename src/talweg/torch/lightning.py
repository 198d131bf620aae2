"""`Consensus` as a strategy of Lightning's `Trainer`."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch.optim import Optimizer

from talweg.errors import TalwegError
from talweg.torch.consensus import Consensus, take_options


class ConsensusStrategy(DDPStrategy):
    """In place of `"ddp"`. It takes the keywords of `Consensus`, and those of `DDPStrategy`.

    The ranks merge before each validation and checkpoint, and at the end of training.
    """

    def __init__(self, tau: int = 10, **keywords: Any) -> None:
        self._options = {"tau": tau, **take_options(keywords)}
        self._consensus: Consensus | None = None
        self._block: ExitStack | None = None
        super().__init__(**keywords)

    def configure_ddp(self) -> None:
        """The model stays bare."""

    def setup_optimizers(self, trainer: Trainer) -> None:
        super().setup_optimizers(trainer)
        if len(self.optimizers) != 1:
            raise TalwegError(
                f"ConsensusStrategy needs one optimizer, not {len(self.optimizers)}: "
                "give it several parameter groups"
            )
        assert self.lightning_module
        self._consensus = Consensus(self.optimizers[0], self.lightning_module, **self._options)
        self.optimizers = [self._consensus]

    def on_train_start(self) -> None:
        """By now a checkpoint has been loaded."""
        super().on_train_start()
        assert self._consensus
        self._block = ExitStack()
        self._block.enter_context(self._consensus)

    def optimizer_step(
        self, optimizer: Optimizer, closure: Callable[[], Any], model: Any = None, **keywords: Any
    ) -> Any:
        assert self._consensus
        with self._consensus.counting_a_step():
            return super().optimizer_step(optimizer, closure, model, **keywords)

    def on_validation_start(self) -> None:
        self._synchronize()
        super().on_validation_start()

    def lightning_module_state_dict(self) -> dict[str, Any]:
        """Every rank calls this for a checkpoint, which only the first writes."""
        self._synchronize()
        return super().lightning_module_state_dict()

    def on_train_end(self) -> None:
        block, self._block = self._block, None
        if block:
            block.close()
        super().on_train_end()

    def on_exception(self, exception: BaseException) -> None:
        block, self._block = self._block, None
        if block:
            block.__exit__(type(exception), exception, exception.__traceback__)
        super().on_exception(exception)

    def _synchronize(self) -> None:
        if self._block and self._consensus:
            self._consensus.synchronize()
