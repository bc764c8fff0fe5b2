"""The backend's streams, graphs and memory, on a GPU or the shim. See ranks.py."""

import ctypes
import time

import isomem
import torch
import torch.distributed as dist
from cases import run
from isomem.torch import _build
from ranks import on_ranks
from torch.distributed.distributed_c10d import _coalescing_manager

GPUS = "cuda", "shim"


@on_ranks(2, GPUS)
def case_waits_order_the_streams(rank):
    """Rank 1 comes late, so on rank 0 whatever fails to wait reads or writes too early."""
    rank.start(bound=True)
    busy = dist.new_group()
    for wait in lambda work: work.wait(), lambda work: work.get_future().wait(), lambda work: None:
        for is_late_before in False, True:
            x, y, z, held = (rank.mine() for _ in range(4))
            torch.cuda.synchronize()
            time.sleep(0.1 * rank.me)
            if is_late_before:  # the input is still being made
                dist.all_reduce(held, group=busy)
                x.copy_(held)
            work = dist.all_reduce(x, async_op=True)
            if wait(work) is None:
                with torch.cuda.stream(torch.cuda.Stream()):
                    work.wait()
                    y.copy_(x)
                    torch.cuda.current_stream().synchronize()
            else:
                y.copy_(x)
            z.copy_(y)
            assert z.tolist() == [6 if is_late_before else 3] * 4


@on_ranks(2, GPUS)
def case_tensors_outlive_their_calls(rank):
    rank.start(bound=True)
    for keeps_work in False, True:
        whole, x, junk = rank.mine(8), rank.mine(), rank.mine()
        torch.cuda.synchronize()
        time.sleep(0.1 * rank.me)
        first = dist.all_reduce(rank.mine(), async_op=True)
        work = dist.all_gather_into_tensor(whole, x, async_op=True)
        del x
        if not keeps_work:
            del work
        reused = [torch.empty_like(junk).copy_(junk.new_empty(4)) for _ in range(2)]
        dist.barrier()
        assert first.is_completed() and whole.tolist() == [1] * 4 + [2] * 4, (whole, reused)


@on_ranks(3, GPUS)
def case_messages_need_only_their_ranks(rank):
    rank.start()
    if rank.me != 1:
        other, long = 2 - rank.me, 1 << 20
        x, y = rank.mine(long), rank.mine(long)
        works = [dist.irecv(y, other), dist.isend(x, other)]
        assert all(work.wait() for work in works) and y[-1].item() == other + 1
    dist.barrier()
    rank.check_sum()


@on_ranks(3, GPUS)
def case_graphs(rank):
    rank.start(bound=True)
    left, right = (rank.me - 1) % 3, (rank.me + 1) % 3
    x, y, got, shifted = (rank.mine(3) for _ in range(4))
    many, graph = [rank.mine(3) for _ in range(4)], torch.cuda.CUDAGraph()

    def step():
        dist.all_reduce(x)
        y.copy_(x)
        dist.all_reduce(y, async_op=True).wait()
        for each in many:
            each.copy_(y)
        with _coalescing_manager():
            for each in many:
                dist.all_reduce(each)
        dist.all_to_all_single(got, many[-1], async_op=True).get_future().wait()
        for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, got, right), dist.P2POp(dist.irecv, shifted, left)]):
            work.wait()

    with torch.cuda.graph(graph):
        step()
    for turn, call in enumerate([graph.replay, step, graph.replay, graph.replay]):
        x.copy_(torch.tensor([1.0, 2, 3]) * (turn + 1))
        call()
        assert shifted.tolist() == [27 * (turn + 1) * (left + 1)] * 3


@on_ranks(2, GPUS)
def case_the_pools_allocator(rank):
    """Its memory is shareable, which only such memory shows by being registered."""
    rank.start(bound=True)
    library, size = ctypes.CDLL(_build.load().__file__), ctypes.c_size_t(4 << 20)
    library.isomem_pool_allocate.restype = ctypes.c_void_p
    address = library.isomem_pool_allocate(size, rank.device.index, None)
    memory = isomem._memory.Memory((size.value,), "uint8", str(rank.device), address, isomem._teams.Lease())
    team = isomem.torch.team_of()
    assert isomem.register(memory, team=team).address != address
    isomem.collect(team)
    library.isomem_pool_free(ctypes.c_void_p(address), size, rank.device.index, None)
    assert not library.isomem_pool_allocate(ctypes.c_size_t(1 << 39), rank.device.index, None)


@on_ranks(2, ("cuda",))
def case_memory_pools(rank):
    rank.start(bound=True)
    backend, count = dist.group.WORLD._get_backend(rank.device), 8 << 20
    tensors = [backend.allocate_tensor(count, dtype=torch.float32, device=rank.device)]
    for pool in isomem.torch.mem_pool(), (own := torch.cuda.MemPool(backend.mem_allocator)):
        with torch.cuda.use_mem_pool(pool):
            tensors.append(torch.empty(count, device=rank.device))
    backend.register_mem_pool(own)
    for x in tensors:
        dist.all_reduce(x.fill_(rank.me + 1))
        assert (x == 3).all() and isomem.register(x, team=isomem.torch.team_of()).address != x.data_ptr()
    isomem.collect(isomem.torch.team_of())
    del tensors, x, pool, own
    torch.cuda.empty_cache()
    rank.check_sum()


@on_ranks(2, ("cuda",), env={"TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1"})
def case_pytorchs_symmetric_memory(rank):
    import torch.distributed._symmetric_memory as symmetric

    rank.start()
    x = symmetric.empty(1024, device=rank.device).fill_(rank.me + 1)
    symmetric.rendezvous(x, dist.group.WORLD)
    assert torch.ops.symm_mem.one_shot_all_reduce(x, "sum", dist.group.WORLD.group_name)[0] == 3


run(globals())
