"""What ends one thread's wait early, as in device/rma/deadline.cuh: the team's error, a peer that gave up or has left,
or the team's timeout."""

import triton
import triton.language as tl

from . import _ptx
from ._layout import address_of, read, value_of


@triton.jit
def _may_ask_host(context: tl.tensor, tick: tl.tensor) -> tl.tensor:
    """A GPU full of waiting threads would choke the link to the host with its reads. So at each tick only the first of
    a team's threads asks. All do now and then, or short waits could keep a long one from ever learning the time."""
    ticks_between_all: tl.constexpr = 64
    asked = address_of(context, "team_counters.asked_host")
    last = _ptx.load_relaxed_sys(asked, 8)
    if last != tick:
        last = _ptx.exchange_relaxed_gpu(asked, tick)
    return (last != tick) | (tick % ticks_between_all == 0)


@triton.jit
def _ask_host(context: tl.tensor, started: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Time is the host's running time, which stands still while the job is suspended. Its clock has 32 bits."""
    # A PE that has left after doing its part may keep the others busy for a moment more, but not for a second.
    ticks_after_departure: tl.constexpr = 1024
    now = read(context, "status_page.clock")
    started = tl.where(started == 0, now, started)
    ticks = (now - started) & 0xFFFFFFFF
    timeout = read(context, "status_page.timeout")
    has_left = (ticks > ticks_after_departure) & (read(context, "status_page.departures") != 0)
    fault = tl.where(has_left, value_of("FAULT_DEPARTED"), 0)
    return tl.where((timeout != 0) & (ticks > timeout), value_of("FAULT_TIMEOUT"), fault).to(tl.int64), started


@triton.jit
def check(context: tl.tensor, checked: tl.tensor, started: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Gives a fault or 0, and the next `checked` and `started`. Those are 0 at the start of a wait."""
    tick = (_ptx.clock_ns() >> value_of("TICK_SHIFT")) & 0xFFFFFFFF
    has_failed = read(context, "team_counters.failure") != value_of("HEALTHY")
    fault = tl.where(has_failed, value_of("FAULT_KNOWN"), 0).to(tl.int64)
    if (fault == 0) & (checked != 0) & (tick != checked):
        asks = _may_ask_host(context, tick)
        if asks:
            fault = read(context, "status_page.released")
        if (fault == 0) & (read(context, "scratch_header.poison") != 0):
            fault = tl.cast(value_of("FAULT_POISONED"), tl.int64)
        if (fault == 0) & asks:
            fault, started = _ask_host(context, started)
    return fault, tick, started
