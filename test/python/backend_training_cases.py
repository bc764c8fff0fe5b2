"""What PyTorch builds on a backend: functional collectives, DDP, FSDP2, pipelines and checkpoints. See ranks.py."""

import copy
import os
import runpy
from pathlib import Path

import torch
import torch._dynamo  # once, for all ranks
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torch.distributed.nn.functional as differentiable
import torch.distributed.pipelining
from cases import run
from ranks import KIND, on_ranks, same
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, set_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def functional_calls(x, group):
    two = [x, x[:2] * 2]
    return [
        functional.all_reduce(x, "sum", group),
        functional.broadcast(x, 1, group),
        functional.all_gather_tensor(x, 1, group),
        functional.reduce_scatter_tensor(x, "max", 0, group),
        functional.all_to_all_single(x, None, None, group),
        functional.permute_tensor(x.flatten(), [1, 0], group),
        *functional.all_reduce_coalesced(two, "min", group),
        *functional.all_gather_into_tensor_coalesced(two, group),
        *functional.reduce_scatter_tensor_coalesced(two, "sum", [0, 0], group),
    ]


def differentiable_calls(x, group):
    return [
        functional.all_gather_tensor_autograd(x, 0, group),
        functional.reduce_scatter_tensor_autograd(x, "sum", 0, group),
        functional.all_to_all_single_autograd(x, None, None, group),
        differentiable.all_reduce(x, group=group),
        differentiable.broadcast(x * 1, 1, group),
        differentiable.all_to_all_single(torch.empty_like(x), x, group=group),
        *differentiable.all_gather(x, group),
    ]


@on_ranks(2)
def case_functional_collectives(rank):
    rank.start()

    def results(group, device):
        x = (torch.arange(8.0).view(4, 2) * (rank.me + 1) % 5).to(device)
        plain = [y + 0 for y in functional_calls(x, group)]
        loss = sum((y * y).sum() for y in differentiable_calls(x.requires_grad_(), group))
        return plain, loss, torch.autograd.grad(loss, x)

    expected = results(*rank.peer_group())
    same(results(dist.group.WORLD, rank.device), expected)

    def traced(x):
        dist.all_reduce(y := x + 1)
        return functional.all_gather_tensor(y, 0, dist.group.WORLD) * 2

    with CommDebugMode() as counter:
        assert traced(rank.mine(1)).tolist() == [10, 10]
    assert counter.get_total_counts() == 2
    assert torch.compile(traced, fullgraph=True, backend="aot_eager")(rank.mine(1)).tolist() == [10, 10]


def train(rank, model, group, device, hook):
    parallel = torch.nn.parallel.DistributedDataParallel(
        copy.deepcopy(model).to(device), process_group=group, bucket_cap_mb=25 if hook == "power" else 0.001
    )
    if hook == "half":
        parallel.register_comm_hook(group, default_hooks.fp16_compress_hook)
    elif hook == "power":
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=1)
        parallel.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.05, momentum=0.5)
    generator, losses = torch.Generator().manual_seed(rank.me), []
    with parallel.join(enable=hook is None):
        for _ in range(20 + (rank.me if hook is None else 0)):
            x = torch.randn(32, 8, generator=generator).to(device, torch.float64)
            loss = torch.nn.functional.mse_loss(parallel(x), x[:, :1] * 2 - x[:, 1:2].abs())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.float64)


@on_ranks(2)
def case_ddp(rank):
    rank.start()
    torch.manual_seed(rank.me)  # so that the first broadcast matters
    layers = torch.nn.Linear(8, 64), torch.nn.BatchNorm1d(64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    model, peer = torch.nn.Sequential(*layers).double(), rank.peer_group()
    if KIND == "cuda":  # where there is a GPU, the PowerSGD hook fails on CPU tensors
        peer = peer[0], rank.device
    for hook, tolerance in (None, 1e-9), ("half", 1e-2), ("power", 1e-6):
        losses = train(rank, model, dist.group.WORLD, rank.device, hook)
        torch.testing.assert_close(losses, train(rank, model, *peer, hook), rtol=tolerance, atol=0)
        assert losses[-5:].mean() < losses[0] / 2, losses


@on_ranks(2)
def case_sparse_gradients_and_a_sharded_optimizer(rank):
    rank.start()

    def weights(group, device):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Embedding(9, 4, sparse=True), torch.nn.Linear(4, 2))
        model.unused = torch.nn.Parameter(torch.ones(3))
        parallel = torch.nn.parallel.DistributedDataParallel(
            model.to(device, torch.float64), process_group=group, find_unused_parameters=True
        )
        dense = ZeroRedundancyOptimizer(model[1].parameters(), torch.optim.SGD, group, lr=0.1, momentum=0.5)
        for step in range(3):
            model.zero_grad()
            parallel(torch.tensor([step, 2 + rank.me], device=device)).square().sum().backward()
            torch.optim.SGD(model[0].parameters(), lr=0.1).step()
            dense.step()
        dense.consolidate_state_dict()
        return [weight.detach().cpu() for weight in model.parameters()], rank.me or dense.state_dict()["state"]

    expected = weights(dist.new_group(backend="gloo"), "cpu")
    torch.testing.assert_close(weights(None, rank.device), expected, check_device=False)


def small_model(rank, seed=0):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.Linear(6, 5)).to(rank.device)


@on_ranks(2)
def case_fsdp_and_tensor_parallelism(rank):
    rank.start(bound=True)
    mesh = dist.init_device_mesh(rank.device.type, (2,))
    whole, x = small_model(rank), torch.randn(6, 4).to(rank.device)
    whole(x).square().sum().backward()
    sharded, split = fully_shard(small_model(rank), mesh=mesh), small_model(rank)
    sharded.set_gradient_divide_factor(8.0)
    sharded.set_allocate_memory_from_process_group_for_comm(True)
    sharded(x.chunk(2)[rank.me]).square().sum().backward()
    parallelize_module(split, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})(x).square().sum().backward()
    for expected, *got in zip(whole.parameters(), sharded.parameters(), split.parameters(), strict=True):
        torch.testing.assert_close([got[0].grad.full_tensor() * 8, got[1].grad.full_tensor()], [expected.grad] * 2)
    by_columns = distribute_tensor(x, mesh, [Shard(0)]).redistribute(mesh, [Shard(1)])
    same(by_columns.redistribute(mesh, [Replicate()]).to_local(), x)


@on_ranks(2)
def case_checkpoints(rank):
    rank.start()
    mesh = dist.init_device_mesh(rank.device.type, (2,))
    saved, expected = fully_shard(small_model(rank), mesh=mesh), small_model(rank).state_dict()
    full = StateDictOptions(full_state_dict=True)
    checkpoint.save(get_model_state_dict(saved), checkpoint_id=f"{rank.folder}/now")
    saving = checkpoint.async_save(get_model_state_dict(saved), checkpoint_id=f"{rank.folder}/later")
    for _ in range(20 * (rank.device.type == "cuda")):  # beside that thread's calls on the CPU
        rank.check_sum()
    saving.result(60)
    dist.barrier()
    for name in "now", "later", None:
        model = fully_shard(small_model(rank, seed=1), mesh=mesh)
        if name:
            checkpoint.load(state := get_model_state_dict(model), checkpoint_id=f"{rank.folder}/{name}")
            set_model_state_dict(model, state)
        else:
            from_first = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
            set_model_state_dict(model, {} if rank.me else dict(expected), options=from_first)
        same(dict(get_model_state_dict(model, options=full)), dict(expected))
    theirs = {name: torch.zeros_like(value, device="cpu") for name, value in expected.items()}
    checkpoint.load(theirs, checkpoint_id=f"{rank.folder}/later", process_group=dist.new_group(backend="gloo"))
    same(theirs, dict(expected))


@on_ranks(3)
def case_the_pipeline_example(rank):
    example = runpy.run_path(str(Path(os.environ["ISOMEM_SOURCE"], "examples/pipeline.py")))
    rank.start()
    assert example["train"](rank.device) < 1e-9


run(globals())
