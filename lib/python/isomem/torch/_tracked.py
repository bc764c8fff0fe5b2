"""What the package's own calls do when a tensor requires a gradient. Unlike the functions, they ignore autocast."""

from torch import Tensor

from .._collectives import Op
from .._teams import Team
from . import _fused_adjoints, functional
from ._record import member_of
from .functional import Factor, all_gather, reduce_scatter

__all__ = ["all_gather", "reduce_scatter"]


def _outlasting(x: Tensor, op: Op, factor: Factor) -> Tensor:
    """x is about to be overwritten, and the backward pass may need it."""
    return x if op in ("sum", "avg") and not isinstance(factor, Tensor) else x.clone()


def all_reduce_(x: Tensor, op: Op, factor: Factor, team: Team) -> Tensor:
    return x.copy_(functional.all_reduce(_outlasting(x, op, factor), op, factor=factor, team=team))


def reduce_(x: Tensor, root: int, op: Op, factor: Factor, team: Team) -> Tensor:
    result = functional.reduce(_outlasting(x, op, factor), root, op, factor=factor, team=team)
    return x.copy_(result if team.my_pe() == root else functional.tie(x, result))


def broadcast_(x: Tensor, root: int, team: Team) -> Tensor:
    return x.copy_(functional.broadcast(x, root, team=team))


def gemm_all_reduce(a: Tensor, b: Tensor, bias: Tensor | None, team: Team) -> Tensor:
    return _fused_adjoints.gemm_all_reduce(member_of(team), a, b, bias, False)


def gemm_reduce_scatter(a: Tensor, b: Tensor, bias: Tensor | None, team: Team) -> Tensor:
    return _fused_adjoints.gemm_reduce_scatter(member_of(team), a, b, bias)


def all_gather_gemm(a: Tensor, b: Tensor, bias: Tensor | None, team: Team) -> Tensor:
    return _fused_adjoints.all_gather_gemm(member_of(team), a, b, bias)


def all_reduce_rms_norm(
    x: Tensor, weight: Tensor, residual: Tensor | None, eps: float, weight_bias: float, team: Team
) -> Tensor:
    out, rows = functional.all_reduce_rms_norm(x, weight, residual, eps, weight_bias=weight_bias, team=team)
    if residual is not None:
        residual.copy_(rows)
    return out
