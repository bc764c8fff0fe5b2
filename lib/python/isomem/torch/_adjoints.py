"""The collectives with their backward passes. Those are made of the same calls, and so have gradients too.

The gradient of a `replicated` result is the same on every PE and counts once, so it needs no sum over the PEs.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._collectives import gathered_shape, part_shape
from . import _operators
from ._define import make
from ._operators import Number
from ._record import Forward, Gradients, Member, differentiable

_REDUCTION = "Tensor x, Tensor? factor, Scalar? number, str op"


def _reduction(
    team: Member,
    out: Tensor,
    spread: Callable[[Tensor], Tensor],
    terms: tuple[Tensor, Tensor | None, Number, str],
    is_local: bool = False,
) -> Forward:
    """`spread` makes the gradient of the whole reduction from that of `out`, with no other PE if `is_local`."""
    x, factor, number, op = terms
    needs_x = op not in ("sum", "avg") or (factor is not None and factor.requires_grad)

    def backward(gradient: Tensor, x: Tensor, factor: Tensor | None) -> Gradients:
        whole = spread(gradient)
        if op == "avg":
            return [whole / team.pes]
        if op == "prod":  # dividing the result by x would fail at zeros
            every = all_gather(team, x[None], False)
            return [whole * torch.cat([every[: team.rank], every[team.rank + 1 :]]).prod(0).to(x.dtype)]
        if op != "sum":
            with torch.no_grad():
                wins = x == all_reduce(team, x, None, None, op, False)
                winners = total(team, wins.int())
            return [whole * wins / winners]
        if factor is None:
            return [whole if number is None else whole * number]
        return whole * factor.reshape(()), None if x is None else (whole * x).sum().to(factor.device)

    return Forward([out], backward, (x if needs_x else None, factor), not is_local or op not in ("sum", "avg"))


@differentiable(f"{_REDUCTION}, bool replicated")
def all_reduce(team: Member, x: Tensor, factor: Tensor | None, number: Number, op: str, replicated: bool) -> Forward:
    make(_operators.all_reduce, x.contiguous(), out := x.new_empty(x.shape), op, team.handle, factor, number)
    return _reduction(team, out, lambda each: summed(team, each, replicated), (x, factor, number, op), replicated)


def total(team: Member, x: Tensor, replicated: bool = False) -> Tensor:
    return all_reduce(team, x, None, None, "sum", replicated)


def summed(team: Member, gradient: Tensor, replicated: bool) -> Tensor:
    """The gradient of a value that every PE gets, from this PE's."""
    return copy(team, gradient) if replicated else total(team, gradient)


@differentiable(_REDUCTION)
def reduce_scatter(team: Member, x: Tensor, factor: Tensor | None, number: Number, op: str) -> Forward:
    out = x.new_empty(part_shape("reduce_scatter", "x", x.shape, team.pes))
    make(_operators.reduce_scatter, x.contiguous(), out, op, team.handle, factor, number)
    return _reduction(team, out, lambda each: all_gather(team, each, False), (x, factor, number, op))


@differentiable(f"{_REDUCTION}, int root")
def reduce(team: Member, x: Tensor, factor: Tensor | None, number: Number, op: str, root: int) -> Forward:
    out = x.new_empty(x.shape) if team.rank == root else x.new_zeros(x.shape)
    make(_operators.reduce, x.contiguous(), out, op, root, team.handle, factor, number)
    return _reduction(team, out, lambda each: broadcast(team, each, root, False), (x, factor, number, op))


@differentiable("Tensor x, int root, bool replicated")
def broadcast(team: Member, x: Tensor, root: int, replicated: bool) -> Forward:
    def backward(gradient: Tensor) -> Gradients:
        if not replicated:
            return [reduce(team, gradient, None, None, "sum", root)]
        own = copy(team, gradient)
        return [own if team.rank == root else tie(torch.zeros_like(own), own)]

    make(_operators.broadcast, x.contiguous(), out := x.new_empty(x.shape), root, team.handle)
    return Forward([out], backward, sends_gradients=not replicated)


@differentiable("Tensor x, bool replicated")
def all_gather(team: Member, x: Tensor, replicated: bool) -> Forward:
    def backward(gradient: Tensor) -> Gradients:
        return [split(team, gradient) if replicated else reduce_scatter(team, gradient, None, None, "sum")]

    make(_operators.all_gather, x.contiguous(), out := x.new_empty(gathered_shape(x.shape, team.pes)), team.handle)
    return Forward([out], backward, sends_gradients=not replicated)


@differentiable("Tensor x")
def copy(team: Member, x: Tensor) -> Forward:
    return Forward([x.view_as(x)], lambda gradient: [total(team, gradient, True)])


@differentiable("Tensor x")
def split(team: Member, x: Tensor) -> Forward:
    rows = part_shape("split", "x", x.shape, team.pes)[0]
    part = x.narrow(0, team.rank * rows, rows).clone(memory_format=torch.contiguous_format)
    return Forward([part], lambda gradient: [all_gather(team, gradient, True)])


def _send_rows(team: Member, x: Tensor, out: Tensor, counts: Tensor) -> Tensor:
    if math.prod(x.shape[1:]) == 0:  # the library's elements have bytes, and the counts must still travel
        x, out = x.new_zeros(x.shape[0]), out.new_empty(out.shape[0])
    received = x.new_empty(team.pes, dtype=torch.int64)
    make(_operators.all_to_all_v, x.contiguous(), out, counts.contiguous(), None, received, team.handle)
    return received


@differentiable("Tensor x")
def all_to_all(team: Member, x: Tensor) -> Forward:
    counts = x.new_full((team.pes,), part_shape("all_to_all", "x", x.shape, team.pes)[0], dtype=torch.int64)
    _send_rows(team, x, out := x.new_empty(x.shape), counts)
    return Forward([out], lambda gradient: [all_to_all(team, gradient)])


@differentiable("Tensor x, Tensor send_counts, SymInt rows")
def all_to_all_v(team: Member, x: Tensor, send_counts: Tensor, rows: int) -> Forward:
    if x.ndim == 0 or rows < 0:
        raise ValueError(f"isomem.all_to_all_v: x has {x.ndim} dimensions and rows is {rows}, allowed 1 and 0 or more")
    own_rows = x.shape[0]

    def backward(gradient: Tensor, _: Tensor, received: Tensor) -> Gradients:
        return [all_to_all_v(team, gradient, received, own_rows)[0]]

    received = _send_rows(team, x, out := x.new_zeros((rows, *x.shape[1:])), send_counts)
    return Forward([out, received], backward, [received])


@differentiable("Tensor x, int? dest, int? source")
def send_recv(team: Member, x: Tensor, dest: int | None, source: int | None) -> Forward:
    out = x.new_zeros(x.shape) if source is None else x.new_empty(x.shape)
    sends, recvs = [] if dest is None else [x.contiguous()], [] if source is None else [out]
    if sends or recvs:
        make(_operators.exchange, sends, recvs, [pe for pe in (dest, source) if pe is not None], False, team.handle)
    return Forward([out], lambda gradient: [send_recv(team, gradient, source, dest)])


@differentiable("Tensor x, Tensor unused")
def _tie(team: Member, x: Tensor, unused: Tensor) -> Forward:
    # Autograd visits an input even if it gets no gradient, and makes zeros for a call that needs one.
    return Forward([x.clone()], lambda gradient: [gradient], sends_gradients=False)


def tie(x: Tensor, unused: Tensor) -> Tensor:
    return _tie(Member(-1, -1, 0), x, unused)
