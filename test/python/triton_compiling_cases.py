"""What Triton's compiler makes of isomem.triton. It needs no GPU."""

import re
import runpy
import types
from pathlib import Path

import isomem.triton as shmem
import triton
import triton.language as tl
from cases import run
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import MockTensor

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/triton_gather_matmul.py"
HALVES, INTS, WORDS = MockTensor(tl.float16), MockTensor(tl.int32), MockTensor(tl.int64)
# One letter for each instruction that the ordering rests on, and for each wide access to data.
LETTERS = {
    "B": r"bar(rier)?(\.cta)?\.sync",
    "F": r"fence\.acq_rel\.sys",
    "P": r"fence\.proxy\.async\.global",
    "W": r"cp\.async\.bulk\.wait_group 0",
    "l": r"ld\.global\.v4",
    "s": r"st\.global\.v4",
    "r": r"ld\.relaxed\.sys",
    "w": r"st\.relaxed\.sys",
    "a": r"red\.relaxed\.sys",
}


def build(kernel, *arguments, arch=90, **options):
    """Compiles as a launch would."""
    triton.runtime.driver.set_active(
        types.SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", arch, 32),
            get_current_device=lambda: arch,
            get_current_stream=lambda device: 0,
        )
    )
    return kernel.warmup(*arguments, grid=(1,), **options)


def refusal(kernel, *arguments):
    try:
        build(kernel, *arguments)
    except triton.CompilationError as error:
        while error.__cause__:
            error = error.__cause__
        return error.error_message
    return "it compiled"


def outline(compiled):
    pattern = "|".join(f"(?P<{letter}>{instruction})" for letter, instruction in LETTERS.items())
    return "".join(match.lastgroup for match in re.finditer(pattern, compiled.asm["ptx"]))


@triton.jit
def exchange(context, inbox, outbox, sig):
    tl.store(outbox + tl.arange(0, 512), tl.load(inbox + tl.arange(0, 512)))
    shmem.signal(context, sig, 1, 1, "add")
    shmem.wait_until(context, sig, "==", 1)
    tl.store(outbox + tl.arange(0, 512), tl.load(inbox + tl.arange(0, 512)))


@triton.jit
def product(context, a, sig, steps, WAITS: tl.constexpr):
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in tl.range(steps, num_stages=3):
        if WAITS == "always" or (WAITS == "at times" and step % 4 == 0):
            shmem.wait_until(context, sig, ">", step)
        tile = tl.load(a + step * 4096 + offsets)
        total = tl.dot(tile, tile, total)
    tl.store(a + offsets, total.to(tl.float16))


@triton.jit
def misuse(context, sig, CMP: tl.constexpr, OP: tl.constexpr, IN_BLOCK: tl.constexpr):
    shmem.wait_until(context, sig + tl.arange(0, 2) if IN_BLOCK else sig, CMP, 1)
    shmem.signal(context, sig, 1, 0, OP)


def case_signals_and_waits_order_all_threads():
    """The compiler puts the paths that report errors after these, but for their barriers."""
    assert re.match("lsB*WPBrFarFB+Pls", outline(build(exchange, WORDS, INTS, INTS, WORDS)))
    assert re.match("lsB+rFarFB+ls", outline(build(exchange, WORDS, INTS, INTS, WORDS, arch=80)))


def case_the_example_is_what_it_says():
    kernel = runpy.run_path(str(EXAMPLE))["gather_matmul"]
    compiled = build(kernel, WORDS, HALVES, HALVES, HALVES, WORDS, WORDS, WORDS, INTS, 16, 1024, 4096, -1)
    assert compiled.metadata.num_warps == 4 and compiled.metadata.shared < 100 << 10
    assert "llllllllssssssss" in outline(compiled), "its puts are narrow"
    assert "cp.async.cg" in compiled.asm["ptx"] and "wgmma" in compiled.asm["ptx"], "its product is slow"


def case_mistakes_that_do_not_compile():
    for pattern, *arguments in (
        ("wait_until: cmp must be", WORDS, "=>", "set", False),
        ("signal: op must be", WORDS, ">=", "or", False),
        ("wait_until: sig must point to int64 or uint64", INTS, ">=", "set", False),
        ("wait_until: sig must be one pointer", WORDS, ">=", "set", True),
    ):
        assert pattern in refusal(misuse, WORDS, *arguments)


def case_no_load_is_pipelined_ahead_of_a_wait():
    for waits in "never", "always", "at times":
        ptx = build(product, WORDS, HALVES, WORDS, 100, waits).asm["ptx"]
        assert ("cp.async.cg" in ptx) == (waits == "never"), waits


run(globals())
