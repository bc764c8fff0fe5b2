"""PyTorch, on the device that ISOMEM_TEST_DEVICE names. Needs three ranks or more."""

import copy
import gc
import importlib.metadata
import importlib.util
import os
import runpy
import sys
from pathlib import Path

import fused
import isomem
import torch
import torch.distributed as dist
import transfers
from cases import raises, run
from tensors import DEVICE, ON_GPU, Tensors, tensor
from torch.distributed import ReduceOp

if not any(point.name == "isomem" for point in importlib.metadata.entry_points(group="torch.backends")):
    import isomem.torch  # installed by Meson, which writes no entry points

COMPILER = os.environ.get("ISOMEM_TEST_COMPILER", "inductor" if ON_GPU else "aot_eager")
me, pes = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
TOTAL = pes * (pes + 1) // 2


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def case_init_without_a_process_group():
    isomem.init()
    assert (isomem.my_pe(), isomem.n_pes()) == (me, pes)
    assert not dist.is_initialized() and "isomem-mpi" not in Path("/proc/self/maps").read_text()


def case_tensors():
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float32, torch.int64):
        symmetric = isomem.torch.empty((3, 5), dtype, DEVICE)
        assert (symmetric.dtype, symmetric.device) == (dtype, DEVICE)
        for x in (symmetric, torch.empty_like(symmetric)):
            x.copy_(torch.full((3, 5), me + 1.0))
            same(isomem.all_reduce(x).float().cpu(), torch.full((3, 5), float(TOTAL)).to(dtype).float())
    isomem.all_reduce(tensor([]))
    weight = tensor([1.0]).requires_grad_()
    for kind, pattern, call in (
        (ValueError, "not contiguous", lambda: isomem.all_reduce(x.T)),
        (ValueError, "not contiguous", lambda: isomem.all_reduce(weight.expand(3))),
        (TypeError, "is complex", lambda: isomem.all_gather(tensor([1j]).conj())),
        (TypeError, "x is bool", lambda: isomem.all_reduce(tensor([True]))),
        (Exception, "", lambda: isomem.all_reduce(torch.ones(1, device="meta"))),
        (Exception, "", lambda: isomem.all_reduce(x.to_sparse())),
        (ValueError, "requires a gradient", lambda: isomem.all_reduce(weight)),
    ):
        with raises(kind, pattern):
            call()


class SymmetricTensors(Tensors):
    def new(self, values, dtype=None):
        values = super().new(values, dtype)
        return isomem.torch.empty(values.shape, values.dtype, DEVICE).copy_(values)


def case_fused_calls():
    for arrays in Tensors("bfloat16"), Tensors("float16"), SymmetricTensors("bfloat16"):
        for shape in (2, 3, 264), (5, 37), (0, 8):
            fused.check_norms(arrays, shape)
        for rows, n, k in ((2, 64), 128, 64), ((3,), 5, 7), ((0,), 8, 8), ((2,), 8, 0):
            fused.check_gemms(arrays, rows, n, k)
    fused.check_norms(Tensors("float32"), (3, 130))
    fused.check_refusals(Tensors("bfloat16"))


def case_messages_rooted_calls_and_groups():
    for arrays in Tensors("bfloat16"), SymmetricTensors("float32"):
        transfers.check_all(arrays, isomem.WORLD)


def case_a_number_is_rounded_as_pytorch_rounds_it():
    numbers = [
        sign * (1 + step / 64) * 2.0**power for sign in (1, -1) for step in range(0, 64, 2) for power in (-9, -7, 7)
    ]
    for dtype in torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16, torch.float16, torch.float32, torch.float64:
        factors = [*numbers, 1 / 3, 0.0, torch.finfo(dtype).max, torch.finfo(dtype).tiny * torch.finfo(dtype).eps]
        x = tensor([[float(me == 0)]] * len(factors)).to(dtype)
        for row, factor in zip(x, factors, strict=True):
            isomem.all_reduce(row, factor=factor)
        same(x.cpu().double().view(-1), torch.tensor(factors, dtype=torch.float64).to(dtype).double())
        with raises(ValueError, "cannot hold"):
            isomem.all_reduce(x, factor=torch.finfo(dtype).max * 1.1)


def case_teams_that_meet_in_a_store():
    store = next(dist.rendezvous("env://"))[0]
    for size in pes, pes - 1, pes:
        if me < size:
            team = isomem.create_team(store=store, rank=size - 1 - me, size=size, device=DEVICE, timeout=60)
            assert isomem.all_gather(tensor([me]), team=team).tolist() == list(reversed(range(size)))
            team.destroy()
    with raises(isomem.CollectiveTimeoutError, r"waited 0.1 s in torch.distributed's store for ranks \[1\]"):
        isomem.create_team(store=dist.HashStore(), rank=0, size=2, timeout=0.1)


def case_a_registered_tensor_shares_its_version():
    if not ON_GPU:
        return
    x = isomem.torch.empty_shareable(1 << 20, torch.float32, DEVICE).fill_(me + 1)
    symmetric, version = isomem.torch.register(x), x._version
    assert symmetric.data_ptr() != x.data_ptr()
    isomem.all_reduce(symmetric)
    assert x._version > version
    same(x, torch.full_like(x, TOTAL))


def case_one_pe_keeps_a_tensor_in_a_cycle():
    isomem.collect()
    gc.disable()
    cycle = [isomem.torch.zeros(1000, device=DEVICE)[10:]]
    address = cycle[0].untyped_storage().data_ptr()
    if me == 1:
        cycle.append(cycle)
    del cycle
    following = isomem.torch.empty(1000, device=DEVICE).fill_(me + 1)
    assert following.data_ptr() != address
    same(isomem.all_reduce(following), torch.full_like(following, TOTAL))
    gc.enable()
    isomem.collect()
    assert isomem.empty(1000, device=DEVICE).address == address


def make_layer():
    """Every collective, each reading what the last one wrote. The numbers are small, and so exact."""
    router = isomem.torch.Router(experts=pes, top_k=2, hidden=8, max_tokens=pes, device=DEVICE)
    team = isomem.WORLD.split(reversed(range(pes)))
    ones, eye = tensor([1] * pes), torch.eye(8, dtype=torch.bfloat16, device=DEVICE)
    ids = tensor([[token, (me + 1) % pes] for token in range(pes)])

    def layer(x):
        y = isomem.all_reduce(x + 1, "max")
        y = isomem.all_reduce(y, "min", out=torch.empty_like(y))
        y = isomem.all_gather(isomem.reduce_scatter(y, "max", team=team) + 1, team=team)
        z = torch.empty_like(y)
        received = isomem.all_to_all_v(y, ones, out=z)
        for _ in range(2):
            router.dispatch(z, ids)
            z = router.combine(router.rows * 0.5, pes)
        isomem.all_reduce(x)
        return isomem.gemm_all_reduce(z, eye), received

    def check(call, step):
        rows = torch.arange(pes, dtype=torch.bfloat16, device=DEVICE)[:, None].expand(pes, 8)
        x = rows + me + step
        result, received = call(x)
        same(result, torch.full_like(x, TOTAL - pes + pes * (pes + 1 + step)))
        same(received, ones)
        same(x, (rows + step) * pes + TOTAL - pes)
        same(router.counts, tensor([2 * pes], torch.int32))

    return layer, check


def case_compile():
    layer, check = make_layer()
    for call in (layer, torch.compile(layer, fullgraph=True, backend=COMPILER)):
        for step in range(2):
            check(call, step)


def case_cuda_graphs_and_streams():
    if not ON_GPU:
        return
    layer, check = make_layer()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        check(layer, 0)
    static, graph = torch.zeros((pes, 8), dtype=torch.bfloat16, device=DEVICE), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = layer(static)

    def replay(x):
        static.copy_(x)
        graph.replay()
        x.copy_(static)
        return outputs

    for step in range(5):
        check(replay, step)
        check(layer, step)


def case_cupy():
    if not ON_GPU or not importlib.util.find_spec("cupy"):
        return
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Device(DEVICE.index), cupy.cuda.Stream(non_blocking=True):
        for x in (cupy.empty(1000, "float32"), cupy.from_dlpack(isomem.empty(1000, device=DEVICE))):
            x[...] = me + 1
            assert bool((isomem.all_gather(isomem.all_reduce(x)) == TOTAL).all())


def case_the_backend_starts_the_library():
    isomem.finalize()
    assert not isomem.is_initialized()
    dist.init_process_group("isomem", device_id=DEVICE if ON_GPU else None)
    assert dist.get_backend() == "isomem" and isomem.torch.team_of() is isomem.WORLD and isomem.n_pes() == pes


def case_reductions():
    values = torch.tensor([[pe + 1, 6, 2 * pe] for pe in range(pes)])
    bits = [0, 0, 0]
    for row in values.tolist():
        bits = [left ^ right for left, right in zip(bits, row, strict=True)]
    for op, dtype, expected in (
        (ReduceOp.SUM, torch.bfloat16, values.sum(0)),
        (ReduceOp.SUM, torch.int16, values.sum(0)),
        (ReduceOp.SUM, torch.complex64, values.sum(0)),
        (ReduceOp.SUM, torch.bool, values.any(0)),
        (ReduceOp.PRODUCT, torch.bool, values.all(0)),
        (ReduceOp.PRODUCT, torch.int64, values.prod(0)),
        (ReduceOp.AVG, torch.float64, values.double().mean(0)),
        (ReduceOp.MIN, torch.int32, values.amin(0)),
        (ReduceOp.MAX, torch.float16, values.amax(0)),
        (ReduceOp.BXOR, torch.uint8, torch.tensor(bits)),
    ):
        mine, expected = values[me].to(DEVICE, dtype), expected.to(DEVICE, dtype)
        x, strided = mine.clone(), torch.stack([mine, mine], 1)
        dist.all_reduce(x, op)
        work = dist.all_reduce(strided[:, 0], op, async_op=True)
        work.wait()
        same(x, expected)
        same(strided, torch.stack([expected, mine], 1))
        dist.reduce(x := mine.clone(), 1, op)
        same(x, expected if me == 1 else mine)
        dist.reduce_scatter_tensor(x, mine.repeat(pes), op)
        same(x, expected)
        dist.reduce_scatter(x.zero_(), [mine] * pes, op)
        same(x, expected)
    dist.reduce_scatter(x := tensor([0] * me, torch.int64), [tensor([1] * pe, torch.int64) for pe in range(pes)])
    same(x, tensor([pes] * me, torch.int64))
    dist.group.WORLD.allreduce(x := tensor([me, 0]), ReduceOp.MAX).wait()  # as DistributedDataParallel.join calls it
    dist.group.WORLD.broadcast(y := x + me, root=1).wait()
    same(y, tensor([pes, 1]))
    same(dist.all_reduce(tensor([1]), async_op=True).get_future().wait()[0], tensor([pes]))


def case_moves():
    def part(source, target=0, length=2):
        return tensor([10 * source + target] * length, torch.int16)

    for dtype in (torch.float32, torch.float64, torch.bfloat16, torch.bool):
        root = tensor([[-0.0, float("nan")], [1e-40, 3]]).to(dtype)
        x = (root.T.clone() if me == 1 else torch.ones_like(root)).T
        dist.broadcast(x, 1)
        same(x.contiguous().view(torch.uint8), root.view(torch.uint8))
    dist.broadcast(x := tensor(me), 2)
    same(x, tensor(2))
    ranks = range(pes)
    for length in (lambda pe: 2, lambda pe: pe):
        dist.all_gather(parts := [part(9, 9, length(pe)) for pe in ranks], part(me, 0, length(me)))
        same(parts, [part(pe, 0, length(pe)) for pe in ranks])
    dist.all_gather_into_tensor(whole := part(9, 9, 2 * pes), part(me))
    same(whole, torch.cat([part(pe) for pe in ranks]))
    dist.all_to_all_single(whole, torch.cat([part(me, pe) for pe in ranks]))
    same(whole, torch.cat([part(pe, me) for pe in ranks]))
    sent = [part(me, pe, pe) for pe in ranks]
    dist.all_to_all_single(whole := part(9, 9, me * pes), torch.cat(sent), [me] * pes, list(ranks))
    dist.all_to_all(parts := [part(9, 9, me) for _ in ranks], sent)
    same([parts, whole], [[part(pe, me, me) for pe in ranks], torch.cat(parts)])
    dist.gather(part(me), parts := [part(9) for _ in ranks] if me == 1 else None, 1)
    same(parts, [part(pe) for pe in ranks] if me == 1 else None)
    dist.scatter(x := part(9), [part(2, pe) for pe in ranks] if me == 2 else None, 2)
    same(x, part(2, me))
    dist.all_gather_object(objects := [None] * pes, "x" * me)
    assert objects == ["x" * pe for pe in ranks]
    dist.barrier()
    with raises(NotImplementedError, "no send or recv"):
        dist.send(x, (me + 1) % pes)
    with raises(ValueError, "cannot split 2 rows"):
        dist.all_to_all_single(x, x.clone())
    if not ON_GPU:
        with raises(ValueError, "expected .* bytes from the ranks, but got"):
            dist.all_to_all_single(part(9, 9, 2 * pes), part(me, 0, pes))


def case_the_backend_raises_the_versions_that_gloo_does():
    gloo = dist.new_group(backend="gloo")
    for call in (
        dist.all_reduce,
        lambda x, group: dist.all_to_all_single(x, x.new_ones(pes), group=group),
        lambda x, group: dist.all_gather_into_tensor(x, x.new_ones(1), group=group),
        lambda x, group: dist.reduce_scatter_tensor(x, x.new_ones(pes * pes), group=group),
    ):
        call(ours := tensor([1.0] * pes), group=None)
        call(theirs := torch.ones(pes), group=gloo)
        assert bool(ours._version) == bool(theirs._version)
    dist.all_reduce(weight := tensor([1.0]).requires_grad_())
    same(weight, tensor([float(pes)]))


def case_subgroups():
    from torch.distributed import _functional_collectives as functional

    groups = [(ranks, dist.new_group(ranks)) for ranks in ([0, 2], [1], [1, 2], list(range(pes)))]
    for ranks, group in groups:
        if me in ranks:
            assert isomem.torch.team_of(group).pes == tuple(ranks)
            dist.all_reduce(x := tensor([me + 1.0]), group=group)
            same(x, tensor([float(sum(ranks) + len(ranks))]))
            dist.broadcast(x := tensor([me]), ranks[-1], group)
            same(x, tensor(ranks[-1:]))
            same(functional.all_reduce(tensor([me]), "max", group) + 0, tensor(ranks[-1:]))
            same(functional.all_gather_tensor(tensor([me]), 0, group) + 0, tensor(ranks))
            dist.destroy_process_group(group)


def train(model, group):
    parallel = torch.nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.001)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.05, momentum=0.5)
    generator, losses = torch.Generator().manual_seed(me), []
    for _ in range(40):
        x = torch.randn(32, 8, generator=generator).to(DEVICE, torch.float64)
        loss = torch.nn.functional.mse_loss(parallel(x), x[:, :1] * 2 - x[:, 1:2].abs())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.float64)


def case_ddp_follows_gloo():
    torch.manual_seed(me)  # so that the first broadcast matters
    layers = torch.nn.Linear(8, 64), torch.nn.BatchNorm1d(64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    model = torch.nn.Sequential(*layers).to(DEVICE, torch.float64)
    expected = train(copy.deepcopy(model), dist.new_group(backend="gloo"))
    losses = train(model, None)
    torch.testing.assert_close(losses, expected, rtol=1e-9, atol=0)
    assert losses[-5:].mean() < losses[0] / 4, losses
    copies = isomem.all_gather(torch.nn.utils.parameters_to_vector(model.parameters()).detach()[None])
    assert (copies == copies[0]).all()
    if me == 0:
        print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}, within {(losses / expected - 1).abs().max():.1e} of gloo's")


def run_script(path, *arguments):
    """In this process, which saves importing PyTorch again."""
    before, sys.argv = sys.argv, [path, "--device", DEVICE.type, *arguments]
    runpy.run_path(str(Path(os.environ["ISOMEM_SOURCE"], path)), run_name="__main__")
    sys.argv = before


def case_the_example():
    run_script("examples/transformer.py")


def case_the_benchmark():
    dist.destroy_process_group()
    address = os.environ.pop("MASTER_ADDR")  # PyTorch would meet the last default group's keys in torchrun's store
    run_script("tools/bench/torch_allreduce.py", "--sizes=1024", "--samples=1", *["--no-peer"] * ON_GPU)
    os.environ["MASTER_ADDR"] = address


def case_a_subgroup_of_another_backend():
    isomem.finalize()
    assert not isomem.is_initialized()
    store = dist.PrefixStore("second", next(dist.rendezvous("env://"))[0])
    dist.init_process_group("gloo", store=store, rank=me, world_size=pes)
    pair = dist.new_group([1, 2], backend="isomem")
    if me in (1, 2):
        dist.all_reduce(x := tensor([me]), group=pair)
        same(x, tensor([3]))
        assert isomem.my_pe() == me - 1
    with raises(isomem.Error, "not all in one isomem job"):
        dist.new_group(backend="isomem")
    dist.barrier()
    dist.destroy_process_group()
    assert not isomem.is_initialized()


run(globals())
