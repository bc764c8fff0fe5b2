"""What Triton's compiler makes of isomem.triton. It needs no GPU."""

import re
import runpy
import types
from pathlib import Path

import isomem.triton as shmem
import triton
import triton.language as tl
import triton_kernels as kernels
from cases import raises, run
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


def outline(compiled, function):
    """The letters of the instructions that come from a function of this file, or from what it calls for its work."""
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


def case_no_load_is_pipelined_ahead_of_a_wait():
    for waits in "never", "always", "at times":
        ptx = build(product, WORDS, HALVES, WORDS, 100, waits).asm["ptx"]
        assert ("cp.async.cg" in ptx) == (waits == "never"), waits


run(globals())
