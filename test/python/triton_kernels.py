"""The kernels of the cases of isomem.triton. They use the calls by both of the names that programs may give them."""

import isomem.triton
import triton
import triton.language as tl
from isomem.triton import get, put, signal, wait_until


@triton.jit(do_not_specialize=["pe"])
def greet(context, inbox, pe):
    """Stores this PE's number and the team's size in its own row on a PE."""
    me = isomem.triton.my_pe(context)
    row = isomem.triton.peer_ptr(context, inbox, pe) + me * 512
    tl.store(row + tl.arange(0, 512), tl.where(tl.arange(0, 512) == 0, me, isomem.triton.n_pes(context)))
    isomem.triton.fence()


@triton.jit(do_not_specialize=["count", "pe", "puts"], do_not_specialize_on_alignment=["dest", "source"])
def transfer(context, dest, source, count, pe, puts):
    if puts != 0:
        put(context, dest, source, count, pe)
    else:
        get(context, dest, source, count, pe)


@triton.jit(do_not_specialize=["value", "pe", "adds"], do_not_specialize_on_alignment=["sig"])
def notify(context, sig, value, pe, adds):
    if adds != 0:
        signal(context, sig, value, pe, "add")
    else:
        signal(context, sig, value, pe)


@triton.jit(do_not_specialize=["value"], do_not_specialize_on_alignment=["sig"])
def await_then_forward(context, sig, value):
    """Waits for the first word, and then sets this PE's second."""
    wait_until(context, sig, ">=", value)
    signal(context, sig + 1, 1, isomem.triton.my_pe(context))


@triton.jit
def compare(context, signed, unsigned):
    """Both words have all bits set, so every wait holds."""
    wait_until(context, signed, "==", -1)
    wait_until(context, signed, "!=", 0)
    wait_until(context, signed, "<", 0)
    wait_until(context, signed, "<=", -1)
    wait_until(context, unsigned, ">", 1 << 40)


@triton.jit(do_not_specialize=["rounds"])
def ring(context, inbox, outbox, signals, done, wrong, rounds, WAY: tl.constexpr):
    """Each program passes new data to its twin on the next PE, again and again through the same addresses.

    So a load that came too early, or from the SM's cache, would find the last round's, and be counted in `wrong`.
    """
    size: tl.constexpr = 4096
    me, pes, program = isomem.triton.my_pe(context), isomem.triton.n_pes(context), tl.program_id(0)
    following, previous = (me + 1) % pes, (me + pes - 1) % pes
    inbox, outbox, filled = inbox + program * size, outbox + program * size, signals + 2 * program
    offsets = tl.arange(0, 32)[:, None] * 128 + tl.arange(0, 128)[None, :]
    if WAY == "tma":
        theirs = isomem.triton.peer_ptr(context, inbox, following)
        sending = tl.make_tensor_descriptor(theirs, [32, 128], [128, 1], [32, 128])
        receiving = tl.make_tensor_descriptor(inbox, [32, 128], [128, 1], [32, 128])
    first = tl.load(done + program)
    errors = tl.zeros((32, 128), tl.int32)
    for turn in tl.range(first, first + rounds, num_stages=3):
        data = offsets + turn * 10000 + me
        wait_until(context, filled + 1, ">=", turn)
        if WAY == "tma":
            sending.store([0, 0], data)
        else:
            tl.store(outbox + size - 1 - offsets, size - 1 - 2 * offsets + data)  # by other threads than the put's
            put(context, inbox, outbox, size, following)
        signal(context, filled, turn + 1, following)
        wait_until(context, filled, ">", turn)
        got = receiving.load([0, 0]) if WAY == "tma" else tl.load(inbox + offsets)
        errors += (got != offsets + turn * 10000 + previous).to(tl.int32)
        signal(context, filled + 1, turn + 1, previous)
    tl.atomic_add(wrong, tl.sum(errors))
    tl.store(done + program, first + rounds)
