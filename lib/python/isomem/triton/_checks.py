"""The checks of arguments. Each takes whether those before it have passed, and gives whether it has too.

All threads of the program make them. A failure is reported, and all hold until it has been handled.
"""

import triton
import triton.language as tl

from . import _ptx, _report
from ._layout import described, value_of, write


@triton.constexpr_function
def bytes_of(pointer: tl.pointer_type) -> int:
    return int(pointer.element_ty.primitive_bitwidth + 7) // 8


@triton.jit
def _refuse(
    context: tl.tensor,
    call: tl.constexpr,
    argument: tl.constexpr,
    fault: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    third: tl.tensor,
) -> None:
    if _ptx.is_first_thread():  # noqa: SIM102 (Triton evaluates both sides of an `and`)
        if _report.claim(context):
            _report.write_name(context, "status_page.report.argument", argument)
            write(context, "status_page.report.values[0]", first)
            write(context, "status_page.report.values[1]", second)
            write(context, "status_page.report.values[2]", third)
            _report.post(context, tl.cast(fault, tl.int64), call)
    tl.debug_barrier()


@triton.jit
def in_range(
    good: tl.tensor, context: tl.tensor, call: tl.constexpr, argument: tl.constexpr, value: tl.tensor, most: tl.tensor
) -> tl.tensor:
    tl.static_assert(len(value.shape) == 0, "isomem.triton." + call + ": " + argument + " must be a scalar")
    passes = (value >= 0) & (value <= most)
    if good & ~passes:
        _refuse(context, call, argument, value_of("FAULT_RANGE"), value, most, 0)
    return good & passes


@triton.jit
def is_pe(context: tl.tensor, call: tl.constexpr, pe: tl.tensor) -> tl.tensor:
    return in_range(tl.cast(1, tl.int1), context, call, "pe", tl.cast(pe, tl.int64), described(context, "size") - 1)


@triton.jit
def is_buffer(
    good: tl.tensor,
    context: tl.tensor,
    call: tl.constexpr,
    argument: tl.constexpr,
    pointer: tl.tensor,
    size: tl.tensor,
    symmetric: tl.constexpr,
) -> tl.tensor:
    """`size` bytes there are in the heap if `symmetric`, and otherwise may be anywhere."""
    tl.static_assert(len(pointer.shape) == 0, "isomem.triton." + call + ": " + argument + " must be one pointer")
    address = pointer.to(tl.int64)
    if symmetric:
        offset = address - described(context, "heap")
        room = described(context, "heap_bytes") - offset
        is_there = (offset >= 0) & (room > 0) & (size <= room)
    else:
        is_there = address != 0
    passes = is_there & (address % bytes_of(pointer.dtype) == 0)
    if good & ~passes:
        absent: tl.constexpr = value_of("FAULT_NOT_SYMMETRIC" if symmetric else "FAULT_NULL")
        fault = tl.where(is_there, value_of("FAULT_MISALIGNED"), absent)
        _refuse(context, call, argument, fault, address, tl.where(is_there, bytes_of(pointer.dtype), size), 0)
    return good & passes


@triton.jit
def is_signal(good: tl.tensor, context: tl.tensor, call: tl.constexpr, sig: tl.tensor) -> tl.tensor:
    is_word: tl.constexpr = sig.dtype.element_ty == tl.int64 or sig.dtype.element_ty == tl.uint64
    tl.static_assert(is_word, "isomem.triton." + call + ": sig must point to int64 or uint64")
    return is_buffer(good, context, call, "sig", sig, 8, True)


@triton.jit
def are_apart(
    good: tl.tensor, context: tl.tensor, call: tl.constexpr, dest: tl.tensor, source: tl.tensor, size: tl.tensor
) -> tl.tensor:
    """A copy onto itself is harmless; any other overlap is not."""
    gap = tl.abs(dest.to(tl.int64) - source.to(tl.int64))
    passes = (gap == 0) | (gap >= size)
    if good & ~passes:
        _refuse(context, call, "dest", value_of("FAULT_OVERLAP"), dest.to(tl.int64), source.to(tl.int64), size)
    return good & passes


@triton.jit
def has_atomics(good: tl.tensor, context: tl.tensor, call: tl.constexpr, pe: tl.tensor) -> tl.tensor:
    passes = (described(context, "peer_atomics") != 0) | (described(context, "rank") == pe)
    if good & ~passes:
        _refuse(context, call, "pe", value_of("FAULT_NO_ATOMICS"), pe, 0, 0)
    return good & passes
