"""A model trained as a pipeline on the backend "isomem", and compared with the same model in one process.

torchrun --standalone --nproc-per-node 4 examples/pipeline.py

Each rank has one stage. PyTorch's 1F1B schedule passes activations forward and gradients back, as messages.
Without a GPU it runs on the CPU.
"""

import argparse
import copy
import os
import sys

import isomem.torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.functional import mse_loss

HIDDEN, ROWS_PER_MICROBATCH, STEPS, TOLERANCE = 64, 4, 10, 1e-9


def train(device: torch.device) -> float:
    """Gives the largest difference of any rank's weights from those that one process gets."""
    rank, stages = dist.get_rank(), dist.get_world_size()
    microbatches = 2 * stages
    torch.manual_seed(0)  # every rank draws the same weights and the same data
    blocks = [nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.GELU(), nn.LayerNorm(HIDDEN)) for _ in range(stages)]
    whole = nn.Sequential(*blocks).to(device, torch.float64)
    mine = copy.deepcopy(whole[rank])
    schedule = Schedule1F1B(PipelineStage(mine, rank, stages, device), microbatches, loss_fn=mse_loss)
    optimizer = torch.optim.SGD([*whole.parameters(), *mine.parameters()], lr=0.1)

    for _ in range(STEPS):
        x = torch.randn(microbatches * ROWS_PER_MICROBATCH, HIDDEN).to(device, torch.float64)
        target = x.flip(1)
        optimizer.zero_grad()
        schedule.step(*[x] * (rank == 0), target=target if rank == stages - 1 else None)
        mse_loss(whole(x), target).backward()
        optimizer.step()

    pairs = zip(mine.parameters(), whole[rank].parameters(), strict=True)
    error = torch.stack([(ours - expected).detach().abs().max() for ours, expected in pairs]).max()
    dist.all_reduce(error, dist.ReduceOp.MAX)
    return float(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(parser.parse_args().device)
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("isomem", device_id=device if device.type == "cuda" else None)
    error = train(device)
    if not error <= TOLERANCE:
        sys.exit(f"the pipeline's weights differ from one process's by {error:.1e}")
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} stages on {device.type} agree with one process to {error:.1e}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
