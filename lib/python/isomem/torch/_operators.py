"""The collectives and messages as custom operators, torch.ops.isomem.*, for torch.compile and torch.export.

Each writes into its arguments and returns nothing, so that tracing it needs no rule for shapes.
"""

from typing import Any

from torch import Tensor

from .. import _core, _gemm
from ._define import operator

# A factor is one or the other.
_FACTOR = "Tensor? factor=None, Scalar? number=None"
Number = int | float | None
_OVER_X = [("x", "out")]


def _either(factor: Tensor | None, number: Number) -> object:
    return number if factor is None else factor


@operator(f"Tensor(a!) x, str op, int team, {_FACTOR}", "all_reduce", apart=["factor"])
def all_reduce_(x: Tensor, op: str, team: int, factor: Tensor | None = None, number: Number = None) -> None:
    _core.all_reduce(team, x, x, op, _either(factor, number), None)


@operator(f"Tensor x, Tensor(a!) out, str op, int team, {_FACTOR}", apart=["factor"], in_place=_OVER_X)
def all_reduce(x: Tensor, out: Tensor, op: str, team: int, factor: Tensor | None = None, number: Number = None) -> None:
    _core.all_reduce(team, x, out, op, _either(factor, number), None)


@operator(f"Tensor(a!) x, str op, int root, int team, {_FACTOR}", "reduce", apart=["factor"])
def reduce_(x: Tensor, op: str, root: int, team: int, factor: Tensor | None = None, number: Number = None) -> None:
    _core.reduce(team, x, x, op, root, _either(factor, number), None)


@operator(f"Tensor x, Tensor(a!) out, str op, int root, int team, {_FACTOR}", apart=["factor"], in_place=_OVER_X)
def reduce(
    x: Tensor, out: Tensor, op: str, root: int, team: int, factor: Tensor | None = None, number: Number = None
) -> None:
    _core.reduce(team, x, out, op, root, _either(factor, number), None)


@operator("Tensor(a!) x, int root, int team", "broadcast")
def broadcast_(x: Tensor, root: int, team: int) -> None:
    _core.broadcast(team, x, x, root, None)


@operator("Tensor x, Tensor(a!) out, int root, int team", in_place=_OVER_X)
def broadcast(x: Tensor, out: Tensor, root: int, team: int) -> None:
    _core.broadcast(team, x, out, root, None)


@operator("Tensor x, Tensor(a!) out, int team", in_place=_OVER_X)
def all_gather(x: Tensor, out: Tensor, team: int) -> None:
    _core.all_gather(team, x, out, None)


@operator(f"Tensor x, Tensor(a!) out, str op, int team, {_FACTOR}", apart=["factor"], in_place=_OVER_X)
def reduce_scatter(
    x: Tensor, out: Tensor, op: str, team: int, factor: Tensor | None = None, number: Number = None
) -> None:
    _core.reduce_scatter(team, x, out, op, _either(factor, number), None)


@operator(
    "Tensor?[] x, Tensor(a!)[] out, Tensor?[] factor, Scalar[] numbers, int[] numbered, int[] kinds, str[] ops, "
    "int[] roots, int team",
    apart=["x", "factor"],
    in_list="calls[{index}].{name}",
)
def group(sources: list[Tensor | None], outs: list[Tensor], tensors: list[Tensor | None], *rest: Any) -> None:
    """The lists have an entry for each call, with no x for one in place. `numbers` are for the calls in `numbered`."""
    numbers, numbered, kinds, ops, roots, team = rest
    number_of = dict(zip(numbered, numbers, strict=True))
    factors = [_either(tensor, number_of.get(index)) for index, tensor in enumerate(tensors)]
    inputs = [out if x is None else x for x, out in zip(sources, outs, strict=True)]
    _core.group(team, tuple(zip(kinds, inputs, outs, ops, roots, factors, strict=True)), None)


@operator("Tensor x, int pe, bool buffered, int team")
def send(x: Tensor, pe: int, buffered: bool, team: int) -> None:
    _core.send(team, x, pe, buffered, None)


@operator("Tensor(a!) out, int pe, int team")
def recv(out: Tensor, pe: int, team: int) -> None:
    _core.recv(team, out, pe, None)


@operator("Tensor[] sends, Tensor(a!)[] recvs, int[] pes, bool buffered, int team", apart=["sends"])
def exchange(sends: list[Tensor], recvs: list[Tensor], pes: list[int], buffered: bool, team: int) -> None:
    messages = tuple(zip((*sends, *recvs), pes, strict=True))
    _core.exchange(team, messages[: len(sends)], messages[len(sends) :], buffered, None)


@operator(
    "Tensor x, Tensor(a!) out, Tensor send_counts, Tensor? send_offsets, Tensor(b!) recv_counts, int team",
    apart=["x", "send_counts", "send_offsets"],
)
def all_to_all_v(x: Tensor, out: Tensor, counts: Tensor, offsets: Tensor | None, received: Tensor, team: int) -> None:
    _core.all_to_all_v(team, x, out, counts, offsets, received, None)


@operator("Tensor a, Tensor b, Tensor(a!) out, Tensor? bias, int team")
def gemm_all_reduce(a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None, team: int) -> None:
    _gemm.run_gemm_all_reduce(team, a, b, out, bias, None)


@operator("Tensor a, Tensor b, Tensor(a!) out, Tensor? bias, int team")
def gemm_reduce_scatter(a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None, team: int) -> None:
    _gemm.run_gemm_reduce_scatter(team, a, b, out, bias, None)


@operator(
    "Tensor a, Tensor b, Tensor(a!) out, Tensor? bias, Tensor(b!) gathered, int team", in_place=[("a", "gathered")]
)
def all_gather_gemm(a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None, gathered: Tensor, team: int) -> None:
    _gemm.run_all_gather_gemm(team, a, b, out, bias, gathered, None)


# A schema says which arguments are written, so one that may be read or written has a place for each: `residual` and
# `residual_in`, `scale` and `scales`.
_NORM = "Tensor x, Tensor weight, Tensor? residual_in, Tensor(a!)? residual, Tensor(b!)? out, Tensor(c!)? residual_out"
_NUMBERS = "float eps, float weight_bias"
_NORM_IN_PLACE = [*_OVER_X, ("x", "residual_out"), ("residual_in", "residual_out")]


@operator(
    f"{_NORM}, Tensor(d!) quantized, Tensor? scale, Tensor(e!)? scales, {_NUMBERS}, int quantization, int team",
    in_place=_NORM_IN_PLACE,
)
def all_reduce_rms_norm_fp8(x: Tensor, weight: Tensor, read: Tensor | None, updated: Tensor | None, *rest: Any) -> None:
    *outputs, scale, scales, eps, weight_bias, quantization, team = rest
    residual, scales = updated if read is None else read, scales if scale is None else scale
    _core.all_reduce_rms_norm(team, x, weight, residual, *outputs, scales, eps, weight_bias, quantization, None)


@operator(f"{_NORM}, {_NUMBERS}, int team", in_place=_NORM_IN_PLACE)
def all_reduce_rms_norm(*arguments: Any) -> None:
    *tensors, eps, weight_bias, team = arguments
    all_reduce_rms_norm_fp8(*tensors, None, None, None, eps, weight_bias, 0, team)
