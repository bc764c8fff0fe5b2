"""PyTorch, on the device that ISOMEM_TEST_DEVICE names. Needs three ranks or more."""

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


def case_a_tensor_names_its_peers_copies():
    x = isomem.torch.zeros((4, 6), torch.bfloat16, DEVICE)
    theirs = isomem.torch.on_pe(x[1:].T[2], (me + 1) % pes).fill_(me + 1)
    Tensors("float32").wait()
    isomem.barrier()
    expected = torch.zeros_like(x)
    expected[1:, 2] = (me - 1) % pes + 1
    same(x, expected)
    assert isomem.torch.on_pe(x[2], me).data_ptr() == x[2].data_ptr() and isomem.torch.on_pe(x[:0], 0).shape == (0, 6)
    with raises(ValueError, f"pe is {pes}, allowed 0..{pes - 1}"):
        isomem.torch.on_pe(x, pes)
    for other in expected, theirs:
        with raises(ValueError, "x is not symmetric"):
            isomem.torch.on_pe(other, 0)
    del x
    isomem.collect()
    isomem.torch.zeros((4, 6), torch.bfloat16, DEVICE)  # would take its place, had it been released
    assert theirs.tolist() == [me + 1] * 3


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


def run_script(path, *arguments):
    """In this process, which saves importing PyTorch again."""
    before, sys.argv = sys.argv, [path, "--device", DEVICE.type, *arguments]
    runpy.run_path(str(Path(os.environ["ISOMEM_SOURCE"], path)), run_name="__main__")
    sys.argv = before


def case_the_examples():
    run_script("examples/transformer.py")
    run_script("examples/pipeline.py")


def case_the_benchmarks():
    sys.path.append(str(Path(os.environ["ISOMEM_SOURCE"], "tools/bench")))
    del os.environ["MASTER_ADDR"]  # PyTorch would meet the last default group's keys in torchrun's store
    run_script("tools/bench/torch_allreduce.py", "--sizes=1024", "--samples=1", *["--no-peer"] * ON_GPU)
    run_script("tools/bench/torch_backend.py", "--calls=3", "--samples=1", *["--no-peer"] * ON_GPU)


run(globals())
