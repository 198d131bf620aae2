"""`Consensus`, which stands in for the optimizer that it wraps."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import StateDict

from talweg.errors import TalwegError, quoted
from talweg.torch.consensus import checkpoint
from talweg.torch.consensus.merge import Server
from talweg.torch.consensus.options import MergeOptions
from talweg.torch.consensus.ranks import Ranks
from talweg.torch.consensus.replica import Replica
from talweg.torch.consensus.rounds import Rounds


def _of_the_wrapped(name: str) -> Any:
    """Looked up each time: loading a state dict gives an optimizer new groups."""
    return property(
        lambda self: getattr(self.optimizer, name),
        lambda self, value: setattr(self.optimizer, name, value),
    )


class Consensus(Optimizer):
    """Each rank takes `tau` steps of `optimizer` alone, and then all merge their models.

    Ranks are equal on entering and on leaving the `with` block.

    Examples:
        >>> net = nn.Linear(2, 1)
        >>> with Consensus(torch.optim.SGD(net.parameters()), net, tau=10) as optimizer:
        ...     for batch in torch.ones(25, 4, 2):
        ...         optimizer.zero_grad()
        ...         net(batch).sum().backward()
        ...         optimizer.step()
        >>> optimizer.rounds
        3

    Args:
        optimizer: Any, with the rate that you would use under DDP.
        model: The bare module, not wrapped in DDP.
        tau: Local steps in a round. With 1 and plain SGD, the result is DDP's.
        drift: The CASGD paper's λ: the model moves by `1 - drift` of the ranks' mean change.
        control_variates: SCAFFOLD's, which steer ranks whose data differ toward the common
            gradient, for twice the traffic.
        server_momentum: Nesterov's, on the merges. 0 gives the plain mean. By default it suits
            the number of ranks, and the local steps shrink to match; with a `drift` it is 0.
        bits: 8 or 4 quantizes the changes of the parameters, with error feedback.
        overlap: Sends a round's result while the next steps run. Not with `control_variates`.
        weight: A rank's share of the mean is its steps in the round times this. Give its batch
            size if the ranks differ in it.
        process_group: Default: all ranks. Its timeout bounds every wait.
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
        server_momentum: float | None = None,
        bits: int = 32,
        overlap: bool = False,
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
        options = MergeOptions.checked(drift, server_momentum, control_variates, bits, overlap)
        if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
            raise TalwegError(f"weight must be a number in (0, inf), not {quoted(weight)}")
        self.optimizer: Optimizer = optimizer
        self.tau: int = tau
        self._entered: bool = False
        self._server: Server = Server(Replica(model, optimizer), Ranks(process_group), options)
        self._rounds: Rounds = Rounds(self._server, float(weight))

    @property
    def rounds(self) -> int:
        """How many rounds have been merged."""
        return self._server.rounds

    @property
    def bytes_exchanged(self) -> int:
        """The size of all that the ranks have combined. Each byte crosses a link about twice."""
        return self._server.ranks.bytes_sent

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
        if closure is None and self._only_makes_state():
            return self.optimizer.step()
        rounds, server = self._running(), self._server
        rounds.before_step()
        with rounds.momentum(self.tau).slowing(self.optimizer):
            if server.options.control_variates:
                loss = server.control.step(self.optimizer, server.replica.params, closure)
            else:
                loss = self.optimizer.step(closure)
        rounds.after_step(self.tau)
        return loss

    @contextmanager
    def counting_a_step(self) -> Iterator[None]:
        """Counts a step even if a `GradScaler` leaves it out, so that the ranks merge together."""
        rounds, before = self._running(), self._rounds.calls
        yield
        if rounds.calls == before:
            rounds.before_step()
            rounds.after_step(self.tau)

    def synchronize(self) -> None:
        """Wait until every rank has called this, joining their rounds. All then have one model."""
        self._running().synchronize()

    def _only_makes_state(self) -> bool:
        """`torch.distributed.checkpoint` does that with a rate of 0 and gradients of 0."""
        if self.state or any(group.get("lr", 1) != 0 for group in self.param_groups):
            return False
        params = (param for group in self.param_groups for param in group["params"])
        return not any(param.grad is not None and param.grad.any() for param in params)

    def _running(self) -> Rounds:
        if not self._entered:
            raise TalwegError("use Consensus as `with Consensus(...) as optimizer:`")
        return self._rounds

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)
        self._server.replica.refresh()

    def state_dict(self) -> StateDict:
        """The wrapped optimizer's, plus this rank's place in the round under `consensus`."""
        return checkpoint.save(self._rounds, self.optimizer)

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Load what `state_dict` returned, or a bare optimizer's state dict."""
        checkpoint.load(self._rounds, self.optimizer, state_dict)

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


def take_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove the keywords of `Consensus` from a trainer's, and return them."""
    names = keywords.keys() & (Consensus.__init__.__kwdefaults__ or ())
    return {name: keywords.pop(name) for name in names}
