"""Matrix products that are fused with a collective. On a GPU they take float16 or bfloat16."""

from typing import Any, cast

from . import _core
from ._collectives import ArrayT, gathered_shape, operators, part_shape, tracked
from ._interop import is_instance, is_tracked, new_like, shape_of, tracing
from ._teams import WORLD, Team


def _on_cpu(call: str, *arrays: Any) -> tuple[Any, ...]:
    """The library has no product for the CPU, and the arrays' framework does."""
    given = [array for array in arrays if array is not None]
    if all(is_instance(array, "torch", "Tensor") for array in given):
        return tuple(None if array is None else array.detach() for array in arrays)
    if not all(is_instance(array, "numpy", "ndarray") for array in given):
        raise TypeError(f"isomem.{call}: on the CPU, the arrays must all be PyTorch's or all be NumPy's")
    return arrays


def _product(call: str, a: Any, b: Any, bias: Any) -> Any:
    product = new_like(call, a, (*a.shape[:-1], len(b)))
    product[...] = a @ b.T
    if bias is not None:
        product += bias.reshape(-1)
    return product


def _term(call: str, team: int, a: Any, b: Any, bias: Any) -> Any:
    return _product(call, a, b, bias if _core.team_describe(team)[0] == 0 else None)


def run_gemm_all_reduce(team: int, a: Any, b: Any, out: Any, bias: Any, stream: object) -> None:
    if not _core.gemm_all_reduce(team, a, b, out, bias, stream):
        a, b, out, bias = _on_cpu("gemm_all_reduce", a, b, out, bias)
        total = _term("gemm_all_reduce", team, a, b, bias)
        _core.all_reduce(team, total, total, "sum", None, None)
        out[...] = total.reshape(out.shape)


def run_gemm_reduce_scatter(team: int, a: Any, b: Any, out: Any, bias: Any, stream: object) -> None:
    if not _core.gemm_reduce_scatter(team, a, b, out, bias, stream):
        a, b, out, bias = _on_cpu("gemm_reduce_scatter", a, b, out, bias)
        part = new_like("gemm_reduce_scatter", a, out.shape)
        _core.reduce_scatter(team, _term("gemm_reduce_scatter", team, a, b, bias), part, "sum", None, None)
        out[...] = part


def run_all_gather_gemm(team: int, a: Any, b: Any, out: Any, bias: Any, gathered: Any, stream: object) -> None:
    if not _core.all_gather_gemm(team, a, b, out, bias, gathered, stream):
        a, b, out, bias, gathered = _on_cpu("all_gather_gemm", a, b, out, bias, gathered)
        _core.all_gather(team, a, gathered, None)
        out[...] = _product("all_gather_gemm", gathered, b, bias).reshape(out.shape)


def _new_result(call: str, a: Any, b: Any, leading: tuple[int, ...]) -> Any:
    return new_like(call, a, (*leading, *shape_of(call, "b", b)[:1]))


def gemm_all_reduce(
    a: ArrayT,
    b: ArrayT,
    bias: ArrayT | None = None,
    *,
    out: ArrayT | None = None,
    team: Team = WORLD,
    stream: object = None,
) -> ArrayT:
    """The sum over the team of `a @ b.T`, plus the first PE's bias: a linear layer whose inputs are split.

    a is (..., k) and b is (n, k).
    """
    if out is None:
        if is_tracked(a, b, bias):
            return cast(ArrayT, tracked(stream).gemm_all_reduce(a, b, bias, team))
        out = _new_result("gemm_all_reduce", a, b, shape_of("gemm_all_reduce", "a", a)[:-1])
    if tracing():
        operators(stream).gemm_all_reduce(a, b, out, bias, team.handle)
    else:
        run_gemm_all_reduce(team.handle, a, b, out, bias, stream)
    return out


def gemm_reduce_scatter(
    a: ArrayT,
    b: ArrayT,
    bias: ArrayT | None = None,
    *,
    out: ArrayT | None = None,
    team: Team = WORLD,
    stream: object = None,
) -> ArrayT:
    """What `gemm_all_reduce` gives, of which PE p gets part p of the first dimension."""
    if out is None:
        if is_tracked(a, b, bias):
            return cast(ArrayT, tracked(stream).gemm_reduce_scatter(a, b, bias, team))
        call = "gemm_reduce_scatter"
        out = _new_result(call, a, b, part_shape(call, "a", shape_of(call, "a", a), team.n_pes(), 2)[:-1])
    if tracing():
        operators(stream).gemm_reduce_scatter(a, b, out, bias, team.handle)
    else:
        run_gemm_reduce_scatter(team.handle, a, b, out, bias, stream)
    return out


def all_gather_gemm(
    a: ArrayT,
    b: ArrayT,
    bias: ArrayT | None = None,
    *,
    out: ArrayT | None = None,
    gathered: ArrayT | None = None,
    team: Team = WORLD,
    stream: object = None,
) -> ArrayT:
    """`all_gather(a) @ b.T + bias`, with this PE's b and bias: a linear layer whose outputs are split.

    `gathered` takes every PE's a, and a may be this PE's part of it. The gather hides behind the product only if a is
    symmetric.
    """
    if out is None and gathered is None and is_tracked(a, b, bias):
        return cast(ArrayT, tracked(stream).all_gather_gemm(a, b, bias, team))
    shape = shape_of("all_gather_gemm", "a", a)
    leading = gathered_shape(shape[:-1], team.n_pes())
    if gathered is None:
        gathered = new_like("all_gather_gemm", a, (*leading, *shape[-1:]), argument="gathered")
    if out is None:
        out = _new_result("all_gather_gemm", a, b, leading)
    if tracing():
        operators(stream).all_gather_gemm(a, b, out, bias, gathered, team.handle)
    else:
        run_all_gather_gemm(team.handle, a, b, out, bias, gathered, stream)
    return out
