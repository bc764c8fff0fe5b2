"""How one thread tells the host of a fault, by the protocol of device/base/report.cuh.

It never traps: it posts the facts and holds until the error has been handled, so that nothing later in the stream uses
a bad result unnoticed.
"""

import triton
import triton.language as tl

from . import _ptx
from ._layout import address_of, described, read, size_of, value_of, write


@triton.constexpr_function
def _word_count(text: str) -> int:
    return (len(text) + 7) // 8


@triton.constexpr_function
def _word(text: str, index: int) -> int:
    return int.from_bytes(text[8 * index : 8 * index + 8].encode(), "little")


@triton.jit
def write_name(context: tl.tensor, field: tl.constexpr, name: tl.constexpr) -> None:
    """A team reports once, so the field is still zero, which ends the text."""
    tl.static_assert(8 * _word_count(name) < size_of(field))
    address = address_of(context, field)
    for index in tl.static_range(_word_count(name)):
        _ptx.store_relaxed_sys(address + 8 * index, _word(name, index), 8)


@triton.jit
def claim(context: tl.tensor) -> tl.tensor:
    """True for the one thread that is to fill in the team's report and post it. Others return once it is handled."""
    failure = address_of(context, "team_counters.failure")
    state = _ptx.compare_swap_relaxed_gpu(failure, value_of("HEALTHY"), value_of("REPORTING"))
    is_first = state == value_of("HEALTHY")
    while state == value_of("REPORTING"):
        _ptx.pause()
        state = _ptx.load_relaxed_sys(failure, 8)
    return is_first


@triton.jit
def post(context: tl.tensor, fault: tl.tensor, call: tl.constexpr) -> None:
    poison = read(context, "scratch_header.poison")
    write(context, "status_page.report.fault", fault)
    write(context, "status_page.report.poison", poison)
    write_name(context, "status_page.report.call", "isomem.triton." + call)
    # The peers are told now, and need not wait for their own deadlines. A PE that only heard of a fault leaves the
    # first cause in place.
    if (fault != value_of("FAULT_POISONED")) & ((fault != value_of("FAULT_KNOWN")) | (poison == 0)):
        own = address_of(context, "scratch_header.poison")
        mark = (described(context, "rank") + 1) << 8 | fault
        pe = described(context, "size")
        while pe > 0:
            pe -= 1
            _ptx.store_relaxed_sys(own + described(context, "distance", pe), mark, 8)
    _ptx.fence_sys()
    write(context, "status_page.posted", 1)
    while read(context, "status_page.released") == 0:
        _ptx.pause()
    write(context, "team_counters.failure", value_of("FAILED"))
