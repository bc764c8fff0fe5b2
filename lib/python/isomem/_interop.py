"""Other frameworks' arrays and streams. No framework is imported here: one that a program uses is loaded already."""

import numbers
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from . import _core
from ._dtypes import BY_LIBRARY_CODE, DTYPES, encode

DLPACK_CPU, DLPACK_CUDA = (1, 0), 2
_LEGACY_STREAM = 1  # what DLPack calls the null stream
_NO_ORDERING = -1


def tracing() -> bool:
    """Whether torch.compile or torch.export is recording the caller, who must then use a custom operator."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def refuse_stream(stream: object) -> None:
    if stream is not None:
        raise ValueError("isomem: under torch.compile, stream must be None")


def is_instance(array: object, framework: str, kind: str) -> bool:
    module = sys.modules.get(framework)
    return module is not None and isinstance(array, getattr(module, kind))


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int:
        raise TypeError(f"isomem: stream is {stream!r}, allowed a CUDA stream, or its handle as an int")
    if not 0 <= handle < 2**63:
        raise ValueError(f"isomem: stream is {handle}, which is no handle of a CUDA stream")
    return handle


def _current_stream(array: object, ordinal: int) -> int:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized() and not is_instance(array, "cupy", "ndarray"):
        return stream_handle(torch.cuda.current_stream(ordinal))
    return stream_handle(cupy.cuda.get_current_stream()) if cupy else 0


def export(call: str, name: str, array: Any, stream: object) -> tuple[object, int]:
    """For the extension: a DLPack capsule of an array that it cannot read itself, and the stream to use."""
    if is_instance(array, "numpy", "ndarray"):  # of a type that NumPy does not know itself, as those of ml_dtypes
        if array.dtype.name not in DTYPES or not array.dtype.isnative:
            raise TypeError(f"isomem.{call}: {name} is {array.dtype}, allowed {', '.join(DTYPES)}")
        if not array.flags.c_contiguous:
            raise ValueError(f"isomem.{call}: {name} is not contiguous")
        dtype, read_only = DTYPES[array.dtype.name].dlpack, not array.flags.writeable
        return _core.to_capsule(array, array.ctypes.data, array.shape, dtype, DLPACK_CPU, True, read_only), 0
    if not hasattr(array, "__dlpack__"):
        raise TypeError(
            f"isomem.{call}: {name} is of type {type(array).__name__}, "
            "allowed an array with DLPack or the buffer protocol"
        )
    kind, ordinal = array.__dlpack_device__()
    handle, ordering = 0, None
    if kind == DLPACK_CUDA:
        handle = _current_stream(array, ordinal) if stream is None else stream_handle(stream)
        # CuPy's users order their own streams, as PyTorch's do. Any other framework is asked to.
        ordering = _NO_ORDERING if is_instance(array, "cupy", "ndarray") else handle or _LEGACY_STREAM
    try:
        return array.__dlpack__(stream=ordering, max_version=(1, 1)), handle
    except TypeError:  # it predates DLPack 1.0
        return array.__dlpack__(stream=ordering), handle


def factor_bits(call: str, factor: object, dtype: int) -> int | None:
    """For the extension: a number as an element of that shmemx_dtype_t. None for what may be an array."""
    if not isinstance(factor, int | float | numbers.Real):  # the first two are quicker to tell
        if isinstance(factor, str | bytes | complex | list | tuple):
            raise TypeError(f"isomem.{call}: factor is {factor!r}, allowed a real number or an array of one element")
        return None
    if (bits := encode(factor, BY_LIBRARY_CODE[dtype])) is None:
        raise ValueError(f"isomem.{call}: factor is {factor}, which {BY_LIBRARY_CODE[dtype].name} cannot hold")
    return bits


def shape_of(call: str, name: str, array: Any) -> tuple[int, ...]:
    if not hasattr(array, "shape"):
        raise TypeError(f"isomem.{call}: {name} is of type {type(array).__name__}, which has no shape")
    return tuple(array.shape)


def new_like(call: str, model: Any, shape: Sequence[int], dtype: str | None = None, argument: str = "out") -> Any:
    """An ordinary array of the model's framework and device."""
    if is_instance(model, "torch", "Tensor"):
        return model.new_empty(shape, dtype=model.dtype if dtype is None else getattr(sys.modules["torch"], dtype))
    for framework in ("numpy", "cupy"):
        if is_instance(model, framework, "ndarray"):
            return sys.modules[framework].empty(shape, model.dtype if dtype is None else dtype)
    raise TypeError(f"isomem.{call}: {argument} is needed, since no {type(model).__name__} can be made for the result")


def is_tracked(*arrays: Any) -> bool:
    """Whether autograd must record a call on these."""
    if (torch := sys.modules.get("torch")) is not None:
        for array in arrays:
            if array is not None and isinstance(array, torch.Tensor) and array.requires_grad:
                return bool(torch.is_grad_enabled())
    return False


def may_overwrite(array: Any) -> bool:
    """Whether a recorded call can write in place. Autograd forbids that for a leaf that it tracks, and its views."""
    if not is_instance(array, "torch", "Tensor"):
        return array is None
    # The compiler refuses such a view itself, and would make its base another input of the graph.
    base = array if tracing() or array._base is None else array._base
    return not (base.requires_grad and base.is_leaf)


def autograd_hooks(kind: type) -> tuple[object, object, object] | None:
    """For the extension: if this is a type of tensor, how to ask for the modes of autograd and to raise versions."""
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(kind, torch.Tensor):
        return None
    return torch.is_grad_enabled, torch._C._increment_version, vars(torch.autograd.forward_ad)


def refuse_gradient(call: str, name: str) -> NoReturn:
    raise ValueError(
        f"isomem.{call}: {name} requires a gradient, and this form of the call has none; "
        "see isomem.torch.functional, or make it under torch.no_grad() or in a torch.autograd.Function"
    )


def refuse_tangent(call: str, name: str, tensor: Any) -> None:
    """For the extension, while forward-mode differentiation is on."""
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"isomem.{call}: {name} has a tangent, and no call has a forward-mode derivative")
