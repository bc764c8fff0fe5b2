"""isomem.triton among 2 or more PEs: on a GPU if ISOMEM_TEST_DEVICE is cuda, and otherwise interpreted on the shim."""

import contextlib
import os
import runpy
import threading
import time
import types
from pathlib import Path

ON_GPU = os.environ.get("ISOMEM_TEST_DEVICE") == "cuda"
if not ON_GPU:
    from triton_on_shim import GPU, synchronize

# ruff: noqa: E402
import isomem
import isomem.torch
import torch
import triton
import triton_kernels as kernels
from cases import raises, run
from isomem.triton import Context

isomem.init(kernel_errors="raise")
me, pes = isomem.my_pe(), isomem.n_pes()
following, previous = (me + 1) % pes, (me - 1) % pes
DEVICE = "cpu"
if ON_GPU:
    GPU, synchronize = me % torch.cuda.device_count(), torch.cuda.synchronize
    DEVICE = f"cuda:{GPU}"
    torch.cuda.set_device(GPU)
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=DEVICE))
isomem.init_gpu(GPU)
isomem.WORLD.set_timeout(30)
EXAMPLE = Path(__file__).resolve().parents[2] / "examples/triton_gather_matmul.py"


def symmetric(shape, dtype=torch.int64):
    return isomem.torch.zeros(shape, dtype, DEVICE)


def private(shape, dtype=torch.int64):
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def settle():
    synchronize()
    isomem.barrier()


def case_peer_pointers_follow_the_team():
    backwards = isomem.WORLD.split(list(reversed(range(pes))))
    inbox, rank = symmetric((pes, 512), torch.int32), pes - 1 - me
    kernels.greet[(1,)](Context(backwards), inbox, (rank + 1) % pes)
    settle()
    expected = private((pes, 512), torch.int32)
    expected[(rank - 1) % pes] = pes
    expected[(rank - 1) % pes, 0] = (rank - 1) % pes
    assert torch.equal(inbox, expected)
    backwards.destroy()


def case_puts_and_gets_of_any_length_and_alignment():
    most = 2 * 16384 + 1027
    data = [((torch.arange(most) * 7 + pe) % 251 + 1).to(DEVICE, torch.uint8) for pe in range(pes)]
    shared, back = symmetric(most + 8, torch.uint8), private(most + 8, torch.uint8)
    for count, shift in (0, 0), (1, 3), (1025, 1), (16384, 0), (most, 5):
        shared.zero_(), back.zero_()
        settle()
        kernels.transfer[(1,)](Context(), shared[shift:], data[me], count, following, 1)
        settle()
        kernels.transfer[(1,)](Context(), back[2:], shared[shift:], count, following, 0)
        settle()
        for got, start, sender in (shared, shift, previous), (back, 2, me):
            expected = torch.zeros_like(got)
            expected[start : start + count] = data[sender][:count]
            assert torch.equal(got, expected), (count, shift)


def case_signals_set_and_add():
    signals = symmetric(3)
    kernels.notify[(1,)](Context(), signals[2:], me + 5, following, 0)
    for pe in range(pes):
        kernels.notify[(3,)](Context(), signals, me + 1, pe, 1)
    total = 3 * pes * (pes + 1) // 2
    kernels.await_then_forward[(1,)](Context(), signals, total)
    assert signals[:2].tolist() == [total, 1]
    settle()
    assert signals[2] == previous + 5


def case_comparisons_follow_the_type():
    word = symmetric(1).fill_(-1)
    kernels.compare[(1,)](Context(), word, word.view(torch.uint64))
    synchronize()
    isomem.WORLD.check()


def pass_round_the_ring(way):
    programs, rounds = (Context().max_programs(), 500) if ON_GPU else (2, 3)
    inbox, signals = symmetric(programs * 4096, torch.int32), symmetric(2 * programs)
    outbox, done, wrong = (private(count, torch.int32) for count in (programs * 4096, programs, 1))

    def launch():
        kernels.ring[(programs,)](Context(), inbox, outbox, signals, done, wrong, rounds, way, num_warps=8)

    launch()
    if ON_GPU:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            launch()
    for _ in range(3):
        graph.replay() if ON_GPU else launch()
    settle()
    assert wrong.item() == 0 and signals.tolist() == [4 * rounds] * (2 * programs), (wrong, signals)


def case_a_signal_vouches_for_a_put_in_graphs_too():
    pass_round_the_ring("put")


def case_a_signal_vouches_for_tensor_descriptors():
    pass_round_the_ring("tma")


def case_a_tensor_names_its_peers_copies():
    if not ON_GPU:  # torch_cases.py has it on the CPU
        return
    x = symmetric((4, 6), torch.bfloat16)
    isomem.torch.on_pe(x[1:, 2], following).fill_(me + 1)
    settle()
    assert x[:, 2].tolist() == [0] + [previous + 1] * 3 and x.sum() == 3 * (previous + 1)


@contextlib.contextmanager
def failing(team, kind, pattern):
    """The block's kernel fails. Then the error sticks, in launches too, and the GPU and the world still work."""
    context = Context(team)
    isomem.barrier()  # a PE cannot make a context once another has failed the team
    yield context
    synchronize()
    with raises(kind, pattern):
        team.check()
    with raises(kind, pattern):
        kernels.notify[(1,)](context, private(1), 1, 0, 0)
    team.destroy()
    with raises(isomem.Error, "destroyed"):
        context.data_ptr()
    assert (private(1) + 1).item() == 1
    isomem.barrier()


def case_bad_arguments_are_named_and_touch_nothing():
    inbox, signals = symmetric((1, 512), torch.int32), symmetric(2)
    shared, own = symmetric(64, torch.uint8), private(64, torch.uint8) + 1
    own_signals = private(2)
    null = types.SimpleNamespace(dtype=torch.uint8, data_ptr=lambda: 0)
    askew = types.SimpleNamespace(dtype=torch.int64, data_ptr=lambda: signals.data_ptr() + 4)
    outside = r"is 0x[0-9a-f]+, and \d+ bytes there are not symmetric"
    mistakes = [
        ("put: .* pe is 1, allowed 0..0", kernels.transfer, shared, own, 8, 1, 1),
        ("get: .* pe is -1, allowed 0..0", kernels.transfer, own, shared, 8, -1, 0),
        ("put: .* count is -1, allowed 0", kernels.transfer, shared, own, -1, 0, 1),
        ("put: .* dest " + outside, kernels.transfer, own, shared, 8, 0, 1),
        ("get: .* source " + outside, kernels.transfer, shared, own, 8, 0, 0),
        ("put: .* dest .* 8 bytes overlap the source", kernels.transfer, shared[4:], shared, 8, 0, 1),
        ("put: .* source is null", kernels.transfer, shared, null, 8, 0, 1),
        ("put: .* dest " + outside, kernels.transfer, shared, own, 1 << 50, 0, 1),
        ("signal: .* sig .* not aligned to 8 bytes", kernels.notify, askew, 1, 0, 0),
        ("signal: .* pe is 99, allowed 0..0", kernels.notify, signals, 1, 99, 0),
        ("signal: .* sig " + outside, kernels.notify, own_signals, 1, 0, 1),
        ("wait_until: .* sig " + outside, kernels.await_then_forward, own_signals, 1),
        ("peer_ptr: .* pe is 64, allowed 0..0", kernels.greet, inbox, 64),
        ("peer_ptr: .* ptr " + outside, kernels.greet, private(512, torch.int32), 0),
    ]
    for pattern, kernel, *arguments in mistakes:
        with failing(isomem.WORLD.split(color=me), isomem.InvalidArgumentError, "isomem.triton." + pattern) as context:
            kernel[(3,)](context, *arguments)
        assert not shared.any() and own.all() and not signals.any() and not own_signals.any(), pattern
    with raises(ValueError, "per_sm is 0, allowed 1..32"):
        Context().max_programs(0)
    with raises(TypeError, "allowed an isomem.Team"):
        Context(0)


def case_a_missing_signal_times_out_here_and_ends_the_peers_waits():
    signals, team = symmetric(2), isomem.WORLD.split(list(range(pes)))
    signals[0] = 3
    # The peers may first hear of it from their kernels or from their hosts. Either way they quote PE 0.
    address = f"{signals.data_ptr():#x}" if me == 0 else "0x[0-9a-f]+"
    cause = r"PE 0: isomem.triton.wait_until: timeout after 2 s \(shmemx_team_set_timeout\) in a kernel, "
    awaited = f"waiting for the value at {address} to be >= 7; it is 3"
    with failing(team, isomem.CollectiveTimeoutError, cause + awaited) as context:
        settle()
        team.set_timeout(2 if me == 0 else 30)
        start = time.monotonic()
        kernels.await_then_forward[(Context().max_programs(),)](context, signals, 7)
        synchronize()
        assert (2 if me == 0 else 0) <= time.monotonic() - start < 20
    assert signals[1] == 0, "a signal went out after the error"


def case_a_graph_follows_the_timeout_of_the_moment():
    if not ON_GPU:
        return
    signals, team = symmetric(2), isomem.WORLD.split(color=me)
    with failing(team, isomem.CollectiveTimeoutError, "timeout after 0.2 s .* to be >= 1; it is 0") as context:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kernels.await_then_forward[(2,)](context, signals, 1)
        team.set_timeout(0.2)
        graph.replay()


def case_abort_ends_a_wait():
    signals, team = symmetric(2), isomem.WORLD.split(color=me)
    team.set_timeout(None)
    with failing(team, isomem.AbortedError, "abort") as context:
        (timer := threading.Timer(0.5, team.abort)).start()
        kernels.await_then_forward[(2,)](context, signals, 1)
        synchronize()
        timer.join()


def case_a_pe_that_leaves_a_team_that_stands_alone_ends_a_wait():
    team = isomem.WORLD.split(list(range(pes)))
    alone = team.shrink()
    team.destroy()
    context = Context(alone)
    signals = isomem.torch.empty(2, torch.int64, DEVICE, team=alone).zero_()
    settle()
    kernels.notify[(1,)](context, signals, me + 1, following, 0)
    settle()
    assert signals[0] == previous + 1
    if me != 0:
        kernels.await_then_forward[(1,)](context, signals, 1000)
        synchronize()
        with raises(isomem.PeerError, "PE 0 is needed, but .* to be >= 1000"):
            alone.check()
    del signals
    alone.destroy()
    isomem.barrier()


def links_without_atomics():
    """With ISOMEM_SHIM_ATOMICS=0."""
    signals, team = symmetric(1), isomem.WORLD.split(list(range(pes)))
    kernels.notify[(1,)](Context(), signals, 5, me, 1)
    with failing(team, isomem.Error, "signal: .* pe is 1, and the links .* carry no atomics") as context:
        if me == 0:
            kernels.notify[(1,)](context, signals, 1, 1, 1)
        with contextlib.suppress(isomem.Error):
            isomem.barrier(team)
    assert signals.item() == 5


def two_machines():
    """With SHMEMX_TEST_MACHINES=01."""
    with raises(isomem.UnsupportedError, f"PE {1 - me} of team .* is on another machine"):
        Context()
    signals = symmetric(1)
    kernels.notify[(1,)](Context(isomem.WORLD.split(color=me)), signals, 5, 0, 0)
    assert signals.item() == 5


def case_the_examples_kernel():
    example = runpy.run_path(str(EXAMPLE))
    b = torch.randn(256, 128, generator=torch.Generator().manual_seed(me)).to(DEVICE, torch.float16)
    layer = example["Layer"](256, b, Context().max_programs() if ON_GPU else 1)  # interpreted programs run in turn
    for seed in range(3):
        assert example["error_of"](layer, layer.overlapped, seed) <= example["TOLERANCE"]
    settle()


run(globals())
