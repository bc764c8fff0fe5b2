"""The collectives and fused calls as functions with gradients. They take tensors of any strides, and write to none.

The loss is the sum of the PEs' losses. With `replicated=True`, every PE goes on to compute the same from the result,
and that counts once, as in tensor parallelism. `copy`, `split` and `copy_gemm` lead from such a value to work that
differs between the PEs.

In grad mode a floating-point result always requires a gradient, since another PE's input may. The backward passes of
all PEs must reach the same calls, or they end in a MismatchError. `tie` makes one reach a result that it does not use.
"""

import numbers
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .._collectives import Op, traced_factor
from .._interop import tracing
from .._teams import WORLD, Team
from . import _adjoints, _fused_adjoints
from ._record import member_of

__all__ = [
    "all_gather",
    "all_gather_gemm",
    "all_reduce",
    "all_reduce_rms_norm",
    "all_to_all",
    "all_to_all_v",
    "broadcast",
    "copy",
    "copy_gemm",
    "gemm_all_reduce",
    "gemm_reduce_scatter",
    "reduce",
    "reduce_scatter",
    "send_recv",
    "split",
    "tie",
]

Factor: TypeAlias = Tensor | float | None


def _factor(factor: Factor) -> tuple[Any, Any]:
    if factor is None or isinstance(factor, Tensor) or tracing():
        return traced_factor(factor)
    if not isinstance(factor, numbers.Real):
        raise TypeError(f"isomem: factor is {factor!r}, allowed a real number or a tensor of one element")
    return None, int(factor) if isinstance(factor, numbers.Integral) else float(factor)


def all_reduce(
    x: Tensor, op: Op = "sum", *, factor: Factor = None, replicated: bool = False, team: Team = WORLD
) -> Tensor:
    """The reduction of x over the team. PEs that tie in "min" or "max" share the gradient evenly."""
    return _adjoints.all_reduce(member_of(team), x, *_factor(factor), op, replicated)


def reduce_scatter(x: Tensor, op: Op = "sum", *, factor: Factor = None, team: Team = WORLD) -> Tensor:
    """This PE's part of the first dimension of the reduction."""
    return _adjoints.reduce_scatter(member_of(team), x, *_factor(factor), op)


def reduce(x: Tensor, root: int = 0, op: Op = "sum", *, factor: Factor = None, team: Team = WORLD) -> Tensor:
    """The reduction on PE `root`. The others get zeros, through which their backward passes must go too."""
    return _adjoints.reduce(member_of(team), x, *_factor(factor), op, root)


def broadcast(x: Tensor, root: int = 0, *, replicated: bool = False, team: Team = WORLD) -> Tensor:
    """The x of PE `root`. On the others, x gives only the shape, type and device."""
    return _adjoints.broadcast(member_of(team), x, root, replicated)


def all_gather(x: Tensor, *, replicated: bool = False, team: Team = WORLD) -> Tensor:
    """Every PE's x, joined along the first dimension."""
    return _adjoints.all_gather(member_of(team), x, replicated)


def all_to_all(x: Tensor, *, team: Team = WORLD) -> Tensor:
    """Sends part p of the first dimension to PE p, and joins the parts that come."""
    return _adjoints.all_to_all(member_of(team), x)


def all_to_all_v(x: Tensor, send_counts: Any, rows: int, *, team: Team = WORLD) -> tuple[Tensor, Tensor]:
    """Sends the next `send_counts[p]` rows of x to each PE p. The counts are a list, or int64 on x's device.

    Returns `rows` rows, which are those that came, in PE order, and then zeros; and how many came from each PE.
    """
    if isinstance(send_counts, list | tuple) and isinstance(x, Tensor):
        send_counts = torch.tensor(send_counts, dtype=torch.int64, device=x.device)
    out, recv_counts = _adjoints.all_to_all_v(member_of(team), x, send_counts, rows)
    return out, recv_counts


def send_recv(x: Tensor, dest: int | None, source: int | None, *, team: Team = WORLD) -> Tensor:
    """Sends x to PE `dest`, and returns the x of PE `source`, or zeros for None. Every PE of the team calls it."""
    return _adjoints.send_recv(member_of(team), x, dest, source)


def copy(x: Tensor, *, team: Team = WORLD) -> Tensor:
    """A view of a replicated x, for work that differs between the PEs. The backward pass sums their gradients."""
    return _adjoints.copy(member_of(team), x)


def split(x: Tensor, *, team: Team = WORLD) -> Tensor:
    """This PE's part of the first dimension of a replicated x. The backward pass gathers the gradients."""
    return _adjoints.split(member_of(team), x)


def tie(x: Tensor, *unused: Tensor) -> Tensor:
    """A copy of x, whose backward pass also reaches these tensors and adds nothing to their gradients. It is local."""
    for each in unused:
        x = _adjoints.tie(x, each)
    return x


def _autocast(*operands: Any) -> list[Any]:
    """As autocast treats those of `torch.nn.functional.linear`."""
    return [
        each.to(torch.get_autocast_dtype(each.device.type))
        if isinstance(each, Tensor)
        and each.dtype in (torch.float16, torch.bfloat16, torch.float32)
        and each.device.type in ("cpu", "cuda")
        and torch.is_autocast_enabled(each.device.type)
        else each
        for each in operands
    ]


def gemm_all_reduce(
    a: Tensor, b: Tensor, bias: Tensor | None = None, *, replicated: bool = False, team: Team = WORLD
) -> Tensor:
    """The sum over the team of `a @ b.T`, plus the first PE's bias. If `replicated`, every bias gets its gradient."""
    return _fused_adjoints.gemm_all_reduce(member_of(team), *_autocast(a, b, bias), replicated)


def gemm_reduce_scatter(a: Tensor, b: Tensor, bias: Tensor | None = None, *, team: Team = WORLD) -> Tensor:
    """This PE's part of the first dimension of what `gemm_all_reduce` gives."""
    return _fused_adjoints.gemm_reduce_scatter(member_of(team), *_autocast(a, b, bias))


def all_gather_gemm(a: Tensor, b: Tensor, bias: Tensor | None = None, *, team: Team = WORLD) -> Tensor:
    """`all_gather(a) @ b.T + bias`. The backward pass makes a `gemm_reduce_scatter`."""
    return _fused_adjoints.all_gather_gemm(member_of(team), *_autocast(a, b, bias))


def copy_gemm(a: Tensor, b: Tensor, bias: Tensor | None = None, *, team: Team = WORLD) -> Tensor:
    """`copy(a) @ b.T + bias`, for a replicated a. The backward pass makes a `gemm_all_reduce`."""
    return _fused_adjoints.copy_gemm(member_of(team), *_autocast(a, b, bias))


def all_reduce_rms_norm(
    x: Tensor,
    weight: Tensor,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    *,
    weight_bias: float = 0.0,
    replicated: bool = False,
    team: Team = WORLD,
) -> tuple[Tensor, Tensor]:
    """The RMSNorm of `all_reduce(x) + residual`, times `weight + weight_bias`; and those rows before the norm."""
    out, rows = _fused_adjoints.all_reduce_rms_norm(member_of(team), x, weight, residual, eps, weight_bias, replicated)
    return out, rows
