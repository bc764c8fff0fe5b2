"""The peers' copies of a symmetric tensor."""

import operator
from dataclasses import dataclass

import torch

from .. import _core
from .._memory import Memory
from .._teams import WORLD, Lease, Team


@dataclass
class _Borrowed(Lease):
    """No PE releases its copy while this one holds its own."""

    storage: torch.UntypedStorage


def on_pe(x: torch.Tensor, pe: int, *, team: Team = WORLD) -> torch.Tensor:
    """The copy that a PE of the team has of a symmetric tensor, or of any view of one, to read and write from here.

    Order such accesses with `isomem.barrier` or with signals. Autograd does not see them.
    """
    call = "isomem.torch.on_pe"
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"{call}: x is a {type(x).__name__}, allowed a tensor")
    if not 0 <= operator.index(pe) < team.n_pes():
        raise ValueError(f"{call}: pe is {pe}, allowed 0..{team.n_pes() - 1}")
    if not x.numel():
        return x.detach()
    storage = x.untyped_storage()
    address = _core.peer_address(team.handle, storage.data_ptr(), pe)
    if not address and not _core.peer_address(team.handle, storage.data_ptr(), team.my_pe()):
        raise ValueError(f"{call}: x is not symmetric; allowed this PE's tensor from isomem.torch.empty or register")
    if not address:
        raise ValueError(f"{call}: PE {pe} has no copy of x that is mapped here; it is on another machine or team")
    theirs = torch.from_dlpack(Memory((storage.nbytes(),), "uint8", str(x.device), address, _Borrowed(storage)))
    return x.new_empty(0).set_(theirs.untyped_storage(), x.storage_offset(), x.shape, x.stride())
