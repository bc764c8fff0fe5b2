"""Trains a mixture of experts with FSDP2 and expert parallelism, and compares it with one process in float64.

torchrun --standalone --nproc-per-node 4 examples/moe_training.py

The PEs form a mesh. Those of a row have different experts, and send each other tokens. Those of a column have the same
experts, which FSDP shards among them. FSDP shards all other parameters among all PEs. Without a GPU it runs on the CPU.
"""

import argparse
import copy
import os
import sys

import isomem
import isomem.torch
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import mse_loss, rms_norm, silu

LAYERS, EXPERTS, TOP_K, HIDDEN, WIDTH, TOKENS, STEPS = 2, 12, 2, 32, 48, 96, 6


class Experts(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) / HIDDEN**0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, WIDTH, HIDDEN) / WIDTH**0.5)

    def forward(self, parts: list[Tensor]) -> list[Tensor]:
        """Each expert on its own rows. One with none takes part too, so that every PE has the same backward pass."""
        return [silu(rows @ up) @ down for rows, up, down in zip(parts, self.up, self.down, strict=True)]


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.mix, self.gate, self.experts = nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, EXPERTS), Experts()
        self.register_buffer("bias", torch.zeros(EXPERTS))  # steers tokens away from busy experts
        self.dispatcher: isomem.torch.Dispatcher | None = None

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mix(x).tanh()
        tokens = rms_norm(x, [HIDDEN], eps=1e-6)
        scores = self.gate(tokens).sigmoid()
        ids = (scores + self.bias).topk(TOP_K).indices
        weights = scores.gather(1, ids)
        if self.dispatcher is None:  # one process: every expert on every token
            results = torch.stack(self.experts([tokens] * EXPERTS), 1).take_along_dim(ids[..., None], 1)
            self.loads = ids.flatten().bincount(minlength=EXPERTS)
            return x + (weights[..., None] * results).sum(1)

        routing = self.dispatcher.route(ids)
        rows = routing.dispatch(tokens)
        results = torch.cat(self.experts(list(rows.split(routing.counts.tolist()))))
        self.loads = routing.loads
        return x + routing.combine(results, weights)


def step(model: nn.Sequential, x: Tensor, parallel_experts: int = 1, column: dist.ProcessGroup | None = None) -> Tensor:
    model.zero_grad()
    loss = mse_loss(model(x), x.roll(1, 1).sin())
    loss.backward()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # An expert's gradient is a sum over its row of the mesh, and FSDP has averaged only over its column.
            parameter -= 0.3 * parameter.grad / (parallel_experts if "experts" in name else 1)
        for block in model:
            if column:
                dist.all_reduce(block.loads, group=column)
            block.bias -= 0.01 * (block.loads - TOKENS * TOP_K // EXPERTS).sign()
    return loss.detach()


def train(device: torch.device, parallel_experts: int) -> None:
    me, pes = dist.get_rank(), dist.get_world_size()
    mesh = init_device_mesh(device.type, (pes // parallel_experts, parallel_experts), mesh_dim_names=("column", "row"))
    everyone = init_device_mesh(device.type, (pes,))
    row = isomem.WORLD.split(color=me // parallel_experts, key=me)
    assert row is not None
    sizes = {"experts": EXPERTS, "top_k": TOP_K, "hidden": HIDDEN, "max_tokens": TOKENS // pes}
    dispatcher = isomem.torch.Dispatcher(**sizes, dtype=torch.float32, device=device, team=row)  # one for all layers
    mine = slice(dispatcher.first_expert, dispatcher.first_expert + dispatcher.local_experts)

    torch.manual_seed(0)  # every PE draws the same numbers
    model = nn.Sequential(*(Block() for _ in range(LAYERS)))
    whole = copy.deepcopy(model).double()
    for block in model.to(device):
        block.dispatcher = dispatcher
        for name, parameter in list(block.experts.named_parameters()):
            setattr(block.experts, name, nn.Parameter(parameter[mine].clone()))
        fully_shard(block.experts, mesh=mesh["column"])
        fully_shard(block, mesh=everyone)
    fully_shard(model, mesh=everyone)

    errors, losses = {}, []
    for number in range(STEPS):
        x = torch.randn(TOKENS, HIDDEN)
        loss = step(model, x.chunk(pes)[me].to(device), parallel_experts, mesh["column"].get_group())
        dist.all_reduce(loss)
        losses.append(float(step(whole, x.double())))
        errors[f"the loss of step {number}"] = abs(float(loss) / pes / losses[-1] - 1)
    for (name, sharded), expected in zip(model.named_parameters(), whole.parameters(), strict=True):
        expected = expected.detach()[mine if "experts" in name else slice(None)]
        errors[name] = float((sharded.detach().full_tensor().cpu() - expected).abs().max() / expected.abs().max())
    for name, error in errors.items():
        if not error <= 1e-5:
            sys.exit(f"PE {me}: {name} differs from one process's by {error:.1e}")
    if me == 0:
        print(f"{pes} PEs on {device.type} train as one process does, to {max(errors.values()):.1e}")
        print(f"The loss went from {losses[0]:.4f} to {losses[-1]:.4f}")


def main() -> None:
    pes = int(os.environ.get("WORLD_SIZE", "0"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--backend", default="isomem", help="of torch.distributed, for FSDP")
    parser.add_argument("--row", type=int, default=pes if pes % 2 or pes == 2 else pes // 2, help="PEs in a row")
    options = parser.parse_args()
    if not pes:
        parser.error("start it with torchrun")
    if options.row < 1 or TOKENS % pes or pes % options.row or EXPERTS % options.row:
        parser.error(f"the PEs must divide {TOKENS} tokens, and a row must divide the PEs and {EXPERTS} experts")
    device = torch.device(options.device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(options.backend)
    isomem.init()
    if device.type == "cuda":
        isomem.init_gpu(device)
    train(device, options.row)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
