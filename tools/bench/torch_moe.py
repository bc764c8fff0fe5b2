"""Times the forward and backward pass of an MoE layer's routing, beside the same on NCCL's all_to_all_single.

    isomem-run -np 4 python tools/bench/torch_moe.py

It runs under torchrun too. The experts return their input, so all time goes to routing: from ids to rows grouped by
expert, back to weighted sums, and then to the gradients of tokens and weights. Both versions are eager, in bf16, and
wait once for the host to learn how many rows come. Both are checked against float64. A time is the slowest PE's, and
the median of the samples. With --device cpu the peer is gloo.
"""

import argparse
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import isomem
import isomem.torch
import torch
import torch.distributed as dist
from torch import Tensor
from torch_allreduce import slowest_medians, start_peer

STEPS = 5
Layer = Callable[[Tensor, Tensor, Tensor], Tensor]  # of tokens, ids and weights


def on_isomem(dispatcher: isomem.torch.Dispatcher, rows: int | None, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    routing = dispatcher.route(ids, rows=rows)
    return routing.combine(routing.dispatch(x), weights)


def inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def take(rows: Tensor, index: Tensor) -> Tensor:
    """In words of 8 bytes, which PyTorch gathers at least as fast as elements of 2."""
    return rows.view(torch.int64).index_select(0, index).view(rows.dtype)


class Exchange:
    """A routing on all_to_all_single. Rows leave sorted by expert, arrive by sender, and are regrouped by expert."""

    def __init__(self, ids: Tensor, experts: int) -> None:
        pes, slots = dist.get_world_size(), ids.flatten()
        sent = torch.zeros(experts, dtype=torch.int64, device=ids.device).scatter_add_(0, slots, torch.ones_like(slots))
        arrived = torch.empty_like(sent)
        dist.all_to_all_single(arrived, sent)
        self.slot_of_row = slots.argsort(stable=True)
        self.token_of_row, self.row_of_slot = self.slot_of_row // ids.shape[1], inverse(self.slot_of_row)
        self.sent, self.arrived = torch.stack([sent, arrived]).view(2, pes, -1).sum(2).tolist()
        local = torch.arange(experts, device=ids.device) % (experts // pes)
        self.grouped = local.repeat_interleave(arrived, output_size=sum(self.arrived)).argsort(stable=True)
        self.ungrouped = inverse(self.grouped)

    def swap(self, rows: Tensor, back: bool) -> Tensor:
        leaving, coming = (self.arrived, self.sent) if back else (self.sent, self.arrived)
        dist.all_to_all_single(out := rows.new_empty(sum(coming), rows.shape[1]), rows, coming, leaving)
        return out

    def to_experts(self, sorted_rows: Tensor) -> Tensor:
        return take(self.swap(sorted_rows, back=False), self.grouped)

    def from_experts(self, rows: Tensor) -> Tensor:
        return self.swap(take(rows, self.ungrouped), back=True)


def sum_slots(rows: Tensor, row_of_slot: Tensor, weights: Tensor) -> Tensor:
    return torch.bmm(weights[:, None].to(rows.dtype), take(rows, row_of_slot).view(*weights.shape, -1))[:, 0]


def spread(gradient: Tensor, rows: Tensor, token_of_row: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    by_row = take(gradient, token_of_row)
    dots = torch.bmm(by_row[:, None], rows[..., None]).flatten().float()
    return by_row.mul_(weights[:, None].to(rows.dtype)), dots


# The same two for torch.compile, which makes one pass over the rows of each.
def fused_sum_slots(rows: Tensor, row_of_slot: Tensor, weights: Tensor) -> Tensor:
    by_slot = row_of_slot.view(weights.shape).unbind(1)
    terms = [rows[index] * weight[:, None] for index, weight in zip(by_slot, weights.unbind(1), strict=True)]
    return functools.reduce(torch.add, terms).to(rows.dtype)


def fused_spread(gradient: Tensor, rows: Tensor, token_of_row: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    by_row = gradient[token_of_row].float()
    return (by_row * weights[:, None]).to(rows.dtype), (by_row * rows).sum(1)


class OnAllToAll(torch.autograd.Function):  # type: ignore[misc]
    """The backward pass is written out, since autograd's for a gather adds atomically, which is slower."""

    @staticmethod
    def forward(ctx: Any, experts: int, kernels: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Any:
        way = Exchange(ids, experts)
        results = way.from_experts(way.to_experts(take(x, way.token_of_row)))
        ctx.way, ctx.kernels = way, kernels
        ctx.save_for_backward(results, weights)
        return kernels[0](results, way.row_of_slot, weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        way, (results, weights) = ctx.way, ctx.saved_tensors
        of_rows, dots = ctx.kernels[1](gradient, results, way.token_of_row, weights.flatten()[way.slot_of_row])
        of_x = ctx.kernels[0](way.from_experts(way.to_experts(of_rows)), way.row_of_slot, torch.ones_like(weights))
        return None, None, of_x, None, dots[way.row_of_slot].view_as(weights)


def passes(layer: Layer, x: Tensor, ids: Tensor, weights: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
    y = layer(x, ids, weights)
    return y.detach(), *torch.autograd.grad(y, (x, weights), gradient)


def check(name: str, layer: Layer, x: Tensor, ids: Tensor, weights: Tensor, gradient: Tensor) -> None:
    found = passes(layer, x, ids, weights, gradient)
    expected = passes(lambda x, _, w: x * w.sum(1, keepdim=True), x.double(), ids, weights.double(), gradient.double())
    for what, value, exact in zip(("sums", "tokens' gradients", "weights' gradients"), found, expected, strict=True):
        if not (value - exact).abs().max() <= 2**-6 * exact.abs().max():
            sys.exit(f"PE {isomem.my_pe()}: {name} gave wrong {what}")


def milliseconds(call: Callable[[], object], device: str, samples: int) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(STEPS):
            call()
        wait()
        return (time.perf_counter() - start) * 1e3 / STEPS

    call()
    wait()
    return slowest_medians([sample], samples)[0]


def prepare_gpu() -> None:
    local_rank = os.environ.get("LOCAL_RANK", os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK", "0"))
    local_pes = os.environ.get("LOCAL_WORLD_SIZE", os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1"))
    torch.cuda.set_device(int(local_rank) % torch.cuda.device_count())
    if (sharers := -(-int(local_pes) // torch.cuda.device_count())) > 1:  # as docs/commands.md explains
        settings = {"MULTI_RANK_GPU_ENABLE": 1, "NVLS_ENABLE": 0, "MAX_CTAS": 128 // sharers}
        for name, value in (settings | {"CGA_CLUSTER_SIZE": 0 if sharers > 2 else 4}).items():
            os.environ.setdefault(f"NCCL_{name}", str(value))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in ("tokens", 4096), ("hidden", 7168), ("experts", 256), ("topk", 8), ("samples", 5):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--compile", action="store_true", help="also time the peer with its sums fused by Inductor")
    parser.add_argument("--no-peer", action="store_true", help="for an NCCL that refuses ranks that share a GPU")
    options = parser.parse_args()
    tokens, hidden, experts, top_k = options.tokens, options.hidden, options.experts, options.topk
    device = options.device
    isomem.init()
    if min(tokens, hidden, top_k, options.samples) < 1 or top_k > experts or hidden % 4 or experts % isomem.n_pes():
        parser.error("allowed numbers from 1 on, --hidden a multiple of 4, and --experts one of the PEs from --topk on")
    if device == "cuda":
        prepare_gpu()
    dispatcher = isomem.torch.Dispatcher(experts=experts, top_k=top_k, hidden=hidden, max_tokens=tokens, device=device)
    torch.manual_seed(isomem.my_pe())
    weights, ids = torch.rand(tokens, experts, device=device).topk(top_k)
    x, gradient = (torch.randn(tokens, hidden, dtype=torch.bfloat16, device=device) for _ in range(2))
    inputs = x.requires_grad_(), ids, weights.requires_grad_(), gradient

    room = dispatcher.route(ids).rows * 5 // 4
    layers: dict[str, Layer] = {
        "isomem": functools.partial(on_isomem, dispatcher, None),
        "isomem, a quarter more rows and no wait": functools.partial(on_isomem, dispatcher, room),
    }
    peer = "nccl" if device == "cuda" else "gloo"
    if not options.no_peer:
        start_peer(peer)
        layers[peer] = functools.partial(OnAllToAll.apply, experts, (sum_slots, spread))
        if options.compile:
            kernels = torch.compile(fused_sum_slots), torch.compile(fused_spread)
            layers[f"{peer}, with fused sums"] = functools.partial(OnAllToAll.apply, experts, kernels)
    calls: dict[str, Callable[[], object]] = {}
    for name, layer in layers.items():
        check(name, layer, *inputs)
        calls[name] = functools.partial(passes, layer, *inputs)
    if not options.no_peer:
        way = Exchange(ids, experts)
        rows = take(gradient, way.token_of_row)
        calls[f"{peer}, its four exchanges alone"] = lambda: [way.swap(way.swap(rows, False), True) for _ in range(2)]

    times = {name: milliseconds(call, device, options.samples) for name, call in calls.items()}
    if isomem.my_pe() == 0:
        print(f"{isomem.n_pes()} PEs, {tokens} tokens on each, hidden size {hidden}, top {top_k} of {experts} experts")
        print(f"{'forward and backward':42}{'ms':>10}{'over isomem':>14}")
        for name, spent in times.items():
            print(f"{name:42}{spent:10.3f}{spent / times['isomem']:14.2f}")
    if not options.no_peer:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
