"""Times torch.distributed on the backend "isomem" and on NCCL: the host's cost of each form of call, and three graphs.

    isomem-run -np 4 python tools/bench/torch_backend.py

It runs under torchrun too. Tensors are ordinary ones of bf16, and each result is checked first. A time is the slowest
rank's, and the median of the samples, at which the backends take turns. With --device cpu the calls block, there is no
graph, and the peer is gloo.

Ranks that share a GPU need an NCCL that allows it, such as 2.32 in LD_PRELOAD, and these settings for 4 ranks:

    NCCL_MULTI_RANK_GPU_ENABLE=1 NCCL_NVLS_ENABLE=0 NCCL_MAX_CTAS=32 NCCL_CGA_CLUSTER_SIZE=0
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import isomem
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _coalescing_manager
from torch_allreduce import choose_gpu, graphed_us, host_us, start_peer

COALESCED = 32


class Row(NamedTuple):
    name: str
    call: Callable[[], object]
    inputs: list[torch.Tensor]  # which hold this rank's number and 1 for the check
    outputs: list[torch.Tensor]
    expected: list[int]  # in each equal part of the outputs


def eager_rows(group: Any, count: int, device: str) -> Iterator[Row]:
    me, size = dist.get_rank(), dist.get_world_size()
    total, each = [size * (size + 1) // 2], list(range(1, size + 1))
    x, whole, other = (torch.empty(count * n, dtype=torch.bfloat16, device=device) for n in (1, size, size))
    parts, others = ([x.clone() for _ in each] for _ in range(2))
    splits, shifted = [count] * size, x.clone()
    forms: list[tuple[str, Any, tuple[Any, ...], list[torch.Tensor], list[torch.Tensor], list[int]]] = [
        ("all_reduce", dist.all_reduce, (x,), [x], [x], total),
        ("broadcast", dist.broadcast, (x, 0), [x], [x], [1]),
        ("reduce", dist.reduce, (x, 0), [x], [x] * (me == 0), total),
        ("all_gather_into_tensor", dist.all_gather_into_tensor, (whole, x), [x], [whole], each),
        ("reduce_scatter_tensor", dist.reduce_scatter_tensor, (x, whole), [whole], [x], total),
        ("all_to_all_single", dist.all_to_all_single, (other, whole), [whole], [other], each),
        ("all_to_all_single, splits", dist.all_to_all_single, (other, whole, splits, splits), [whole], [other], each),
        ("all_to_all, lists", dist.all_to_all, (others, parts), parts, others, each),
        ("all_gather, list", dist.all_gather, (parts, x), [x], parts, each),
        ("reduce_scatter, list", dist.reduce_scatter, (x, parts), parts, [x], total),
        ("gather", dist.gather, (x, None if me else parts, 0), [x], [] if me else parts, each),
        ("scatter", dist.scatter, (x, None if me else parts, 0), parts, [x], [1]),
    ]
    for name, function, arguments, inputs, outputs, expected in forms:
        if function is dist.all_to_all and device == "cpu":
            continue  # which gloo lacks

        def plain(function: Any = function, arguments: Any = arguments) -> None:
            function(*arguments, group=group)

        def waited(function: Any = function, arguments: Any = arguments) -> None:
            function(*arguments, group=group, async_op=True).wait()

        yield Row(name, plain, inputs, outputs, expected)
        yield Row(f"{name}, async", waited, inputs, outputs, expected)

    def shift() -> None:
        ring = (dist.isend, x, (me + 1) % size), (dist.irecv, shifted, (me - 1) % size)
        for work in dist.batch_isend_irecv([dist.P2POp(*message, group) for message in ring]):
            work.wait()

    yield Row("batch_isend_irecv", shift, [x], [shifted], [(me - 1) % size + 1])


def graphed_rows(group: Any, count: int, long_count: int) -> Iterator[Row]:
    me, size = dist.get_rank(), dist.get_world_size()
    total, x = [size * (size + 1) // 2], torch.empty(long_count, dtype=torch.bfloat16, device="cuda")
    many = [x.new_empty(count) for _ in range(COALESCED)]

    def coalesced() -> None:
        with _coalescing_manager(group):
            for each in many:
                dist.all_reduce(each, group=group)

    yield Row(f"broadcast of {x.nbytes} bytes", lambda: dist.broadcast(x, 0, group), [x], [x], [1])
    yield Row(f"reduce of {x.nbytes} bytes", lambda: dist.reduce(x, 0, group=group), [x], [x] * (me == 0), total)
    yield Row(f"{COALESCED} coalesced allreduces", coalesced, many, many, total)


def checked(row: Row) -> Row:
    for x in row.outputs:
        x.fill_(-1)
    for x in row.inputs:
        x.fill_(dist.get_rank() + 1)
    row.call()
    got = torch.cat(row.outputs).view(len(row.expected), -1) if row.outputs else None
    if got is not None and not (got == got.new_tensor(row.expected)[:, None]).all():
        sys.exit(f"rank {dist.get_rank()}: {row.name} gave a wrong result")
    for x in row.inputs:
        x.zero_()  # so that repeated sums stay finite
    return row


def show_table(title: str, times: dict[str, dict[str, float]], peer: str) -> None:
    lines = [f"{title:36}{'isomem':>10}{peer:>10}{'ratio':>10}"]
    for name, ours in times["isomem"].items():
        theirs = times.get(peer, {}).get(name)
        lines.append(
            f"{name:36}{ours:10.2f}" + (f"{theirs:10.2f}{ours / theirs:10.2f}" if theirs else f"{'-':>10}" * 2)
        )
    if dist.get_rank() == 0:
        print(*lines, sep="\n", end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bytes", type=int, default=8 << 10, help="of a short tensor, or of its part for one rank")
    parser.add_argument("--long-bytes", type=int, default=64 << 20, help="of the graphed broadcast and reduce")
    parser.add_argument("--calls", type=int, default=100, help="in a sample of the host's time")
    parser.add_argument("--samples", type=int, default=21)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--no-peer", action="store_true", help="for an NCCL that refuses ranks that share a GPU")
    options = parser.parse_args()
    if min(options.samples, options.calls) < 1 or any(n < 2 or n % 2 for n in (options.bytes, options.long_bytes)):
        parser.error("the samples and the calls must be 1 or more, and the sizes even and 2 or more")
    isomem.init()
    if not 2 <= isomem.n_pes() <= 22:  # bf16 holds the sums up to there
        sys.exit(f"there are {isomem.n_pes()} ranks, allowed 2..22")
    on_gpu, peer = options.device == "cuda", "nccl" if options.device == "cuda" else "gloo"
    if on_gpu:
        choose_gpu()
    start_peer("isomem" if options.no_peer else peer)
    groups = {"isomem": dist.new_group(backend="isomem")} | ({} if options.no_peer else {peer: dist.group.WORLD})
    count, samples = options.bytes // 2, options.samples

    times: dict[str, dict[str, float]] = {name: {} for name in groups}
    for rows in zip(*(eager_rows(group, count, options.device) for group in groups.values()), strict=True):
        calls = [checked(row).call for row in rows]
        for name, us in zip(groups, host_us(calls, on_gpu, samples, options.calls), strict=True):
            times[name][rows[0].name] = us
    show_table(f"The host's us at {options.bytes} bytes", times, peer)
    if on_gpu:
        graphed = {name: graphed_rows(group, count, options.long_bytes // 2) for name, group in groups.items()}
        times = {
            name: {row.name: graphed_us(checked(row).call, sum(x.nbytes for x in row.inputs), samples) for row in rows}
            for name, rows in graphed.items()
        }
        show_table("In a graph, us", times, peer)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
