"""isomem for PyTorch: symmetric tensors, the custom operators, and the torch.distributed backend "isomem"."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed

from .. import _memory
from .._teams import WORLD, Team
from . import _operators as _operators  # which defines them
from . import functional
from ._moe import Dispatcher, Router
from ._peers import on_pe

__all__ = [
    "Dispatcher",
    "Router",
    "empty",
    "empty_shareable",
    "functional",
    "fuse_norms",
    "mem_pool",
    "on_pe",
    "register",
    "team_of",
    "zeros",
]

_teams: WeakKeyDictionary[Any, Team] = WeakKeyDictionary()  # by process group


def empty(
    shape: _memory.Shape, dtype: torch.dtype = torch.float32, device: object = "cpu", *, team: Team = WORLD
) -> torch.Tensor:
    """`isomem.empty`, as a tensor."""
    return torch.from_dlpack(_memory.empty(shape, dtype, device, team=team))


def zeros(shape: _memory.Shape, dtype: torch.dtype = torch.float32, device: object = "cpu") -> torch.Tensor:
    """`isomem.zeros`, as a tensor."""
    return torch.from_dlpack(_memory.zeros(shape, dtype, device))


def empty_shareable(shape: _memory.Shape, dtype: torch.dtype = torch.float32, device: object = "cuda") -> torch.Tensor:
    """`isomem.empty_shareable`, as a tensor."""
    return torch.from_dlpack(_memory.empty_shareable(shape, dtype, device))


def register(x: torch.Tensor, *, team: Team = WORLD) -> torch.Tensor:
    """`isomem.register`, as a tensor. It shares the version of x, so autograd sees a write to either as one to both."""
    symmetric = _memory.register(x, team=team)
    with torch.inference_mode(x.is_inference()):
        twin = x.detach()
        twin.data = torch.from_dlpack(symmetric)
    return twin


def team_of(group: Any = None) -> Team:
    """The team of a process group of the backend "isomem"; by default, of the default group. It stands alone."""
    group = torch.distributed.group.WORLD if group is None else group
    if group not in _teams:  # a fused norm asks in every call
        from ._backend import team_with
        from ._register import backend_of

        if (backend := backend_of(group)) is None:
            raise ValueError(
                "isomem.torch.team_of: group must be a process group of the backend 'isomem' with this rank"
            )
        _teams[group] = team_with(backend.team_handle)
    return _teams[group]


def mem_pool() -> Any:
    """The current GPU's `torch.cuda.MemPool` of shareable memory, on which the backend's long calls copy nothing."""
    from ._backend import pool_of

    return pool_of(torch.cuda.current_device())


def fuse_norms(enabled: bool = True) -> None:
    """Makes Inductor turn an allreduce, a residual add and an RMSNorm into one call, in graphs compiled from now on.

    Every PE must do the same, in the thread that compiles: newer versions of PyTorch keep options by thread.
    """
    from ._norm_pass import switch  # Inductor takes seconds to import

    switch(enabled)


if torch.distributed.is_available():
    from ._register import register as _register_backend

    _register_backend()
