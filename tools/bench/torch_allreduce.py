"""Times isomem's allreduce from PyTorch: in a CUDA graph beside the C figure, and on the host beside NCCL.

    isomem-run -np 4 isomem-bench allreduce -d bfloat16 --sizes 1K,16K,256K,4M,64M --place in --json=c.json
    isomem-run -np 4 python tools/bench/torch_allreduce.py --c-figures c.json

It runs under torchrun too. Sums are bf16, in place, on symmetric memory. A time is the slowest PE's, and the median of
the samples. With --device cpu the calls block, there is no graph, and the peer is gloo.
"""

import argparse
import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import isomem
import isomem.torch
import torch
import torch.distributed as dist

Call = Callable[[], object]
EAGER_CALLS = 100  # few enough for the driver's queue, so that the host never waits for the GPU


def slowest_medians(samplers: list[Callable[[], float]], samples: int) -> list[float]:
    """They take turns, so that a machine whose speed drifts favours none."""
    times = torch.empty(len(samplers), samples, dtype=torch.float64)
    for turn in range(samples):
        for index, sample in enumerate(samplers):
            isomem.barrier()
            times[index, turn] = sample()
    return [float(statistics.median(row)) for row in isomem.all_reduce(times, "max").tolist()]


def graphed_us(call: Call, size: int, samples: int) -> float:
    calls = 100 if size <= 256 << 10 else 20 if size <= 4 << 20 else 4
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()

    def sample() -> float:
        begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # lines the PEs up on the GPU
        begin.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(begin.elapsed_time(end)) * 1e3 / calls

    return slowest_medians([sample], samples)[0]


def host_us(calls: Iterable[Call], on_gpu: bool, samples: int, repeats: int = EAGER_CALLS) -> list[float]:
    def sample(call: Call) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        spent = time.perf_counter() - start
        if on_gpu:
            torch.cuda.synchronize()
        return spent * 1e6 / repeats

    return slowest_medians([functools.partial(sample, call) for call in calls], samples)


def check(name: str, call: Call, x: torch.Tensor) -> None:
    x.fill_(isomem.my_pe() % 2 + 1)
    call()
    if not (x == isomem.n_pes() + isomem.n_pes() // 2).all():
        sys.exit(f"PE {isomem.my_pe()}: {name} gave a wrong sum of {x.nbytes} bytes")
    x.zero_()  # so that repeated sums stay finite


def choose_gpu() -> None:
    local_rank = os.environ.get("LOCAL_RANK", os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0"))
    torch.cuda.set_device(int(local_rank) % torch.cuda.device_count())


def start_peer(backend: str) -> None:
    if "MASTER_ADDR" in os.environ:
        dist.init_process_group(backend)
        return
    # mpirun sets up no store, so PE 0 opens one for the PEs of its machine.
    me, pes, host = isomem.my_pe(), isomem.n_pes(), "127.0.0.1"
    store = dist.TCPStore(host, 0, is_master=True, wait_for_workers=False) if me == 0 else None
    port = int(isomem.all_reduce(torch.tensor(store.port if store else 0)))
    dist.init_process_group(backend, store=store or dist.TCPStore(host, port), rank=me, world_size=pes)


def read_c_figures(path: Path) -> dict[int, float]:
    report: dict[str, Any] = json.loads(path.read_text())
    rows = [row for row in report["rows"] if (row["type"], row["buffers"]) == ("bfloat16", "symmetric")]
    figures = {row["bytes"]: row["in_place"]["time_us"] for row in rows if "in_place" in row}
    if report["operation"] != "allreduce" or report["pes"] != isomem.n_pes() or not figures:
        sys.exit(f"{path} has no in-place allreduce of bfloat16 on symmetric buffers among {isomem.n_pes()} PEs")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--c-figures", type=Path, help="JSON from isomem-bench, whose sizes are then the default")
    parser.add_argument("--sizes", type=int, nargs="+", help="in bytes")
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--no-peer", action="store_true", help="for an NCCL that refuses ranks that share a GPU")
    options = parser.parse_args()
    if options.samples < 1 or any(size < 2 or size % 2 for size in options.sizes or []):
        parser.error("the samples must be 1 or more, and the sizes even and 2 or more")
    isomem.init()
    on_gpu, peer = options.device == "cuda", "nccl" if options.device == "cuda" else "gloo"
    if on_gpu:
        choose_gpu()
    c_figures = read_c_figures(options.c_figures) if options.c_figures else {}
    sizes = options.sizes or sorted(c_figures) or [1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
    buffer = isomem.torch.empty(max(sizes) // 2, torch.bfloat16, options.device)
    start_peer("isomem" if options.no_peer else peer)
    ours = dist.new_group(backend="isomem")

    def show(*cells: object) -> None:
        if isomem.my_pe() == 0:
            print("".join(f"{cell:12.2f}" if isinstance(cell, float) else f"{cell or '-':>12}" for cell in cells))

    show("", "graphed", "graphed", "PyTorch", "host us", "host us", "host us")
    show("bytes", "PyTorch us", "C us", "over C", "isomem", "backend", peer)
    for size in sizes:
        x = buffer[: size // 2]
        calls: dict[str, Call] = {
            "isomem": functools.partial(isomem.all_reduce, x),
            "the backend": functools.partial(dist.all_reduce, x, group=ours),
        }
        if not options.no_peer:
            calls[peer] = functools.partial(dist.all_reduce, x)
        for name, call in calls.items():
            check(name, call, x)
        graphed, in_c = graphed_us(calls["isomem"], size, options.samples) if on_gpu else None, c_figures.get(size)
        eager = host_us(calls.values(), on_gpu, options.samples)
        show(size, graphed, in_c, graphed and in_c and graphed / in_c, *eager)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
