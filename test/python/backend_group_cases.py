"""How process groups start, split, fail and end. See ranks.py."""

import os
import signal
import threading
import time

import isomem
import torch
import torch.distributed as dist
from cases import raises, run
from ranks import KIND, ON_GPU, on_ranks, run_ranks, same, seconds
from torch.distributed.distributed_c10d import _abort_process_group

os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # as in any program that goes on after a kernel's error


def sum_and_wait(rank, group=None, count=4):
    """A kernel's error is raised by the call after it."""
    work = dist.all_reduce(x := rank.mine(count), group=group, async_op=True)
    work.wait()
    x.cpu()
    work.wait()


def backend_of(rank, group=None):
    return (group or dist.group.WORLD)._get_backend(rank.device)


@on_ranks(3)
def case_groups_that_overlap_under_gloo(rank):
    rank.start("gloo")
    for ranks in [0, 2], [1], [1, 2], [0, 1]:
        group = dist.new_group(ranks, backend="isomem")
        if rank.me in ranks:
            rank.check_sum(group, sum(ranks) + len(ranks))
            dist.broadcast(x := rank.mine(1), ranks[-1], group)
            team = isomem.torch.team_of(group)
            assert (x.item(), team.my_pe()) == (ranks[-1] + 1, ranks.index(rank.me))
            assert isomem.all_gather(torch.tensor([rank.me]), team=team).tolist() == ranks
    assert not isomem.is_initialized()
    with raises(ValueError, "must be a process group of the backend 'isomem'"):
        isomem.torch.team_of()


@on_ranks(4)
def case_splits(rank):
    rank.start(bound=True)
    me, pair = rank.me, [rank.me % 2, rank.me % 2 + 2]
    groups = [dist.group.WORLD.split_group(pair, timeout=seconds(7), group_name=f"pair-{me}")]  # names may differ
    assert backend_of(rank, groups[0]).options._timeout == seconds(7) != backend_of(rank).options._timeout
    groups += [
        dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])[0],
        dist.new_group(pair, use_local_synchronization=True),
    ]
    if ON_GPU or torch.__version__ >= "2.16":  # before that, PyTorch asks for a GPU
        groups += [dist.split_group(split_ranks=[[0, 2], [1, 3]])]
        if (three := dist.split_group(split_ranks=[[0, 1, 3]])) not in (None, dist.GroupMember.NON_GROUP_MEMBER):
            rank.check_sum(three, 7)
        assert (me == 2) == (three in (None, dist.GroupMember.NON_GROUP_MEMBER))
    for group in groups:
        group.allreduce(x := rank.mine(1)).wait()
        assert (x.item(), group.rank()) == (sum(pair) + 2, me // 2)
    rank.check_sum(dist.new_subgroups(2)[0], 3 if me < 2 else 7)
    if KIND != "shim":
        rank.check_sum(dist.init_device_mesh(rank.device.type, (2, 2)).get_group(0), sum(pair) + 2)


@on_ranks(3, kinds=("cuda", "shim"))
def case_a_split_beside_gloo(rank):
    rank.start("cpu:gloo,cuda:isomem", bound=True)
    group = dist.split_group(split_ranks=[[0, 2], [1]])
    rank.check_sum(group, 2 if rank.me == 1 else 4)
    dist.all_reduce(x := torch.ones(1), group=group)
    assert x.item() == group.size()


@on_ranks(2)
def case_the_world_starts_when_it_is_needed(rank):
    rank.start()
    assert rank.me or (isomem.my_pe(), isomem.n_pes()) == (0, 2)  # which waits for nobody
    rank.check_sum()
    assert not isomem.is_initialized()
    assert isomem.all_reduce(rank.mine(1)).item() == 3
    isomem.WORLD.check()
    assert isomem.is_initialized() != ON_GPU  # a group that has a GPU stands in for the world
    assert isomem.all_reduce(isomem.torch.zeros(1) + 1).item() == 2
    assert isomem.is_initialized()
    dist.destroy_process_group()
    with raises(isomem.Error, "not running"):
        isomem.my_pe()
    rank.start()
    isomem.init()
    dist.destroy_process_group()
    assert isomem.all_reduce(torch.ones(1)).item() == 2


@on_ranks(2)
def case_each_group_has_its_timeout(rank):
    rank.start()
    cold, warm, changed = dist.new_group(timeout=seconds(0.3)), dist.new_group(), dist.new_group()
    rank.check_sum(warm)
    for group in warm, changed:
        group.set_timeout(seconds(0.3))
    if rank.me == 0:
        start = time.monotonic()
        for group in cold, warm:
            with raises(isomem.CollectiveTimeoutError, rf"process group {group.group_name}: .* 0.3 s .*missing PE 1"):
                sum_and_wait(rank, group)
            assert backend_of(rank, group).get_error().name == "TIMEOUT"
        with raises(dist.DistBackendError, "rank 0 .* 0.3 s .* rank 1"):
            dist.recv(rank.mine(), 1, changed)
        assert time.monotonic() - start < 20
    rank.meet("late")
    with raises(dist.DistBackendError, "missing PE 1"):
        sum_and_wait(rank, warm)
    rank.check_sum()


@on_ranks(2)
def case_each_wait_has_its_timeout(rank):
    rank.start()
    rank.check_sum()
    if rank.me == 0:
        work = dist.all_reduce(rank.mine(), async_op=True)
        with raises(TimeoutError, "after 0.2 s in a wait for ALLREDUCE"):
            work.wait(seconds(0.2))
    rank.meet("late")
    if not ON_GPU:  # there it goes on, as with gloo
        work = dist.all_reduce(rank.mine(), async_op=True) if rank.me else work
        assert work.wait() and work.result()[0].tolist() == [3] * 4
        with raises(TimeoutError, "after 0.1 s in a wait for RECV"):
            dist.irecv(rank.mine(), 1 - rank.me).wait(seconds(0.1))
        if rank.me == 0:
            dist.barrier(async_op=True)
    start = time.monotonic()
    dist.destroy_process_group()
    assert time.monotonic() - start < 20


@on_ranks(2, kinds=("cpu",))
def case_a_receive_may_be_posted_early(rank):
    rank.start()
    dist.group.WORLD.set_timeout(seconds(0.2))
    work = dist.irecv(x := rank.mine(), 1 - rank.me)
    time.sleep(0.5)
    rank.meet("late")
    dist.group.WORLD.set_timeout(seconds(60))
    dist.send(rank.mine(), 1 - rank.me)
    assert work.wait() and x.tolist() == [2 - rank.me] * 4


@on_ranks(3)
def case_monitored_barrier_names_the_missing(rank):
    rank.start()
    dist.monitored_barrier(timeout=seconds(30), wait_all_ranks=True)
    if rank.me == 0:
        with raises(RuntimeError, "after 0.2 s .* missing PE 1,2"):
            dist.monitored_barrier(timeout=seconds(0.2))


@on_ranks(2)
def case_mismatches_and_restarts(rank):
    def uneven():
        work = dist.all_to_all_single(x := rank.mine(2 + 2 * rank.me), x.clone(), async_op=True)
        work.wait(), x.cpu(), work.wait()

    def message():
        dist.send(rank.mine(3), 1) if rank.me == 0 else dist.recv(rank.mine(4), 0)
        sum_and_wait(rank)

    for call in lambda: sum_and_wait(rank, count=4 + rank.me), uneven, message:
        rank.start(bound=True)
        with raises(dist.DistBackendError, "mismatch|sends 12 bytes|aborted the team"):
            call()
        dist.destroy_process_group()
    rank.start()
    rank.check_sum()


@on_ranks(2)
def case_an_abort_ends_the_wait(rank):
    rank.start()
    group = dist.new_group()
    rank.check_sum(group)
    if rank.me == 0:
        threading.Timer(0.3, group.abort).start()
        with raises(isomem.AbortedError, "aborted"):
            sum_and_wait(rank, group)
    rank.meet("aborted")
    with raises(dist.DistBackendError, "aborted"):
        for _ in range(2):  # the first may find all that it needs
            sum_and_wait(rank, group)
    _abort_process_group()
    rank.start()
    rank.check_sum()


@on_ranks(2, kinds=("cpu",))
def case_signals(rank):
    def leave(*ignored):
        dist.destroy_process_group()
        raise KeyboardInterrupt

    for turn, (handler, call) in enumerate(
        [
            (signal.default_int_handler, rank.check_sum),
            (signal.default_int_handler, lambda: dist.recv(rank.mine(), 1)),
            (leave, rank.check_sum),
            (leave, lambda: sum_and_wait(rank)),
        ]
    ):
        rank.start()
        if rank.me == 0:
            signal.signal(signal.SIGINT, handler)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            with raises(KeyboardInterrupt, ""):
                call()
        rank.meet(f"interrupted-{turn}")
        if dist.is_initialized():
            dist.destroy_process_group()


@on_ranks(3, kinds=("cpu", "shim"), statuses=[0, -signal.SIGKILL, 0])
def case_the_rest_go_on_after_a_death(rank):
    rank.start(bound=True)
    rank.check_sum()
    rank.meet("alive")
    if rank.me == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with raises(isomem.PeerError, "PE 1"):
        sum_and_wait(rank)
    dist.shrink_group([1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    assert (dist.get_rank(), dist.get_world_size()) == (rank.me // 2, 2)
    rank.check_sum(expected=4)
    dist.destroy_process_group()


@on_ranks(2, kinds=("cpu",))
def case_a_rank_that_leaves_is_named(rank):
    rank.start()
    rank.stays = True
    if rank.me:
        dist.send(rank.mine(), 0)
        return
    same(dist.irecv(x := rank.mine(), 1).get_future().wait(), [torch.full_like(x, 2)])
    with raises(isomem.PeerError, "rank 1 has left"):
        dist.recv(x, 1)
    with raises(isomem.PeerError, "PE 1"):
        rank.check_sum()


@on_ranks(2)
def case_groups_leave_nothing_behind(rank):
    def usage():
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")] + [len(isomem._teams.live_teams)]

    rank.start()
    rank.check_sum()
    counts = []
    for turn in range(6):
        group = dist.new_group()
        sum_and_wait(rank, group)
        (dist.recv if rank.me else dist.send)(rank.mine(), 1 - rank.me, group)
        dist.barrier(group)
        rank.meet(f"used-{turn}")
        (_abort_process_group if turn % 2 else dist.destroy_process_group)(group)
        with raises(dist.DistBackendError, "aborted|destroyed"):
            group.allreduce(rank.mine())
        del group
        time.sleep(0.05)  # its threads end by themselves
        counts.append(usage())
    deadline = time.monotonic() + 10
    while any(now > first for now, first in zip(usage(), counts[0], strict=True)):
        assert time.monotonic() < deadline, counts


@on_ranks(2, kinds=("cuda", "shim"), statuses=[1, 0])
def case_only_a_rank_with_a_bad_result_fails_its_exit(rank):
    rank.start(bound=True)
    rank.stays = True
    if rank.me == 0:
        dist.group.WORLD.set_timeout(seconds(0.2))
        dist.all_reduce(x := rank.mine())
        x.cpu()
        time.sleep(0.3)  # in which the other hears of it
    rank.meet("failed")
    dist.destroy_process_group()


@on_ranks(2, kinds=("cuda", "shim"), env={"TORCH_NCCL_BLOCKING_WAIT": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"})
def case_blocking_waits(rank):
    rank.start(bound=True)
    rank.check_sum()
    with raises(isomem.MismatchError, "mismatch"):
        dist.all_reduce(rank.mine(4 + rank.me))


def fail_in_a_kernel(rank):
    rank.start(bound=True)
    rank.stays = True
    dist.all_reduce(x := rank.mine(4 + rank.me))
    x.cpu()
    os.write(2, b"went on\n")


def case_a_kernels_error_is_never_lost():
    if not ON_GPU:
        return

    def by_default(rank):
        del os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"]
        fail_in_a_kernel(rank)

    errors = run_ranks(fail_in_a_kernel, 2, [1, 1], {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0"})
    assert "went on" in errors and "no call has raised this" in errors, errors
    # Last in this file: MPS refuses new clients for a while after one has ended amid a kernel.
    errors = run_ranks(by_default, 2, [1, 1])
    assert "mismatch" in errors and "went on" not in errors, errors


run(globals())
