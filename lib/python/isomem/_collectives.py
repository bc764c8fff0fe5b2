"""The collectives. Eager calls go straight to the extension, and traced ones to the custom operators."""

import array
import sys
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, cast

from . import _core
from ._interop import is_tracked, may_overwrite, new_like, refuse_stream, shape_of, tracing
from ._teams import WORLD, Team

Op = Literal["sum", "prod", "min", "max", "avg"]
ArrayT = TypeVar("ArrayT")


def operators(stream: object) -> Any:
    from .torch import _order

    refuse_stream(stream)
    return _order.namespace


def tracked(stream: object) -> Any:
    from .torch import _tracked

    if stream is not None:
        raise ValueError("isomem: stream must be None if a tensor requires a gradient; use torch.cuda.stream()")
    return _tracked


def barrier(team: Team = WORLD, *, stream: object = None) -> None:
    """Waits until every PE has called it, but not for their GPUs. Given a stream, makes that wait instead."""
    _core.barrier(team.handle, stream)


def traced_factor(factor: Any) -> tuple[Any, Any]:
    """An operator has one place for a tensor, and another for a number."""
    torch = sys.modules["torch"]
    if factor is None or isinstance(factor, torch.Tensor):
        return factor, None
    if not isinstance(factor, (int, float, torch.SymInt, torch.SymFloat)):
        raise TypeError("isomem: under torch.compile, factor must be an int, a float or a tensor")
    return None, factor


def gathered_shape(shape: Sequence[int], pes: int) -> tuple[int, ...]:
    return (shape[0] * pes, *shape[1:]) if shape else (pes,)


def part_shape(call: str, name: str, shape: Sequence[int], pes: int, least_dimensions: int = 1) -> tuple[int, ...]:
    if len(shape) < least_dimensions or shape[0] % pes:
        raise ValueError(f"isomem.{call}: {name} has the shape {tuple(shape)}, allowed a multiple of {pes} rows")
    return shape[0] // pes, *shape[1:]


def new_gathered(x: Any, team: Team) -> Any:
    return new_like("all_gather", x, gathered_shape(shape_of("all_gather", "x", x), team.n_pes()))


def new_part(x: Any, team: Team) -> Any:
    call = "reduce_scatter"
    return new_like(call, x, part_shape(call, "x", shape_of(call, "x", x), team.n_pes()))


def all_reduce(
    x: ArrayT,
    op: Op = "sum",
    *,
    out: ArrayT | None = None,
    factor: object = None,
    team: Team = WORLD,
    stream: object = None,
) -> ArrayT:
    """Reduces x over the team, in place or into `out`, and returns the result. Every PE gets the same bits.

    In a sum, each PE's x may first be multiplied by its `factor`: a number, or an array of one element of x's type, on
    the CPU or on x's GPU. Every PE gives one, or none does.
    """
    if out is None and is_tracked(x, factor) and may_overwrite(x):
        tracked(stream).all_reduce_(x, op, factor, team)
    elif not tracing():
        _core.all_reduce(team.handle, x, x if out is None else out, op, factor, stream)
    elif out is None or out is x:
        operators(stream).all_reduce_(x, op, team.handle, *traced_factor(factor))
    else:
        operators(stream).all_reduce(x, out, op, team.handle, *traced_factor(factor))
    return x if out is None else out


def reduce(
    x: ArrayT,
    root: int = 0,
    op: Op = "sum",
    *,
    out: ArrayT | None = None,
    factor: object = None,
    team: Team = WORLD,
    stream: object = None,
) -> ArrayT:
    """`all_reduce`, whose result only PE `root` gets. On the others, the array that is returned is as it was."""
    if out is None and is_tracked(x, factor) and may_overwrite(x):
        tracked(stream).reduce_(x, root, op, factor, team)
    elif not tracing():
        _core.reduce(team.handle, x, x if out is None else out, op, root, factor, stream)
    elif out is None or out is x:
        operators(stream).reduce_(x, op, root, team.handle, *traced_factor(factor))
    else:
        operators(stream).reduce(x, out, op, root, team.handle, *traced_factor(factor))
    return x if out is None else out


def broadcast(
    x: ArrayT, root: int = 0, *, out: ArrayT | None = None, team: Team = WORLD, stream: object = None
) -> ArrayT:
    """Gives every PE the x of PE `root`, in place or in `out`, and returns that."""
    if out is None and is_tracked(x) and may_overwrite(x):
        tracked(stream).broadcast_(x, root, team)
    elif not tracing():
        _core.broadcast(team.handle, x, x if out is None else out, root, stream)
    elif out is None or out is x:
        operators(stream).broadcast_(x, root, team.handle)
    else:
        operators(stream).broadcast(x, out, root, team.handle)
    return x if out is None else out


def all_gather(x: ArrayT, *, out: ArrayT | None = None, team: Team = WORLD, stream: object = None) -> ArrayT:
    """Joins every PE's x along the first dimension. x may be this PE's part of `out`."""
    if out is None and is_tracked(x):
        return cast(ArrayT, tracked(stream).all_gather(x, team=team))
    result: ArrayT = new_gathered(x, team) if out is None else out
    if tracing():
        operators(stream).all_gather(x, result, team.handle)
    else:
        _core.all_gather(team.handle, x, result, stream)
    return result


def reduce_scatter(
    x: ArrayT,
    op: Op = "sum",
    *,
    out: ArrayT | None = None,
    factor: object = None,
    team: Team = WORLD,
    stream: object = None,
) -> ArrayT:
    """Reduces x over the team, and gives PE p part p of the first dimension. `out` may be that part of x.

    `factor` is as for `all_reduce`.
    """
    if out is None and is_tracked(x, factor):
        return cast(ArrayT, tracked(stream).reduce_scatter(x, op, factor=factor, team=team))
    result: ArrayT = new_part(x, team) if out is None else out
    if tracing():
        operators(stream).reduce_scatter(x, result, op, team.handle, *traced_factor(factor))
    else:
        _core.reduce_scatter(team.handle, x, result, op, factor, stream)
    return result


def _numbers(numbers: Any) -> Any:
    if not isinstance(numbers, list | tuple):
        return numbers
    return (
        sys.modules["torch"].tensor(numbers, dtype=sys.modules["torch"].int64)
        if tracing()
        else array.array("q", numbers)
    )


def all_to_all_v(
    x: Any,
    send_counts: Any,
    *,
    out: Any,
    send_offsets: Any = None,
    recv_counts: Any = None,
    team: Team = WORLD,
    stream: object = None,
) -> Any:
    """Sends `send_counts[p]` rows of x to each PE p, and returns how many came from each, in `recv_counts`.

    The rows start at `send_offsets[p]`, or are packed. They arrive packed in PE order in `out`, which may be longer.
    The three arrays are int64 on x's device, so that a kernel can write them; on the CPU, lists do for the first two.
    """
    if recv_counts is None:
        recv_counts = new_like("all_to_all_v", x, (team.n_pes(),), "int64", "recv_counts")
    send_counts, send_offsets = _numbers(send_counts), _numbers(send_offsets)
    if tracing():
        operators(stream).all_to_all_v(x, out, send_counts, send_offsets, recv_counts, team.handle)
    else:
        _core.all_to_all_v(team.handle, x, out, send_counts, send_offsets, recv_counts, stream)
    return recv_counts
