"""An allgather overlapped with a matmul in one Triton kernel, checked and timed beside the one after the other.

isomem-run -np 2 python examples/triton_gather_matmul.py

Each PE has some rows of A and a B of its own, and computes all_gather(A) @ B.T. A few programs put this PE's rows to
the peers, with a signal for each block of rows. The others multiply at once: first the PE's own rows, and then each
block as it comes.
"""

import argparse
import os
import sys
from collections.abc import Callable

import isomem
import isomem.torch
import isomem.triton as shmem
import torch
import triton
import triton.language as tl

TILE, TILE_DEPTH = tl.constexpr(128), tl.constexpr(64)
TOLERANCE = 2e-3


@triton.jit
def multiply_tile(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, block: tl.tensor, column: tl.tensor, n: tl.tensor, k: tl.tensor
) -> None:
    rows = block.to(tl.int64) * TILE + tl.arange(0, TILE)
    columns = column.to(tl.int64) * TILE + tl.arange(0, TILE)
    depths = tl.arange(0, TILE_DEPTH)
    a_tile = a + rows[:, None] * k + depths[None, :]
    b_tile = b + columns[None, :] * k + depths[:, None]
    total = tl.zeros((TILE, TILE), tl.float32)
    for depth in range(0, k, TILE_DEPTH):
        total = tl.dot(tl.load(a_tile + depth), tl.load(b_tile + depth), total)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(c.dtype.element_ty))


@triton.jit
def matmul(a: tl.tensor, b: tl.tensor, c: tl.tensor, n: tl.tensor, k: tl.tensor) -> None:
    multiply_tile(a, b, c, tl.program_id(1), tl.program_id(0), n, k)


@triton.jit(do_not_specialize=["own_blocks", "lost_block"])
def gather_matmul(
    context: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    ready: tl.tensor,
    arrived: tl.tensor,
    calls: tl.tensor,
    tickets: tl.tensor,
    own_blocks: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    lost_block: tl.tensor,
) -> None:
    me, pes = shmem.my_pe(context), shmem.n_pes(context)
    # Signals carry the call's number, so none is ever reset. It is in GPU memory, so that a graph's replays advance it.
    call = tl.load(calls)

    # This PE's last call has ended, so the peers may overwrite its copy of their rows.
    if tl.program_id(0) == 0:
        for step in range(1, pes):
            shmem.signal(context, ready + me, call, (me + step) % pes)

    senders = tl.cdiv(tl.num_programs(0), 4)
    if tl.program_id(0) < senders:
        for job in range(tl.program_id(0), (pes - 1) * own_blocks, senders):
            peer = (me + pes - 1 - job // own_blocks) % pes  # in the order in which the peers need this PE's rows
            sent = me * own_blocks + job % own_blocks
            rows = a + sent.to(tl.int64) * TILE * k
            shmem.wait_until(context, ready + peer, ">=", call)
            shmem.put(context, rows, rows, TILE * k, peer)
            if sent != lost_block:
                shmem.signal(context, arrived + sent, call, peer)

    # Tiles are handed out one by one, so the senders take their share once they are done.
    blocks, columns = pes * own_blocks, n // TILE
    tile = tl.atomic_add(tickets, 1, sem="relaxed")
    while tile < blocks * columns:
        block = (me * own_blocks + tile // columns) % blocks
        if block // own_blocks != me:
            shmem.wait_until(context, arrived + block, ">=", call)
        multiply_tile(a, b, c, block, tile % columns, n, k)
        tile = tl.atomic_add(tickets, 1, sem="relaxed")


class Layer:
    """Write this PE's rows to `own_rows`, and the product comes in `c`."""

    def __init__(self, rows: int, b: torch.Tensor, programs: int) -> None:
        me, pes = isomem.my_pe(), isomem.n_pes()
        self.context, self.b, self.programs = shmem.Context(), b, programs
        self.a = isomem.torch.empty((pes * rows, b.shape[1]), b.dtype, b.device)
        self.own_rows = self.a[me * rows : (me + 1) * rows]
        self.c = b.new_empty(pes * rows, b.shape[0])
        self.ready = isomem.torch.zeros(pes, torch.int64, b.device)
        self.arrived = isomem.torch.zeros(pes * rows // TILE.value, torch.int64, b.device)
        self.calls, self.tickets = b.new_zeros(1, dtype=torch.int64), b.new_zeros(1, dtype=torch.int32)

    def overlapped(self, lost_block: int = -1) -> None:
        self.calls.add_(1)
        self.tickets.zero_()
        counters = self.ready, self.arrived, self.calls, self.tickets
        sizes = len(self.own_rows) // TILE.value, *self.b.shape
        gather_matmul[(self.programs,)](self.context, self.a, self.b, self.c, *counters, *sizes, lost_block)

    def one_after_the_other(self) -> None:
        isomem.all_gather(self.own_rows, out=self.a)
        grid = len(self.b) // TILE.value, len(self.a) // TILE.value
        matmul[grid](self.a, self.b, self.c, *self.b.shape)


def error_of(layer: Layer, run: Callable[[], None], seed: int) -> float:
    """The largest difference from PyTorch's product in float32, as a share of the largest element."""
    generator = torch.Generator(layer.b.device).manual_seed(seed)  # every PE draws the same A
    whole = torch.randn(layer.a.shape, generator=generator, device=layer.b.device).to(layer.a.dtype)
    layer.own_rows.copy_(whole.chunk(isomem.n_pes())[isomem.my_pe()])
    run()
    expected = whole.float() @ layer.b.float().T
    return float((layer.c - expected).abs().max() / expected.abs().max())


def check_and_time(layer: Layer, run: Callable[[], None], seed: int) -> float:
    """Gives the microseconds of a call in a CUDA graph, on the slowest PE."""
    calls_in_graph, replays = 10, 5
    errors = [error_of(layer, run, seed), error_of(layer, run, seed + 1)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(calls_in_graph):
            run()
    errors.append(error_of(layer, graph.replay, seed + 2))
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"PE {isomem.my_pe()}: {run.__name__} differs from the reference by {errors}")
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    isomem.barrier()
    graph.replay()  # brings the GPUs into step
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    micros = torch.tensor([1000 * start.elapsed_time(end) / (calls_in_graph * replays)])
    return float(isomem.all_reduce(micros, "max"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=2048, help="of A, on each PE")
    parser.add_argument("--columns", type=int, default=1024, help="of the product")
    parser.add_argument("--depth", type=int, default=4096, help="the length of a row of A")
    parser.add_argument("--lose-signal", action="store_true", help="leave one signal out, to show the timeout")
    options = parser.parse_args()
    if any(size <= 0 or size % TILE.value for size in (options.rows, options.columns, options.depth)):
        parser.error(f"each size must be a positive multiple of {TILE.value}")
    isomem.init()
    me, pes = isomem.my_pe(), isomem.n_pes()
    if options.lose_signal and pes == 1:
        parser.error("--lose-signal needs 2 or more PEs")
    gpu = int(os.environ.get("LOCAL_RANK", me)) % torch.cuda.device_count()
    torch.cuda.set_device(gpu)
    isomem.init_gpu(gpu)

    # A program has 4 warps and under 100 KiB of shared memory. Two such always fit an SM's registers.
    per_sm = 2 if torch.cuda.get_device_properties(gpu).shared_memory_per_multiprocessor >= 200 << 10 else 1
    torch.manual_seed(1000 + me)
    b = (torch.randn(options.columns, options.depth, device="cuda") / options.depth**0.5).half()
    layer = Layer(options.rows, b, shmem.Context().max_programs(per_sm))

    overlapped = check_and_time(layer, layer.overlapped, seed=0)
    if options.lose_signal:
        isomem.WORLD.set_timeout(2)
        layer.overlapped(lost_block=0)
        torch.cuda.synchronize()  # the timeout ends the job here
        isomem.WORLD.set_timeout(60)
        isomem.barrier()  # or here, on the PE that was to send the signal
        sys.exit("the lost signal went unnoticed")
    in_turn = check_and_time(layer, layer.one_after_the_other, seed=10)
    if me == 0:
        print(f"{pes} PEs agree with the reference, for A of {len(layer.a)} x {options.depth} and {len(b)} columns")
        print(
            f"overlapped, in {layer.programs} programs: {overlapped:.1f} us; allgather, then matmul: {in_turn:.1f} us"
        )


if __name__ == "__main__":
    main()
