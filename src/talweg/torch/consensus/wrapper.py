"""`Consensus`, which stands in for the optimizer that it wraps."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import StateDict

from talweg.errors import TalwegError, quoted
from talweg.torch.consensus import checkpoint
from talweg.torch.consensus.ranks import Ranks
from talweg.torch.consensus.replica import Replica
from talweg.torch.consensus.rounds import MergeOptions, Rounds
from talweg.torch.options import BELOW_ONE


def _of_the_wrapped(name: str) -> Any:
    """Looked up each time: loading a state dict gives an optimizer new groups."""
    return property(
        lambda self: getattr(self.optimizer, name),
        lambda self, value: setattr(self.optimizer, name, value),
    )


class Consensus(Optimizer):
    """Each rank takes `tau` steps of `optimizer` alone, and then all merge their models.

    The model moves by `1 - drift` of the ranks' mean change. A rank's share of that mean is its
    steps in the round times its `weight`. `control_variates` steers ranks whose data differ toward
    the common gradient, for twice the traffic. `server_momentum` carries a part of each round's
    move into the next. Ranks are equal on entering and on leaving the `with` block.

    >>> net = nn.Linear(2, 1)
    >>> with Consensus(torch.optim.SGD(net.parameters()), net, tau=10) as optimizer:
    ...     for batch in torch.ones(25, 4, 2):
    ...         optimizer.zero_grad()
    ...         net(batch).sum().backward()
    ...         optimizer.step()
    >>> optimizer.rounds
    3
    """

    param_groups = _of_the_wrapped("param_groups")
    state = _of_the_wrapped("state")
    defaults = _of_the_wrapped("defaults")
    # A GradScaler must unscale the gradients itself, even if the wrapped optimizer could.
    _step_supports_amp_scaling = False

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        tau: int = 10,
        *,
        drift: float = 0.0,
        control_variates: bool = False,
        server_momentum: float = 0.0,
        weight: float = 1.0,
        process_group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        if not (isinstance(optimizer, Optimizer) and isinstance(model, nn.Module)):
            raise TalwegError(
                "Consensus takes an optimizer and then a model, "
                f"not {type(optimizer).__name__} and {type(model).__name__}"
            )
        if not hasattr(tau, "__index__") or tau < 1:
            raise TalwegError(f"tau must be a whole number from 1 up, not {quoted(tau)}")
        if drift == 1:
            raise TalwegError("drift must be in [0, 1): at 1 the model would never move")
        BELOW_ONE.check("drift", drift)
        BELOW_ONE.check("server_momentum", server_momentum)
        if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
            raise TalwegError(f"weight must be a number in (0, inf), not {quoted(weight)}")
        self.optimizer: Optimizer = optimizer
        self.tau: int = tau
        self._entered: bool = False
        options = MergeOptions(float(drift), float(server_momentum), bool(control_variates))
        replica, ranks = Replica(model, optimizer), Ranks(process_group)
        self._rounds: Rounds = Rounds(replica, ranks, options, float(weight))

    @property
    def rounds(self) -> int:
        """How many rounds have been merged."""
        return self._rounds.count

    @property
    def bytes_exchanged(self) -> int:
        """The size of all that this rank has handed to collectives."""
        return self._rounds.ranks.bytes_sent

    def __enter__(self) -> Self:
        self._rounds.start()
        self._entered = True
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None:  # Otherwise this rank should fail now, not wait for the others.
                self.synchronize()
        finally:
            self._rounds.stop()
            self._entered = False

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One local step, and the merge if it completes a round."""
        rounds = self._running()
        rounds.before_step()
        if rounds.options.control_variates:
            loss = rounds.control.step(self.optimizer, rounds.replica.params, closure)
        else:
            loss = self.optimizer.step(closure)
        rounds.steps += 1
        if rounds.steps >= self.tau:
            rounds.merge(goes_on=True)
        return loss

    def synchronize(self) -> None:
        """Wait until every rank has called this, joining their rounds. All then have one model."""
        while self._running().merge(goes_on=False):
            pass

    def _running(self) -> Rounds:
        if not self._entered:
            raise TalwegError("use Consensus as `with Consensus(...) as optimizer:`")
        return self._rounds

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)
        self._rounds.replica.refresh()

    def state_dict(self) -> StateDict:
        """The wrapped optimizer's, plus this rank's place in the round under `consensus`."""
        return {**self.optimizer.state_dict(), "consensus": checkpoint.save(self._rounds)}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Load what `state_dict` returned, or a bare optimizer's state dict."""
        wrapped = dict(state_dict)
        if saved := wrapped.pop("consensus", None):
            checkpoint.check(self._rounds, saved)
        self.optimizer.load_state_dict(wrapped)
        if saved:
            checkpoint.load(self._rounds, saved)

    def __getattr__(self, name: str) -> Any:
        """Hooks, and whatever else the wrapped optimizer has."""
        if name == "optimizer" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __getstate__(self) -> dict[str, Any]:
        # A scheduler lays its own `step` over ours.
        return {name: value for name, value in vars(self).items() if name != "step"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
