"""The options of a merge."""

from dataclasses import dataclass

from talweg.errors import TalwegError, quoted
from talweg.torch.options import BELOW_ONE


@dataclass(frozen=True)
class MergeOptions:
    """What all ranks must have alike."""

    drift: float
    server_momentum: float | None
    control_variates: bool
    bits: int
    overlap: bool

    @classmethod
    def checked(
        cls,
        drift: float,
        server_momentum: float | None,
        control_variates: bool,
        bits: int,
        overlap: bool,
    ) -> "MergeOptions":
        if drift == 1:
            raise TalwegError("drift must be in [0, 1): at 1 the model would never move")
        BELOW_ONE.check("drift", drift)
        if server_momentum is not None:
            BELOW_ONE.check("server_momentum", server_momentum)
            server_momentum = float(server_momentum)
        elif drift:  # The paper's method has none.
            server_momentum = 0.0
        if bits not in (32, 8, 4):
            raise TalwegError(f"bits must be 32, 8 or 4, not {quoted(bits)}")
        if overlap and control_variates:
            raise TalwegError(
                "overlap cannot be used with control_variates, which a round needs at its start"
            )
        return cls(float(drift), server_momentum, bool(control_variates), int(bits), bool(overlap))
