"""Times the forward and backward pass of an MLP that is split among the PEs, beside the same on NCCL's collectives.

    isomem-run -np 4 python tools/bench/torch_gradients.py

It runs under torchrun too. The passes are eager and in bf16. A time is the slowest PE's, and the median of the samples.
With --device cpu the peer is gloo.
"""

import argparse
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import isomem
import isomem.torch.functional as F
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import gelu, linear
from torch_allreduce import slowest_medians, start_peer

STEPS = 10
Layer = Callable[[Tensor, Tensor, Tensor], Tensor]


class Pair(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, forward: Callable[[Tensor], Tensor], backward: object) -> Tensor:
        context.then = backward
        return forward(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.then(gradient), None, None


def total(x: Tensor) -> Tensor:
    dist.all_reduce(x)  # in place, which is the peer's best: nothing else needs x
    return x


def gather(x: Tensor) -> Tensor:
    dist.all_gather_into_tensor(out := x.new_empty(len(x) * isomem.n_pes(), x.shape[1]), x)
    return out


def scatter(x: Tensor) -> Tensor:
    dist.reduce_scatter_tensor(out := x.new_empty(len(x) // isomem.n_pes(), x.shape[1]), x)
    return out


def on_the_peer(into: tuple[Any, Any], out_of: tuple[Any, Any]) -> Layer:
    return lambda x, up, down: Pair.apply(linear(gelu(linear(Pair.apply(x, *into), up)), down), *out_of)


LAYERS: dict[str, tuple[Layer, Layer]] = {
    "tensor": (
        lambda x, up, down: F.gemm_all_reduce(gelu(F.copy_gemm(x, up)), down, replicated=True),
        on_the_peer((Tensor.detach, total), (total, Tensor.detach)),
    ),
    "sequence": (
        lambda x, up, down: F.gemm_reduce_scatter(gelu(F.all_gather_gemm(x, up)), down),
        on_the_peer((gather, scatter), (scatter, gather)),
    ),
}


def step(layer: Layer, inputs: list[Tensor]) -> Any:
    return torch.autograd.grad(layer(*inputs), inputs, inputs[0].detach())


def sample_us(layer: Layer, inputs: list[Tensor]) -> float:
    start = time.perf_counter()
    for _ in range(STEPS):
        step(layer, inputs)
    if inputs[0].is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, nargs="+", default=[256, 2048, 8192])
    parser.add_argument("--hidden", type=int, default=4096, help="the MLP is four times as wide")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--no-peer", action="store_true", help="the backend 'isomem' stands in for NCCL")
    options = parser.parse_args()
    isomem.init()
    me, pes, hidden = isomem.my_pe(), isomem.n_pes(), options.hidden
    if min(*options.tokens, hidden) < pes:
        parser.error(f"the tokens and the hidden size must be {pes} or more")
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", me)) % torch.cuda.device_count())
    peer = "isomem" if options.no_peer else "nccl" if options.device == "cuda" else "gloo"
    start_peer(peer)

    def draw(seed: int, *shape: int) -> Tensor:
        values = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) / shape[-1] ** 0.5
        return values.to(options.device, torch.bfloat16).requires_grad_()

    weights = draw(me + 1, 4 * hidden // pes, hidden), draw(me + 1, hidden, 4 * hidden // pes)
    if me == 0:
        print(f"{'parallelism':>12}{'tokens':>12}{'isomem us':>12}{peer + ' us':>12}{'ratio':>12}")
    for name, layers in LAYERS.items():
        for tokens in options.tokens:
            inputs = [draw(0, tokens, hidden) if name == "tensor" else draw(pes + me, tokens // pes, hidden), *weights]
            for ours, theirs in zip(*(step(layer, inputs) for layer in layers), strict=True):
                if not (ours.float() - theirs).norm() <= 0.02 * theirs.float().norm():
                    sys.exit(f"PE {me}: a gradient differs from {peer}'s, with {name} parallelism and {tokens} tokens")
            times = slowest_medians([functools.partial(sample_us, layer, inputs) for layer in layers], 5)
            if me == 0:
                print(f"{name:>12}{tokens:12}{times[0]:12.0f}{times[1]:12.0f}{times[1] / times[0]:12.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
