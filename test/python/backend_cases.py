"""The operations of torch.distributed, each beside gloo or NCCL. See ranks.py."""

import gc
import itertools

import isomem
import torch
import torch.distributed as dist
import torch.distributed._tools.fake_collectives
from cases import raises, run
from ranks import ON_GPU, on_ranks, same, seconds
from torch._subclasses import FakeTensorMode
from torch.distributed import ReduceOp
from torch.distributed.distributed_c10d import _coalescing_manager

SIZE = 3
RANKS = range(SIZE)

same(torch.ones(1), torch.ones(1))  # it imports much, which each rank would otherwise do in each case


def data(*seeds, length=5, dtype=torch.float32):
    """Small whole numbers, so that every order of summation gives the same."""
    generator = torch.Generator().manual_seed(hash(seeds) % 2**31)
    return torch.randint(1, 5, (length,), generator=generator).to(dtype)


class Calls:
    """Each method makes a call on a group, and gives the tensors that it may have written."""

    def __init__(self, me, group, device, length, dtype, is_async):
        self.me, self.group, self.device, self.length, self.dtype = me, group, device, length, dtype
        self.is_async, self.gaps = is_async, False

    def new(self, seed=0, parts=1):
        values = data(self.me, seed, length=int(self.length * parts), dtype=self.dtype)
        return torch.stack([values, values], 1).to(self.device)[:, 0] if self.gaps else values.to(self.device)

    def several(self, seed=0):
        return [self.new(seed + 10 * rank) for rank in RANKS]

    def call(self, function, *arguments, **named):
        work = function(*arguments, group=self.group, async_op=self.is_async, **named)
        if self.is_async:
            work.wait()

    def op_all_reduce(self):
        results = [self.new(seed) for seed in range(4)]
        for x, op in zip(results, (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX), strict=True):
            self.call(dist.all_reduce, x, op)
        return results

    def op_reduce(self):
        self.call(dist.reduce, x := self.new(), dst=1)
        return x if self.me == 1 else None  # gloo leaves anything in the others'

    def op_broadcast(self):
        self.call(dist.broadcast, x := self.new(), src=2)
        return x

    def op_all_gather(self):
        self.call(dist.all_gather, parts := self.several(1), x := self.new())
        return parts, x

    def op_all_gather_into_tensor(self):
        self.call(dist.all_gather_into_tensor, whole := self.new(1, SIZE), self.new())
        self.call(dist.all_gather_into_tensor, own := self.new(2, SIZE), own.view(SIZE, self.length)[self.me])
        return whole, own

    def op_reduce_scatter(self):
        self.call(dist.reduce_scatter, x := self.new(), parts := self.several(1))
        return x, parts

    def op_reduce_scatter_tensor(self):
        self.call(dist.reduce_scatter_tensor, x := self.new(), whole := self.new(1, SIZE), ReduceOp.MAX)
        return x, whole

    def op_all_to_all_single(self):
        self.call(dist.all_to_all_single, even := self.new(1, SIZE), self.new(0, SIZE))
        rows = [[(source + 2 * target) % 3 * self.length for target in RANKS] for source in RANKS]
        received = [rows[source][self.me] for source in RANKS]
        self.call(dist.all_to_all_single, uneven := self.new(1, SIZE), self.new(0, SIZE), received, rows[self.me])
        return even, uneven

    def op_gather(self):
        self.call(dist.gather, self.new(), parts := self.several(1) if self.me == 1 else None, dst=1)
        return parts

    def op_scatter(self):
        self.call(dist.scatter, x := self.new(), self.several(1) if self.me == 2 else None, src=2)
        return x

    def op_coalesced(self):
        sums, wholes, parts = self.several(), [self.new(1, SIZE), self.new(2, SIZE)], [self.new(3), self.new(4)]
        for calls in (
            [(dist.all_reduce, x) for x in sums],
            [(dist.all_gather_into_tensor, whole, x) for whole, x in zip(wholes, sums[:2], strict=True)],
            [(dist.reduce_scatter_tensor, x, whole) for x, whole in zip(parts, wholes, strict=True)],
        ):
            with _coalescing_manager(self.group, async_ops=self.is_async) as manager:
                for function, *arguments in calls:
                    function(*arguments, group=self.group)
            manager.wait()
        self.call(dist.all_reduce_coalesced, more := self.several(5))
        return sums, wholes, parts, more

    def op_batch_isend_irecv(self):
        left, right, got = (self.me - 1) % SIZE, (self.me + 1) % SIZE, self.several(1)[:2]
        batch = [(dist.isend, self.new(), right), (dist.irecv, got[0], left)]
        batch += [(dist.irecv, got[1], right), (dist.isend, self.new(2), left)]
        for work in dist.batch_isend_irecv([dist.P2POp(*each, self.group) for each in batch]):
            work.wait()
        return got

    def op_send_and_recv(self):
        x = self.new()
        if self.me:
            assert dist.recv(x, self.me - 1, self.group) == self.me - 1
        if self.me < SIZE - 1:
            dist.send(x, self.me + 1, self.group)
        return x


def compare_operations(rank, forms):
    peer, peers_device = rank.peer_group()
    for (length, dtype, is_async, gaps), name in itertools.product(forms, vars(Calls)):
        if name.startswith("op_"):
            ours = Calls(rank.me, None, rank.device, length, dtype, is_async)
            ours.gaps = gaps
            expected = getattr(Calls(rank.me, peer, peers_device, length, dtype, is_async), name)()
            torch.testing.assert_close(
                getattr(ours, name)(), expected, rtol=0, atol=0, check_device=False,
                msg=lambda text, form=(name, length, dtype, is_async, gaps): f"{form}: {text}",
            )  # fmt: skip


@on_ranks(SIZE)
def case_operations(rank):
    rank.start()
    forms = [(5, torch.float32, False, False), (7, torch.bfloat16, True, False), (1, torch.int64, True, False)]
    compare_operations(rank, [*forms, (20_001, torch.float32, False, False), (3, torch.float64, True, True)])


@on_ranks(SIZE)
def case_operations_beside_gloo_in_one_group(rank):
    rank.start("cpu:gloo,cuda:isomem" if ON_GPU else "cpu:isomem,cuda:gloo", bound=True)
    assert dist.group.WORLD.name() != "undefined" and isomem.torch.team_of().n_pes() == SIZE
    compare_operations(rank, [(5, torch.int32, False, True), (20_001, torch.float32, True, True)])
    dist.all_reduce(x := torch.ones(2))
    assert x.tolist() == [SIZE] * 2
    dist.barrier()


@on_ranks(SIZE, env={"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}, kinds=("cpu", "cuda"))
def case_the_debugging_mode(rank):
    dist.set_debug_level_from_env()
    rank.start()
    rank.check_sum()
    team = isomem.torch.team_of()
    calls = Calls(rank.me, None, rank.device, 4, torch.float32, True)
    same(calls.op_broadcast(), data(2, 0, length=4))
    same(calls.op_batch_isend_irecv()[0], data((rank.me - 1) % SIZE, 0, length=4))
    with raises(RuntimeError, "mismatch between collectives"):
        dist.all_reduce(rank.mine(1 + rank.me))
    rank.meet("told")
    dist.destroy_process_group()
    gc.collect()  # some versions pass no shutdown on in this mode, and the exception's frames hold the group
    with raises(isomem.Error, "destroyed"):
        team.check()


@on_ranks(SIZE)
def case_what_gloo_lacks(rank):
    """Every type with every operation, factors, and parts that are uneven or empty."""
    rank.start()
    me, on_device = rank.me, lambda x: x.clone().to(rank.device)
    values = torch.tensor([[pe + 1, 6, 2 * pe] for pe in RANKS])
    factor = dist._make_nccl_premul_sum
    for op, dtype, expected in (
        (ReduceOp.SUM, torch.int16, values.sum(0)),
        (ReduceOp.SUM, torch.complex64, values.sum(0)),
        (ReduceOp.SUM, torch.bool, values.any(0)),
        (ReduceOp.PRODUCT, torch.bool, values.all(0)),
        (ReduceOp.AVG, torch.float64, values.double().mean(0)),
        (ReduceOp.MAX, torch.float8_e4m3fn, values.amax(0)),
        (ReduceOp.BXOR, torch.int32, values[0] ^ values[1] ^ values[2]),
        (ReduceOp.BOR, torch.uint8, values[0] | values[1] | values[2]),
        (ReduceOp.BAND, torch.int64, values[0] & values[1] & values[2]),
        (factor(0.5), torch.bfloat16, values.sum(0) / 2),
        (factor(on_device(torch.tensor([me + 1.0]))), torch.float32, (values * values[:, :1]).sum(0)),
    ):
        mine, expected = values[me].to(dtype), expected.to(dtype)

        def check(got, wanted=expected):
            same(got.cpu().to(torch.complex128), wanted.to(torch.complex128))

        dist.all_reduce(x := on_device(mine), op)
        check(x)
        dist.all_reduce((strided := on_device(torch.stack([mine, mine], 1)))[:, 0], op, async_op=True).wait()
        check(strided, torch.stack([expected, mine], 1))
        dist.reduce(x := on_device(mine), 1, op)
        check(x, expected if me == 1 else mine)
        dist.reduce_scatter_tensor(x := on_device(mine[:1]), on_device(mine), op)
        check(x, expected[me : me + 1])
        dist.reduce_scatter(x := on_device(mine[:me]), [on_device(part) for part in mine.split([0, 1, 2])], op)
        check(x, expected.split([0, 1, 2])[me])

    def part(source, target, length):
        return on_device(data(source, target, length=length, dtype=torch.int16))

    dist.all_gather(parts := [part(9, 9, pe) for pe in RANKS], part(me, 0, me))
    same(parts, [part(pe, 0, pe) for pe in RANKS])
    dist.all_to_all(parts := [part(9, 9, me) for _ in RANKS], [part(me, pe, pe) for pe in RANKS])
    same(parts, [part(pe, me, me) for pe in RANKS])
    dist.all_gather_coalesced(
        lists := [[part(9, 9, 2), part(9, 9, 3)] for _ in RANKS], [part(me, 0, 2), part(me, 1, 3)]
    )
    same(lists, [[part(pe, 0, 2), part(pe, 1, 3)] for pe in RANKS])
    dist.broadcast(scalar := on_device(torch.tensor(me)), 2)
    assert scalar.item() == 2
    dist.all_reduce(weight := rank.mine().requires_grad_())
    dist.all_reduce(rank.mine(0))
    with torch.inference_mode():
        dist.all_gather(parts := [rank.mine(2)[:1] for _ in RANKS], rank.mine(1), async_op=True).wait()
    assert weight.tolist() == [rank.total] * 4 and [x.item() for x in parts] == [1, 2, 3]
    with _coalescing_manager(device=rank.device, async_ops=True) as manager:
        dist.broadcast(x := rank.mine(), 1)
        dist.reduce(y := rank.mine(), 0, async_op=True)
    manager.wait()
    assert (x[0].item(), y[0].item()) == (2, me + 1 if me else rank.total)
    if hasattr(dist, "gather_single"):
        dist.gather_single(rank.mine(1), whole := rank.mine(SIZE) if me == 1 else None, dst=1)
        assert me != 1 or whole.tolist() == [1, 2, 3]


@on_ranks(SIZE)
def case_outputs_that_overlap_inputs(rank):
    rank.start()
    me, every = rank.me, torch.stack([data(pe, length=2 * SIZE).view(SIZE, 2) for pe in RANKS])
    for call, place, expected in (
        (lambda x: dist.all_gather_into_tensor(x.view(-1), x[0]), ..., every[:, 0]),
        (lambda x: dist.all_gather(list(x), x[0]), ..., every[:, 0]),
        (lambda x: dist.reduce_scatter_tensor(x[0], x.view(-1)), 0, every[:, me].sum(0)),
        (lambda x: dist.reduce_scatter(x[2], list(x)), 2, every[:, me].sum(0)),
        (lambda x: dist.all_to_all_single(x, x), ..., every[:, me]),
        (lambda x: dist.all_to_all(list(x), list(x)), ..., every[:, me]),
        (lambda x: dist.gather(x[0], list(x) if me == 1 else None, 1), ..., every[:, 0] if me == 1 else every[me]),
        (lambda x: dist.scatter(x[0], list(x) if me == 1 else None, 1), 0, every[1, me]),
    ):
        call(x := every[me].clone().to(rank.device))
        same(x[place], expected)


@on_ranks(SIZE, kinds=("cpu", "cuda"))
def case_sparse_tensors_and_objects(rank):
    rank.start()
    me, gloo = rank.me, dist.new_group(backend="gloo")
    for is_async in False, True:
        indices = torch.tensor([[3, 1, 3][:me]], dtype=torch.int64)
        theirs = torch.sparse_coo_tensor(indices, data(me, length=2 * me).view(me, 2), (5, 2))
        ours = theirs.clone().to(rank.device)
        dist.all_reduce(theirs, group=gloo)
        if work := dist.all_reduce(ours, async_op=is_async):
            work.wait()
        same(ours.coalesce(), theirs.coalesce())

    def pass_objects(group):
        gathered, at_root, told, dealt, letter = [None] * SIZE, [None] * SIZE, [me, "x" * me], [None], [{"from": me}]
        dist.all_gather_object(gathered, "x" * me, group)
        dist.gather_object({me}, at_root if me == 1 else None, 1, group)
        dist.broadcast_object_list(told, 2, group)
        dist.scatter_object_list(dealt, ["a", None, (1, 2)] if me == 0 else None, 0, group)
        if me == 0:
            dist.send_object_list(letter, 2, group)
        elif me == 2:
            dist.recv_object_list(letter, 0, group)
        dist.barrier(group)
        dist.barrier(group, async_op=True).wait()
        dist.monitored_barrier(group)
        return gathered, at_root, told, dealt, letter

    assert pass_objects(None) == pass_objects(gloo)


@on_ranks(SIZE, kinds=("cpu",))
def case_tags_and_any_source(rank):
    rank.start()
    me, long = rank.me, 1 << 20
    for group in dist.new_group(backend="gloo"), None:
        if me:
            sends = [dist.isend(torch.full((long,), 10.0 * me + tag), 0, group, tag) for tag in (1, 2, 3)]
            assert all(work.wait() for work in sends)
        else:
            x = torch.empty(long)
            for source, tag in (2, 3), (1, 2), (1, 3), (2, 2):
                dist.recv(x, source, group, tag)
                assert (x == 10 * source + tag).all()
            assert sorted((dist.recv(x, None, group, 1), x[-1].item()) for _ in "ab") == [(1, 11), (2, 21)]
        # Neither waits for its partner before the collective.
        receive = dist.irecv(x := torch.empty(long), (me - 1) % SIZE, group)
        rank.check_sum(group)
        dist.send(rank.mine(long), (me + 1) % SIZE, group)
        receive.wait()
        assert (x == (me - 1) % SIZE + 1).all()


def sum_again(done, group=None):
    """As the hooks of DistributedDataParallel do."""
    return dist.all_reduce(done.value()[0], group=group, async_op=True).get_future().wait()


@on_ranks(2)
def case_works_and_futures(rank):
    rank.start()
    first, second = dist.new_group(), dist.new_group()
    for group in None, first, second:
        rank.check_sum(group)
    if rank.me:
        rank.hear("posted")
    work = dist.all_reduce(x := rank.mine(), async_op=True)
    later = dist.all_reduce(rank.mine(), async_op=True)
    assert rank.me or not work.is_completed()
    again = work.get_future().then(lambda done: sum_again(done, first))
    rank.tell("posted")
    assert again.wait()[0].tolist() == x.tolist() == [6] * 4
    assert later.wait(seconds(30)) and later.is_completed() and later.result()[0].tolist() == [3] * 4
    order = (first, second) if rank.me else (second, first)
    works = [dist.all_reduce(rank.mine(2 if group is first else 3), group=group, async_op=True) for group in order]
    assert all(set(work.get_future().wait()[0].tolist()) == {3} for work in works)
    if rank.me:
        rank.hear("chained")
    chain = dist.all_reduce(rank.mine(), async_op=True).get_future()
    chain = chain.then(sum_again)
    rank.tell("chained")
    assert chain.wait()[0].tolist() == [6] * 4
    dist.group.WORLD.allreduce(x := rank.mine(), ReduceOp.MAX).wait()  # as DistributedDataParallel.join calls it
    assert x.tolist() == [2] * 4


@on_ranks(2, kinds=("cpu",))
def case_it_raises_the_versions_that_gloo_does(rank):
    rank.start()
    gloo = dist.new_group(backend="gloo")
    for call in (
        dist.all_reduce,
        lambda x, group: dist.all_to_all_single(x, x.new_ones(2), group=group),
        lambda x, group: dist.all_gather_into_tensor(x, x.new_ones(1), group=group),
        lambda x, group: dist.reduce_scatter_tensor(x, x.new_ones(4), group=group),
    ):
        call(ours := torch.ones(2), group=None)
        call(theirs := torch.ones(2), group=gloo)
        assert bool(ours._version) == bool(theirs._version)


@on_ranks(2)
def case_bad_arguments_leave_the_group_usable(rank):
    rank.start()
    rank.check_sum()
    x, world = rank.mine(3), dist.group.WORLD
    whole = torch.ones(3, dtype=torch.int32).to(rank.device)

    def in_a_batch():
        with _coalescing_manager(device=rank.device):
            dist.reduce(x, group_dst=5)

    for kind, pattern, call in (
        (ValueError, "cannot split 3 rows into equal parts", lambda: dist.all_to_all_single(x, x.clone())),
        (ValueError, r"cannot split 3 rows into \[4, -1\]", lambda: dist.all_to_all_single(x, x, [4, -1], [1, 2])),
        (ValueError, "output has 3 elements, allowed 3 for each of 2", lambda: dist.all_gather_into_tensor(x, x)),
        (ValueError, "allowed one type", lambda: dist.reduce_scatter_tensor(whole[:1], x[:2])),
        (ValueError, "list of 1 tensors", lambda: dist.all_gather([x], x)),
        (ValueError, "tensor of 1 elements, allowed the 3", lambda: dist.all_gather([x, x], x[:1])),
        (ValueError, "root is rank 2", lambda: dist.broadcast(x, group_src=2)),
        (ValueError, "peer is rank -1", lambda: world.recv([x], -1, 0)),
        (ValueError, "2 tensors or lists", lambda: world.allreduce([x, x])),
        (ValueError, "overlap", lambda: dist.all_to_all([x, x], [x.clone(), x.clone()])),
        (TypeError, "bitwise reduction takes integers", lambda: dist.all_reduce(x, ReduceOp.BOR)),
        (TypeError, "PREMUL_SUM takes floating", lambda: dist.all_reduce(whole, dist._make_nccl_premul_sum(2.0))),
        (ValueError, "root is rank 5", in_a_batch),
    ):
        with raises(kind, pattern):
            call()
        dist.distributed_c10d._world.pg_coalesce_state.clear()  # PyTorch leaves it behind after an exception
        rank.check_sum()
    if ON_GPU:
        with raises(ValueError, "must name its source"):
            dist.recv(x)


@on_ranks(2, kinds=("cpu", "cuda"))
def case_the_profiler_and_fake_tensors(rank):
    rank.start()
    rank.check_sum()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        rank.check_sum()
        dist.broadcast(rank.mine(7), 0, async_op=True).wait()
    names = [event.name for event in profile.events()]
    assert {"c10d::allreduce_", "isomem:allreduce", "isomem:broadcast"} <= set(names), names
    profile.export_chrome_trace(path := f"{rank.folder}/trace-{rank.me}.json")
    with open(path) as trace:
        assert '"Out msg nelems": 7' in trace.read()
    if rank.me == 0:  # so nothing may be sent
        with FakeTensorMode():
            dist.all_reduce(x := torch.ones(4, device=rank.device))
            dist.all_gather_into_tensor(x.new_empty(8), x, async_op=True).wait()
    rank.check_sum()


run(globals())
