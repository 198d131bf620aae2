"""Rounds of local steps around any optimizer, merged over `torch.distributed`."""

from talweg.torch.consensus.wrapper import Consensus, take_options

__all__ = ["Consensus", "take_options"]
