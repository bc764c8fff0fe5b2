"""One decode step of a tensor-parallel model with Llama-3-8B's shapes, in a CUDA graph. `run` starts it.

The model is what a PyTorch user writes: cuBLAS, dist.all_reduce, and a Triton kernel for the norm. $CONTENDER is the
backend, "isomem" or "nccl", or it is "dropin": the backend "nccl" with isomem's libnccl.so.2 preloaded.
In the "decode-fused" rows isomem.all_reduce_rms_norm replaces the last two. NCCL has no such call, so its time is the
same in both rows. A "limit" line is the step with no allreduce.
"""

import importlib
import math
import os
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
import torch.nn.functional as F
import triton
import triton.language as tl

ME, PES = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
HIDDEN, LAYERS, HEAD, CONTEXT, EPSILON = 4096, 32, 128, 512, 1e-5
INNER, HEADS, KV_HEADS = 14336 // PES, 32 // PES, 8 // PES  # this PE's slice
REPLAYS = 5

# What ends each half of a layer: from this PE's term, the weight and the residual, it makes the next input.
Closing = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@triton.jit  # type: ignore[untyped-decorator]
def add_and_norm(
    x: tl.tensor, residual: tl.tensor, weight: tl.tensor, out: tl.tensor, epsilon: tl.tensor, N: tl.constexpr
) -> None:
    at = tl.program_id(0) * N + tl.arange(0, N)
    added = (tl.load(x + at).to(tl.float32) + tl.load(residual + at).to(tl.float32)).to(tl.bfloat16)
    tl.store(residual + at, added)
    v = added.to(tl.float32)
    tl.store(out + at, (v * tl.rsqrt(tl.sum(v * v) / N + epsilon) * tl.load(weight + tl.arange(0, N))).to(tl.bfloat16))


def norm_alone(x: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    normed = torch.empty_like(x)
    add_and_norm[(len(x),)](x, residual, weight, normed, EPSILON, HIDDEN, num_warps=8)
    return normed


def reduce_and_norm(x: torch.Tensor, weight: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    dist.all_reduce(x)
    return norm_alone(x, weight, residual)


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).mul_(shape[-1] ** -0.5)


class Model:
    def __init__(self) -> None:
        qkv = (HEADS + 2 * KV_HEADS) * HEAD
        shapes = (qkv, HIDDEN), (HIDDEN, HEADS * HEAD), (2 * INNER, HIDDEN), (HIDDEN, INNER)
        self.layers = [[random(*shape) for shape in shapes] for _ in range(LAYERS)]
        self.weight = torch.ones(HIDDEN, device="cuda", dtype=torch.bfloat16)

    def step(self, first: torch.Tensor, cache: torch.Tensor, close: Closing) -> torch.Tensor:
        h, residual = first, first.clone()
        for qkv, out, up, down in self.layers:
            q = F.linear(h, qkv)[:, : HEADS * HEAD].view(len(h), KV_HEADS, HEADS // KV_HEADS, HEAD)
            attended = F.scaled_dot_product_attention(q, *cache).reshape(len(h), -1)
            h = close(F.linear(attended, out), self.weight, residual)
            gate, value = F.linear(h, up).chunk(2, -1)
            h = close(F.linear(F.silu(gate) * value, down), self.weight, residual)
        return h


def graph_us(op: Callable[[], object]) -> float:
    op()
    graph, samples = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        op()
    for _ in range(7):
        torch.cuda.synchronize()
        dist.barrier(device_ids=[0])
        begin, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # lines the ranks up on the GPU
        begin.record()
        for _ in range(REPLAYS):
            graph.replay()
        end.record()
        end.synchronize()
        samples.append(begin.elapsed_time(end) * 1e3 / REPLAYS)
    slowest = torch.tensor(samples, device="cuda")
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest.median())


def fused_us(step: Callable[[Closing], torch.Tensor]) -> float:
    """Infinite if the step's result is wrong. The two norms round differently, and the layers amplify that."""
    fused = partial(importlib.import_module("isomem").all_reduce_rms_norm, eps=EPSILON)
    got, expected = step(fused).float(), step(reduce_and_norm).float()
    right = bool((got - expected).norm() < 0.1 * expected.norm())
    us = graph_us(partial(step, fused))
    return us if right else math.inf


def time_step(who: str, step: Callable[[Closing], torch.Tensor]) -> dict[str, tuple[float, float]]:
    """By contender: the times for the rows "decode" and "decode-fused"."""
    plain = graph_us(partial(step, reduce_and_norm))
    if who == "isomem":
        return {who: (plain, fused_us(step))}
    if who == "dropin":
        return {who: (plain, plain)}
    limit = graph_us(partial(step, norm_alone))
    return {who: (plain, plain), "limit": (limit, limit)}


def main() -> None:
    contender = os.environ["CONTENDER"]
    backend = "isomem" if contender == "isomem" else "nccl"
    if backend == "isomem":
        importlib.import_module("isomem")  # registers the backend
    torch.cuda.set_device(0)
    dist.init_process_group(backend, init_method=f"file://{os.environ['RENDEZVOUS_FILE']}", rank=ME, world_size=PES)
    torch.manual_seed(ME)
    model = Model()
    for tokens in 1, 32, 128:
        cache = random(2, tokens, KV_HEADS, CONTEXT, HEAD)
        torch.manual_seed(7)  # every PE starts from the same tokens
        first = random(tokens, HIDDEN) * 64
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            times = time_step(contender, partial(model.step, first, cache))
        for who, pair in times.items():
            for row, us in zip(("decode", "decode-fused"), pair, strict=True):
                if ME == 0:
                    print(f"= {who} {row} {PES} {tokens} {us:.1f}", flush=True)
    torch.cuda.synchronize()
    dist.barrier(device_ids=[0])
    os._exit(0)  # PyTorch sometimes aborts while it tears down


if __name__ == "__main__":
    main()
