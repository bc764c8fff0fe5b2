"""The fused calls with their backward passes.

A backward pass makes the same calls whichever of this PE's inputs require a gradient, since other PEs' may. Only its
local products are left out.
"""

import torch
from torch import Tensor

from .._collectives import gathered_shape, part_shape
from . import _operators
from ._adjoints import all_gather, copy, summed
from ._define import make
from ._record import Forward, Gradients, Member, differentiable

_PRODUCT = "Tensor a, Tensor b, Tensor? bias"


def _rows(x: Tensor) -> Tensor:
    return torch.atleast_2d(x).flatten(0, -2)


def _is_tracked(x: Tensor | None) -> bool:
    return x is not None and bool(x.requires_grad)


def _dense(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else each.contiguous() for each in tensors]


def _of_b(gradient: Tensor, a: Tensor | None) -> Tensor | None:
    """In `a @ b.T + bias`. a is saved only if b requires a gradient."""
    return None if a is None else _rows(gradient).T @ _rows(a)


def _of_bias(gradient: Tensor, is_needed: bool) -> Tensor | None:
    return _rows(gradient).sum(0) if is_needed else None


def _sum_of_products(
    team: Member, out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, replicated: bool | None
) -> Forward:
    """`replicated` is None if `out` is this PE's part."""
    for_bias = _is_tracked(bias)

    def backward(gradient: Tensor, a: Tensor | None, b: Tensor | None) -> Gradients:
        # all_gather_gemm would hide the gather only for a symmetric gradient, and needs a transposed copy of b.
        whole = all_gather(team, gradient, False) if replicated is None else summed(team, gradient, replicated)
        of_bias = _of_bias(gradient if replicated else whole, for_bias)
        if of_bias is not None and team.rank and not replicated:  # only the first PE's is read
            of_bias = torch.zeros_like(of_bias)
        return None if b is None else whole @ b, _of_b(whole, a), of_bias

    return Forward([out], backward, (a if b.requires_grad else None, b if a.requires_grad else None), not replicated)


@differentiable(f"{_PRODUCT}, bool replicated")
def gemm_all_reduce(team: Member, a: Tensor, b: Tensor, bias: Tensor | None, replicated: bool) -> Forward:
    out = a.new_empty((*a.shape[:-1], *b.shape[:1]))
    make(_operators.gemm_all_reduce, *_dense(a, b, out, bias), team.handle)
    return _sum_of_products(team, out, a, b, bias, bool(replicated))


@differentiable(_PRODUCT)
def gemm_reduce_scatter(team: Member, a: Tensor, b: Tensor, bias: Tensor | None) -> Forward:
    out = a.new_empty((*part_shape("gemm_reduce_scatter", "a", a.shape, team.pes, 2)[:-1], *b.shape[:1]))
    make(_operators.gemm_reduce_scatter, *_dense(a, b, out, bias), team.handle)
    return _sum_of_products(team, out, a, b, bias, None)


@differentiable(_PRODUCT)
def all_gather_gemm(team: Member, a: Tensor, b: Tensor, bias: Tensor | None) -> Forward:
    for_bias = _is_tracked(bias)

    def backward(gradient: Tensor, a: Tensor, b: Tensor, gathered: Tensor | None) -> Gradients:
        of_a = gemm_reduce_scatter(team, gradient, b.T, None)
        if torch.is_grad_enabled():  # for a second derivative: autograd does not know where `gathered` came from
            again = all_gather(team, torch.atleast_2d(a), False)
            gathered = None if gathered is None else again
        return of_a, _of_b(gradient, gathered), _of_bias(gradient, for_bias)

    leading = gathered_shape(a.shape[:-1], team.pes)
    out, gathered = a.new_empty((*leading, *b.shape[:1])), a.new_empty((*leading, *a.shape[-1:]))
    make(_operators.all_gather_gemm, *_dense(a, b, out, bias), gathered, team.handle)
    return Forward([out], backward, (a, b, gathered if b.requires_grad else None))


@differentiable(_PRODUCT)
def copy_gemm(team: Member, a: Tensor, b: Tensor, bias: Tensor | None) -> Forward:
    if b.ndim != 2:
        raise ValueError(f"isomem.copy_gemm: b has {b.ndim} dimensions, allowed (n, k)")
    if a.is_cuda and a.dtype not in (torch.float16, torch.bfloat16):  # or else only the backward pass would say so
        raise TypeError(f"isomem.copy_gemm: a is {a.dtype}, allowed float16 or bfloat16 on a GPU")
    for_bias = _is_tracked(bias)

    def backward(gradient: Tensor, a: Tensor | None, b: Tensor) -> Gradients:
        of_a = gemm_all_reduce(team, gradient, b.T, None, True)
        return of_a, _of_b(gradient, None if a is None else copy(team, a)), _of_bias(gradient, for_bias)

    # linear() may return a view, which autograd would not let the program change in place.
    out = torch.nn.functional.linear(a, b, bias).detach()
    return Forward([out], backward, (a if b.requires_grad else None, b))


def _of_norm(gradient: Tensor, rows: Tensor, weight: Tensor, eps: float, weight_bias: float) -> Gradients:
    """Leaves it to autograd, so that PyTorch's fused kernels do the work."""
    goes_on = torch.is_grad_enabled()
    with torch.enable_grad():
        rows, gain = (
            each.view_as(each) if goes_on and each.requires_grad else each.detach().requires_grad_()
            for each in (rows, weight.reshape(-1) + weight_bias)
        )
        # A compiled graph would hand PyTorch 2.11's CUDA kernel a symbolic width as garbage.
        out = torch.nn.functional.rms_norm(rows, [int(gain.shape[0])], gain, eps)
        found: Gradients = torch.autograd.grad(out, (rows, gain), gradient, create_graph=goes_on)
    return found


@differentiable("Tensor x, Tensor weight, Tensor? residual, float eps, float weight_bias, bool replicated")
def all_reduce_rms_norm(
    team: Member, x: Tensor, weight: Tensor, residual: Tensor | None, eps: float, weight_bias: float, replicated: bool
) -> Forward:
    def backward(of_out: Tensor, of_rows: Tensor, rows: Tensor, weight: Tensor) -> Gradients:
        through_norm, of_weight = _of_norm(of_out, rows, weight, eps, weight_bias)
        of_rows = of_rows + through_norm
        return summed(team, of_rows, replicated), of_weight, of_rows

    out, rows = x.new_empty(x.shape), x.new_empty(x.shape)
    make(_operators.all_reduce_rms_norm, *_dense(x, weight, residual), None, out, rows, eps, weight_bias, team.handle)
    return Forward([out, rows], backward, (rows, weight), not replicated)
