"""An allreduce, a residual add and an RMSNorm in one call. The arrays are float16, bfloat16 or float32."""

from typing import Any, Literal, cast

from . import _core
from ._collectives import ArrayT, operators, tracked
from ._interop import is_instance, is_tracked, may_overwrite, new_like, shape_of, tracing
from ._teams import WORLD, Team

_NONE, _STATIC, _COMPUTED = 0, 1, {"rows": 2, "groups": 3}  # shmemx_quantization_t
_SCALE_GROUP = 128


def _run(arrays: tuple[Any, ...], numbers: tuple[float, float, int], team: Team, stream: object) -> None:
    if not tracing():
        _core.all_reduce_rms_norm(team.handle, *arrays, *numbers, stream)
        return
    # An operator says which of its arguments it writes, so those that may be either go to a place for each.
    x, weight, residual, out, residual_out, quantized, scales = arrays
    if residual_out is None or residual_out is residual:
        tensors = x, weight, None, residual, out, None
    else:
        tensors = x, weight, residual, None, out, residual_out
    if numbers[2] == _NONE:
        operators(stream).all_reduce_rms_norm(*tensors, *numbers[:2], team.handle)
    else:
        given, computed = (scales, None) if numbers[2] == _STATIC else (None, scales)
        operators(stream).all_reduce_rms_norm_fp8(*tensors, quantized, given, computed, *numbers, team.handle)


def all_reduce_rms_norm(
    x: ArrayT,
    weight: ArrayT,
    residual: ArrayT | None = None,
    eps: float = 1e-6,
    *,
    out: ArrayT | None = None,
    residual_out: ArrayT | None = None,
    weight_bias: float = 0.0,
    team: Team = WORLD,
    stream: object = None,
) -> ArrayT:
    """Sums x over the team, adds that to `residual` in place, and returns its RMSNorm over the last dimension.

    With `residual_out`, that takes the new residual instead. Either it or `out` may be x. The rows are multiplied by
    `weight + weight_bias`. A row's bits do not depend on the rows beside it.
    """
    if out is None:
        if residual_out is None and is_tracked(x, weight, residual) and may_overwrite(residual):
            return cast(ArrayT, tracked(stream).all_reduce_rms_norm(x, weight, residual, eps, weight_bias, team))
        out = new_like("all_reduce_rms_norm", x, shape_of("all_reduce_rms_norm", "x", x))
    _run((x, weight, residual, out, residual_out, None, None), (eps, weight_bias, _NONE), team, stream)
    return out


def all_reduce_rms_norm_fp8(
    x: ArrayT,
    weight: ArrayT,
    residual: ArrayT | None = None,
    eps: float = 1e-6,
    *,
    scale: Literal["rows", "groups"] | ArrayT = "rows",
    quantized: ArrayT | None = None,
    scales: ArrayT | None = None,
    out: ArrayT | None = None,
    residual_out: ArrayT | None = None,
    weight_bias: float = 0.0,
    team: Team = WORLD,
    stream: object = None,
) -> tuple[ArrayT, ArrayT]:
    """`all_reduce_rms_norm`, which returns the rows in float8 e4m3, and the float32 scales to multiply those by.

    There is a scale for each of the "rows", or for each of their "groups" of 128 elements; or `scale` is an array of
    one float32 for all. `out` takes the rows unquantised too. NumPy and CuPy get the codes as uint8.
    """
    call = "all_reduce_rms_norm_fp8"
    shape = shape_of(call, "x", x)
    if quantized is None:
        dtype = "float8_e4m3fn" if is_instance(x, "torch", "Tensor") else "uint8"
        quantized = new_like(call, x, shape, dtype, "quantized")
    if not isinstance(scale, str):
        if scales is not None:
            raise ValueError(f"isomem.{call}: scales is given, but none are computed when scale is an array")
        kind, scales = _STATIC, scale
    elif scale not in _COMPUTED:
        raise ValueError(f"isomem.{call}: scale is {scale!r}, allowed 'rows', 'groups' or an array of one float32")
    else:
        kind = _COMPUTED[scale]
        if scales is None:
            in_row = -(-shape[-1] // _SCALE_GROUP) if scale == "groups" and shape else 1
            scales = new_like(call, x, (*shape[:-1], in_row), "float32", "scales")
    _run((x, weight, residual, out, residual_out, quantized, scales), (eps, weight_bias, kind), team, stream)
    return quantized, scales
