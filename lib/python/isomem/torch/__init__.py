"""isomem for PyTorch: symmetric tensors, the custom operators, and the torch.distributed backend "isomem"."""

from typing import Any

import torch
import torch.distributed

from .. import _memory
from .._teams import WORLD, Team
from . import _operators as _operators  # which defines them
from ._moe import Dispatcher, Router

__all__ = ["Dispatcher", "Router", "empty", "empty_shareable", "fuse_norms", "register", "team_of", "zeros"]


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
    """The team of a process group of the backend "isomem"; by default, of the default group."""
    team = getattr(torch.distributed.group.WORLD if group is None else group, "team", None)
    if not isinstance(team, Team):
        raise ValueError("isomem.torch.team_of: group must be a process group of the backend 'isomem' with this rank")
    return team


def fuse_norms(enabled: bool = True) -> None:
    """Makes Inductor turn an allreduce, a residual add and an RMSNorm into one call, in graphs compiled from now on.

    Every PE must do the same, in the thread that compiles: newer versions of PyTorch keep options by thread.
    """
    from ._norm_pass import switch  # Inductor takes seconds to import

    switch(enabled)


def _make_group(options: Any, backend_options: object) -> Any:
    from ._backend import ProcessGroup

    return ProcessGroup(options)


def _register_backend() -> None:
    torch.distributed.Backend.register_backend("isomem", _make_group, extended_api=True, devices=["cpu", "cuda"])


if torch.distributed.is_available():
    _register_backend()
