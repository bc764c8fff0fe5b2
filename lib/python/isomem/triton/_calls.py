"""The calls that a kernel makes. `pe` is a number in the context's team.

A bad argument gives the team an error, and the call then touches no memory.
"""

import triton
import triton.language as tl

from . import _checks, _deadline, _ptx, _report
from ._layout import described, read, value_of, write

_SET = tl.constexpr("set")  # Triton takes no plain string as a default


@triton.jit
def my_pe(context: tl.tensor) -> tl.tensor:
    """This PE's number in the team."""
    return described(context, "rank").to(tl.int32)


@triton.jit
def n_pes(context: tl.tensor) -> tl.tensor:
    """How many PEs the team has."""
    return described(context, "size").to(tl.int32)


@triton.jit
def _displace(good: tl.tensor, context: tl.tensor, pointer: tl.tensor, pe: tl.tensor) -> tl.tensor:
    """The pointer on `pe`, or as it is after a bad argument."""
    distance = described(context, "distance", tl.where(good, pe, my_pe(context)))
    # Heaps are whole pages apart. Knowing that, Triton keeps the pointer's alignment, and so its wide accesses.
    return pointer + distance // 256 * (256 // _checks.bytes_of(pointer.dtype))


@triton.jit
def peer_ptr(context: tl.tensor, ptr: tl.tensor, pe: tl.tensor) -> tl.tensor:
    """Where `pe` has what one symmetric pointer names here, for tl.load and tl.store. After an error, `ptr` itself."""
    good = _checks.is_pe(context, "peer_ptr", pe)
    good = _checks.is_buffer(good, context, "peer_ptr", "ptr", ptr, _checks.bytes_of(ptr.dtype), True)
    return _displace(good, context, ptr, pe)


@triton.jit
def _copy(dest: tl.tensor, source: tl.tensor, count: tl.tensor) -> None:
    """The first barrier lets any thread fill what another copies, and the second lets any use or reuse it."""
    step: tl.constexpr = 16384 // max(_checks.bytes_of(dest.dtype), 2)  # an element may take a register
    short_step: tl.constexpr = 1024
    tl.debug_barrier()
    # Whole steps need no mask. One would make every access narrow, unless Triton knew the count to be round.
    for first in range(0, count // step * step, step):
        whole = first + tl.arange(0, step)
        tl.store(dest + whole, tl.load(source + whole))
    for first in range(count // step * step, count, short_step):
        rest = first + tl.arange(0, short_step)
        tl.store(dest + rest, tl.load(source + rest, rest < count), rest < count)
    tl.debug_barrier()


@triton.jit
def _transfer(
    context: tl.tensor, call: tl.constexpr, dest: tl.tensor, source: tl.tensor, count: tl.tensor, pe: tl.tensor
) -> None:
    tl.static_assert(dest.dtype.element_ty == source.dtype.element_ty, "isomem.triton." + call + ": types differ")
    size = count * _checks.bytes_of(dest.dtype)
    good = _checks.is_pe(context, call, pe)
    good = _checks.in_range(good, context, call, "count", count, 1 << 52) & (count != 0)
    good = _checks.is_buffer(good, context, call, "dest", dest, size, call == "put")
    good = _checks.is_buffer(good, context, call, "source", source, size, call == "get")
    if call == "put":
        dest = _displace(good, context, dest, pe)
    else:
        source = _displace(good, context, source, pe)
    good = _checks.are_apart(good, context, call, dest, source, size)
    _copy(dest, source, count * good.to(tl.int64))


@triton.jit
def put(context: tl.tensor, dest: tl.tensor, source: tl.tensor, count: tl.tensor, pe: tl.tensor) -> None:
    """Copies `count` elements to the symmetric `dest` on `pe`. On return `source` may be reused."""
    _transfer(context, "put", dest, source, tl.cast(count, tl.int64), pe)


@triton.jit
def get(context: tl.tensor, dest: tl.tensor, source: tl.tensor, count: tl.tensor, pe: tl.tensor) -> None:
    """Copies `count` elements from the symmetric `source` on `pe`. On return the program may load them."""
    _transfer(context, "get", dest, source, tl.cast(count, tl.int64), pe)


@triton.jit
def fence() -> None:
    """The program's earlier puts, stores and loads come before its later ones, as every PE sees them."""
    _ptx.finish_tma_stores()
    tl.debug_barrier()
    if _ptx.is_first_thread():
        _ptx.fence_sys()  # cumulative: it covers the other threads' accesses, which the barriers put on each side
    tl.debug_barrier()
    _ptx.fence_tma()


@triton.jit
def signal(context: tl.tensor, sig: tl.tensor, value: tl.tensor, pe: tl.tensor, op: tl.constexpr = _SET) -> None:
    """Sets the symmetric `sig` on `pe`, or with "add" adds to it. Who sees that sees all that the program has written.

    Once a kernel of this PE has met an error on the team, it does nothing: the data that it vouches for may be wrong.
    """
    tl.static_assert(op == "set" or op == "add", "isomem.triton.signal: op must be 'set' or 'add'")
    tl.static_assert(len(tl.cast(value, tl.int64).shape) == 0, "isomem.triton.signal: value must be a scalar")
    good = _checks.is_pe(context, "signal", pe)
    good = _checks.is_signal(good, context, "signal", sig)
    if op == "add":
        good = _checks.has_atomics(good, context, "signal", pe)
    address = _displace(good, context, sig, pe).to(tl.int64)
    _ptx.finish_tma_stores()
    tl.debug_barrier()
    if good & _ptx.is_first_thread():
        is_healthy = read(context, "team_counters.failure") == value_of("HEALTHY")
        _ptx.fence_sys()  # cumulative: it covers the other threads' stores, which the barrier put before it
        if is_healthy:
            if op == "add":
                _ptx.add_relaxed_sys(address, value)
            else:
                _ptx.store_relaxed_sys(address, value, 8)


@triton.jit
def _holds(seen: tl.tensor, cmp: tl.constexpr, value: tl.tensor) -> tl.tensor:
    seen = seen.to(value.dtype)
    if cmp == "==":
        holds = seen == value
    elif cmp == "!=":
        holds = seen != value
    elif cmp == ">":
        holds = seen > value
    elif cmp == ">=":
        holds = seen >= value
    elif cmp == "<":
        holds = seen < value
    else:
        tl.static_assert(cmp == "<=", "isomem.triton.wait_until: cmp must be '==', '!=', '>', '>=', '<' or '<='")
        holds = seen <= value
    return holds


@triton.jit
def _poll(context: tl.tensor, address: tl.tensor, cmp: tl.constexpr, value: tl.tensor) -> None:
    """One thread's part of a wait. A short one costs a counter and nothing else."""
    polls_per_check: tl.constexpr = 16
    polls = tl.cast(0, tl.int64)
    fault, checked, started = polls, polls, polls
    seen = _ptx.load_relaxed_sys(address, 8)
    while ~_holds(seen, cmp, value) & (fault == 0):
        polls += 1
        if polls % polls_per_check == 0:
            fault, checked, started = _deadline.check(context, checked, started)
        if fault == 0:
            seen = _ptx.load_relaxed_sys(address, 8)
    if fault != 0:  # noqa: SIM102 (Triton evaluates both sides of an `and`)
        if _report.claim(context):
            write(context, "status_page.report.wait", value_of("WAIT_VALUE"))
            write(context, "status_page.report.values[0]", address)
            write(context, "status_page.report.values[1]", value_of(cmp))
            write(context, "status_page.report.values[2]", value)
            write(context, "status_page.report.values[3]", seen)
            _report.post(context, fault, "wait_until")


@triton.jit
def wait_until(context: tl.tensor, sig: tl.tensor, cmp: tl.constexpr, value: tl.tensor) -> None:
    """Waits until this PE's symmetric `sig` compares so with `value`; `cmp` is "==", "!=", ">", ">=", "<" or "<=".

    The program then sees all that the signal's sender had written. The team's timeout or any error on it ends the wait.
    """
    operand = tl.cast(value, sig.dtype.element_ty)
    tl.static_assert(len(operand.shape) == 0, "isomem.triton.wait_until: value must be a scalar")
    good = _checks.is_signal(tl.cast(1, tl.int1), context, "wait_until", sig)
    if good & _ptx.is_first_thread():
        _poll(context, sig.to(tl.int64), cmp, operand)
        _ptx.fence_sys()
    # A barrier in a loop's body also keeps Triton from pipelining that loop, which would load ahead of the wait.
    tl.debug_barrier()
    _ptx.fence_tma()
