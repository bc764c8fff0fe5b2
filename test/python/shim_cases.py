"""The paths for GPU arrays, on the shim."""

import ctypes
import os
import tempfile
from pathlib import Path

import fused
import isomem
import numpy as np
import transfers
from cases import raises, run
from shim_arrays import GPU, DeviceArray, ShimArrays, Tensor, cuda, handle, host_view, synchronize

isomem.init()
me, pes = isomem.my_pe(), isomem.n_pes()
TOTAL = pes * (pes + 1) // 2


def case_a_message_attaches_no_gpu():
    with raises(ValueError, r"x is on a GPU, and none is attached; call isomem.init_gpu\(\) on every PE"):
        isomem.send(Tensor([1], "int32"), me)


def case_the_first_array_attaches_its_gpu():
    x = DeviceArray([me + 1] * 5, "float32")
    cuda("cuCtxSetCurrent", None)
    isomem.all_reduce(x)
    synchronize()
    assert (x.values == TOTAL).all() and x.streams == [1]
    assert isomem.init_gpu() == GPU


def case_collectives():
    stream = handle("cuStreamCreate", 1).value
    for kind in (DeviceArray, Tensor):
        x, gathered, part = kind([me + 1] * pes, "int32"), kind([0] * pes * pes, "int32"), kind([0], "int32")
        out, received = kind([0] * pes, "int32"), kind([0] * pes, "int64")
        isomem.all_gather(x, out=gathered, stream=stream)
        isomem.reduce_scatter(x, out=part, stream=stream)
        isomem.all_to_all_v(x, kind([1] * pes, "int64"), out=out, recv_counts=received, stream=stream)
        isomem.barrier(stream=stream)
        synchronize()
        assert gathered.values.tolist() == [pe + 1 for pe in range(pes) for _ in range(pes)]
        assert part.values == TOTAL and (received.values == 1).all() and (out.values == np.arange(pes) + 1).all()
        assert gathered.streams == ([stream] if kind is DeviceArray else [])


def case_a_graph_captures_the_current_stream():
    x, stream, graph = Tensor([1] * 9, "float16"), handle("cuStreamCreate", 1), ctypes.c_void_p()
    Tensor.stream = stream.value
    cuda("cuStreamBeginCapture_v2", stream, 0)
    isomem.all_reduce(x)
    cuda("cuStreamEndCapture", stream, ctypes.byref(graph))
    Tensor.stream = None
    synchronize()
    assert (x.values == 1).all()
    executable = handle("cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
    for _ in range(3):
        cuda("cuGraphLaunch", executable, stream)
    synchronize()
    assert (x.values == pes**3).all()


def case_symmetric_arrays():
    symmetric = isomem.zeros(3000, "int32", "cuda")
    assert symmetric.device == f"cuda:{GPU}" and symmetric.__dlpack_device__() == (2, GPU)
    address, view = symmetric.address, host_view(symmetric, symmetric.address, 3000, "int32")
    view += me + 1
    isomem.barrier()
    assert (host_view(None, symmetric.on_pe(0).address, 3000, "int32") == 1).all()
    isomem.barrier()
    isomem.all_reduce(symmetric)
    synchronize()
    assert (view == TOTAL).all()
    del symmetric, view
    isomem.collect()
    assert isomem.empty(3000, "int32", GPU).address == address
    if team := isomem.WORLD.split([pes - 1]):
        assert isomem.empty(8, device="cuda", team=team).team is team
        team.destroy()


def case_gemm():
    a, b = np.arange(16).reshape(2, 8) % 3, np.arange(64).reshape(8, 8) % 5
    out = Tensor(np.zeros((2, 8)), "float16")
    isomem.gemm_all_reduce(Tensor(a * (me + 1), "float16"), Tensor(b, "float16"), Tensor([3] * 8, "float16"), out=out)
    synchronize()
    assert (out.values == a @ b.T * TOTAL + 3).all()
    with raises(TypeError, "allowed float16 or bfloat16 on a GPU"):
        isomem.gemm_all_reduce(Tensor(a, "float32"), Tensor(b, "float32"), out=Tensor(a, "float32"))


def case_fused_calls():
    for dtype, shape in ("float16", (3, 136)), ("float32", (2, 1, 7)), ("float16", (0, 8)):
        fused.check_norms(ShimArrays(dtype), shape)
    for rows, n, k in ((1, 3), 8, 16), ((0,), 8, 8), ((2,), 0, 8), ((2,), 8, 0):
        fused.check_gemms(ShimArrays("float16"), rows, n, k)
    fused.check_refusals(ShimArrays("float16"))
    a, out = Tensor(np.ones((pes, 8)), "float32"), Tensor(np.ones((1, pes)), "float32")
    with raises(TypeError, "allowed float16 or bfloat16 on a GPU"):
        isomem.gemm_reduce_scatter(a, a, out=out)


class SymmetricArrays(ShimArrays):
    def new(self, values, dtype=None):
        array = self.view(isomem.empty(np.shape(values), dtype or self.dtype, self.device))
        array.values[...] = values
        return array


def case_messages_rooted_calls_and_groups():
    for arrays in ShimArrays("float16"), SymmetricArrays("float32"):
        transfers.check_all(arrays, isomem.WORLD)
    x, got = DeviceArray([me], "int16"), DeviceArray([9], "int16")
    stream = handle("cuStreamCreate", 1).value
    isomem.exchange([(x, (me + 1) % pes)], [(got, (me - 1) % pes)], stream=stream)
    with isomem.Group(stream=stream) as group:
        group.broadcast(x, pes - 1)
    synchronize()
    assert (got.values, x.values) == ((me - 1) % pes, pes - 1) and got.streams == [stream] and x.streams == [stream] * 2


def case_moe():
    types = {"token_dtype": "float16", "expert_dtype": "float16", "sum_dtype": "float32"}
    router = isomem.Router(experts=pes, top_k=1, hidden=8, max_tokens=2, scales=1, device="cuda", **types)
    tokens, out = Tensor(np.arange(16).reshape(2, 8) + me, "float16"), Tensor(np.zeros((2, 8)), "float32")
    router.dispatch(tokens, Tensor([[0], [pes - 1]], "int64"), scales=Tensor([[me], [me]], "float32"))
    router.combine(router.rows, out=out)
    synchronize()
    assert (out.values == tokens.values).all()
    assert me or (host_view(None, router.scales.address, pes, "float32") == np.arange(pes)).all()
    with raises(ValueError, "the router is on the GPU, but tokens is not"):
        router.dispatch(tokens.values, np.zeros((2, 1), int))


def case_tune():
    heard = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "tuning")
        what = {"collectives": ["all_gather"], "dtypes": ["float32"], "buffers": "symmetric", "max_bytes": 1024}
        isomem.tune(**what, seconds=0.2, file=file, progress=lambda done, total: heard.append((done, total)))
        assert heard[-1][0] == heard[-1][1] > 0 and file.exists() == (me == 0)
    with raises(ValueError, "collectives has 'scan', allowed all_reduce"):
        isomem.tune(collectives=["scan"])


def case_bad_arguments():
    x = Tensor([1.0], "float32")
    for kind, pattern, call in (
        (ValueError, f"out is on the CPU, but x is on cuda:{GPU}", lambda: isomem.all_reduce(x, out=np.float32([1]))),
        (
            ValueError,
            f"x is on cuda:9, but this PE uses cuda:{GPU}",
            lambda: isomem.all_reduce(DeviceArray(1, "i4", 9)),
        ),
        (ValueError, "device is cuda:9, but this PE uses", lambda: isomem.empty(1, device="cuda:9")),
        (TypeError, "stream is 'default', allowed", lambda: isomem.all_reduce(x, stream="default")),
        (ValueError, "no handle of a CUDA stream", lambda: isomem.all_reduce(x, stream=-1)),
    ):
        with raises(kind, pattern):
            call()


def disagree(team=isomem.WORLD):
    isomem.all_reduce(Tensor([1] * 8, "float32" if me else "int32"), team=team)
    synchronize()


def case_a_kernels_error_is_raised_if_asked():
    isomem.init(kernel_errors="raise")
    team = isomem.WORLD.split(range(pes))
    with raises(isomem.MismatchError, "int32.*float32|float32.*int32"):
        disagree(team)
        isomem.all_reduce(Tensor([1], "float32"), team=team)
    team.destroy()
    x = isomem.all_reduce(Tensor([1], "float32"))
    synchronize()
    assert x.values == pes


def case_counts_that_run_past_x():
    isomem.init(kernel_errors="raise")
    team, out = isomem.WORLD.split(range(pes)), Tensor([0] * 8 * pes, "int32")
    with raises(ValueError, "ends at element 16 of src, which has 8"):
        counts = Tensor([8] * pes, "int64")
        received = Tensor([0] * pes, "int64")
        isomem.all_to_all_v(Tensor([1] * 8, "int32"), counts, out=out, recv_counts=received, team=team)
        synchronize()
        team.check()
    team.destroy()
    assert not out.values.any()


def case_the_errors_of_autograds_tickets_are_explained():
    """These are the calls of isomem/torch/_tickets.py, whose tensors the shim cannot hold."""

    def reduce(op):
        isomem.all_reduce(Tensor([1] * 13, "uint64"), op, out=Tensor([0] * 13, "uint64"), team=team)

    def send_nothing(count):
        nothing, counts, received = Tensor([], "int64"), Tensor([count] * pes, "int64"), Tensor([0] * pes, "int64")
        nothing.address = 0
        isomem.all_to_all_v(nothing, counts, out=nothing, recv_counts=received, team=team)

    isomem.init(kernel_errors="raise")
    for pattern, call in (
        ("backward passes of different calls", lambda: send_nothing(-7654321012345 * me)),
        ("only some PEs are in the backward pass", lambda: reduce("min") if me else send_nothing(0)),
        ("only some PEs record", lambda: reduce("max") if me else send_nothing(0)),
    ):
        team = isomem.WORLD.split(range(pes))
        reduce("max"), reduce("min"), send_nothing(0), synchronize(), team.check(), isomem.barrier()
        with raises(isomem.MismatchError, pattern):
            call(), synchronize(), team.check()
        team.destroy()


def a_kernels_error_ends_the_job():
    disagree()
    os.write(1, b"went on\n")


def an_error_that_no_call_raised_fails_the_exit():
    isomem.init(kernel_errors="raise")
    disagree()


run(globals())
