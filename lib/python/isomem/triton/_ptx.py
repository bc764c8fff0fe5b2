"""All inline PTX. Addresses and values are int64, and each thread that gets here runs the instruction for itself.

Triton's own loads cannot name a scope, and its atomics on scalars hold barriers, so one thread alone cannot use them.
"""

import triton
import triton.language as tl
from triton.language import target_info


@triton.jit
def _run(text: tl.constexpr, address: tl.tensor, first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """$0 is the result, and $1 to $3 are the arguments. No access to memory is moved past it."""
    arguments = [tl.cast(address, tl.int64), tl.cast(first, tl.int64), tl.cast(second, tl.int64)]
    return tl.inline_asm_elementwise(text, "=l,l,l,l,~{memory}", arguments, tl.int64, is_pure=False, pack=1)


@triton.jit
def is_first_thread() -> tl.tensor:
    """Triton takes a scalar to be equal in all threads. So only scalars may depend on this, and no barrier."""
    return _run("cvt.u64.u32 $0, %tid.x;", 0, 0, 0) == 0


@triton.jit
def load_relaxed_sys(address: tl.tensor, size: tl.constexpr) -> tl.tensor:
    return _run(
        "ld.relaxed.sys.global.u32 $0, [$1];" if size == 4 else "ld.relaxed.sys.global.u64 $0, [$1];", address, 0, 0
    )


@triton.jit
def store_relaxed_sys(address: tl.tensor, value: tl.tensor, size: tl.constexpr) -> None:
    _run(
        "st.relaxed.sys.global.u32 [$1], $2;" if size == 4 else "st.relaxed.sys.global.u64 [$1], $2;", address, value, 0
    )


@triton.jit
def add_relaxed_sys(address: tl.tensor, value: tl.tensor) -> None:
    _run("red.relaxed.sys.global.add.u64 [$1], $2;", address, value, 0)


@triton.jit
def exchange_relaxed_gpu(address: tl.tensor, value: tl.tensor) -> tl.tensor:
    return _run("atom.relaxed.gpu.global.exch.b64 $0, [$1], $2;", address, value, 0)


@triton.jit
def compare_swap_relaxed_gpu(address: tl.tensor, expected: tl.tensor, value: tl.tensor) -> tl.tensor:
    return _run("atom.relaxed.gpu.global.cas.b64 $0, [$1], $2, $3;", address, expected, value)


@triton.jit
def fence_sys() -> None:
    """Releases and acquires. It also drops the SM's cache, which may hold lines from before a peer wrote them."""
    _run("fence.acq_rel.sys;", 0, 0, 0)


@triton.jit
def finish_tma_stores() -> None:
    """Triton waits only until a store through a tensor descriptor has read its source."""
    if target_info.cuda_capability_geq(9, 0):
        _run("cp.async.bulk.wait_group 0;", 0, 0, 0)
    fence_tma()


@triton.jit
def fence_tma() -> None:
    """Accesses through tensor descriptors take another path to memory, which no other fence covers."""
    if target_info.cuda_capability_geq(9, 0):
        _run("fence.proxy.async.global;", 0, 0, 0)


@triton.jit
def clock_ns() -> tl.tensor:
    return _run("mov.u64 $0, %globaltimer;", 0, 0, 0)


@triton.jit
def pause() -> None:
    _run("nanosleep.u32 100000;", 0, 0, 0)
