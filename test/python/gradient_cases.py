"""Gradients, on the device that ISOMEM_TEST_DEVICE names. Needs two ranks or more."""

import contextlib
import functools
import gc
import io
import weakref

import isomem
import isomem.torch.functional as F
import torch
from cases import raises, run
from derivatives import EPS, Call, Trial, check, compiled, every_call, me, model_of, norm, pes, products, team, to_all
from isomem import _core
from tensors import DEVICE, ON_GPU, Tensors
from torch.autograd import forward_ad
from torch.nn.functional import gelu, linear
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

SHAPE = 2 * pes, 16
TYPE = torch.bfloat16 if ON_GPU else torch.float32  # one that every call takes


def trials(calls, dtype=TYPE, **options):
    return [Trial(call, dtype, **options) for call in calls]


def named(*names, shape=SHAPE):
    calls = {call.name: call for call in every_call(TYPE, shape)}
    return [calls[name] for name in names]


def leaf(value=1.0):
    return torch.full(SHAPE, value, dtype=TYPE, device=DEVICE, requires_grad=True)


def same(got, value):
    torch.testing.assert_close(got, torch.full_like(got, value), rtol=0, atol=0)


def case_every_call_in_every_type():
    for dtype in torch.float64, torch.float32, torch.bfloat16, torch.float16:
        check(trials(every_call(dtype, SHAPE), dtype))


def case_odd_and_empty_shapes():
    for shape, n in ((pes, 3, 37), 5), ((0, 8), 8), ((pes, 0, 8), 0):
        check(trials(every_call(TYPE, shape, n)))
    check(trials([*products((pes,), 8, 0), *products((64 * pes,), 136, 72)], torch.bfloat16))
    a, b = (2 * pes,), (3, 2 * pes)
    vector = Call(
        "a vector", (a, b), functools.partial(F.all_gather_gemm, team=team), lambda a, b: a @ b.transpose(1, 2)
    )
    scalar = Call("a scalar", ((),), functools.partial(F.all_gather, team=team), to_all)
    strided = Call("strides", (b,), lambda x: F.all_reduce(x.T, team=team).T, lambda x: to_all(x.sum(0)))
    check(trials([vector, scalar, strided]))
    assert not F.all_reduce(torch.ones(3, dtype=torch.int32, device=DEVICE)).requires_grad


def some_are_frozen(pe, index):
    """On PE 0, all are."""
    return pe == 0 or (pe + index) % 2 == 0


def case_pes_differ_in_what_requires_a_gradient():
    calls = [call for call in every_call(TYPE, SHAPE) if not call.name.startswith("isomem.")]
    check(trials(calls, frozen=some_are_frozen))


def case_second_derivatives():
    for dtype in torch.float64, TYPE:
        for trial in trials(every_call(dtype, SHAPE), dtype):
            mine, total = trial.forward(power=2)
            found = torch.autograd.grad(mine, trial.inputs, create_graph=True)
            wholes = torch.autograd.grad(total, trial.all, create_graph=True)
            mine, total = trial.losses(found, wholes, trial.shared)
            F.tie(mine, *trial.inputs).backward()
            for each in trial.inputs:
                each.grad = torch.zeros_like(each) if each.grad is None else each.grad
            trial.compare_gradients(total, 16)


def case_compiled():
    calls = every_call(TYPE, SHAPE)
    check(trials(calls), compiled(model_of(calls), "aot_eager"))
    calls = named("all_reduce prod", "a skewed all_to_all_v", "isomem.all_reduce", "all_gather_gemm", "norm", "copy")
    for backend in "eager", "inductor":
        check(trials(calls), compiled(model_of(calls), backend))


def case_compiled_with_dynamic_sizes_and_frozen_inputs():
    names = "broadcast", "all_to_all", "split", "reduce_scatter with a factor", "gemm_reduce_scatter", "norm"
    model = compiled(model_of(named(*names)), "aot_eager", dynamic=True)
    for rows in 2 * pes, 3 * pes:
        check(trials(named(*names, shape=(rows, 16)), frozen=some_are_frozen), model)
    model = compiled(lambda x, number: F.all_reduce(x, factor=number), "aot_eager", dynamic=True)
    for number in 0.5, -2.0, 3:
        model(x := leaf(), number).sum().backward()
        same(x.grad, number * pes)


def case_a_compiled_call_writes_its_input():
    model = compiled(lambda x: isomem.all_reduce(x) is x, "aot_eager")
    whole = (x := leaf()) * 1
    assert model(whole[1:])
    whole.sum().backward()
    same(x.grad[:1], 1)
    same(x.grad[1:], pes)
    with raises(ValueError, "x requires a gradient"):
        compiled(isomem.all_reduce, "aot_eager")(x)


def case_one_pe_compiles():
    calls = named("all_gather", "replicated norm", "isomem.reduce", "a line", "copy_gemm")
    check(trials(calls), model_of(calls) if me else compiled(model_of(calls), "aot_eager"))


def case_a_backward_pass_inside_a_compiled_function():
    def step(x):
        F.all_reduce_rms_norm(F.all_gather(x), x[0].detach())[1].sum().backward()

    compiled(step, "aot_eager", fullgraph=False)(x := leaf())
    same(x.grad, pes * pes)


def mlp(x, up, down, bias, gain, sequence_parallel):
    """A block that ends in a norm. x is replicated, and so is the result."""
    if sequence_parallel:
        x = F.split(x, team=team)
        hidden = gelu(F.all_gather_gemm(x, up, team=team))
        x = x + F.gemm_reduce_scatter(hidden, down, F.copy(bias, team=team), team=team)
        return F.all_gather(norm(x, F.copy(gain, team=team))[0], replicated=True, team=team)
    hidden = gelu(F.copy_gemm(x, up, team=team))
    return F.all_reduce_rms_norm(linear(hidden, down), gain, x + bias, EPS, replicated=True, team=team)[0]


def mlp_on_one_pe(x, up, down, bias, gain):
    return norm(x + linear(gelu(linear(x, up.flatten(0, 1))), torch.cat(list(down), 1), bias), gain)[0]


def blocks(wrap=lambda function: function):
    shapes = SHAPE, (8, 16), (16, 8), (16,), (16,)
    functions = (functools.partial(mlp, sequence_parallel=choice) for choice in (False, True))
    return [Call("a block", shapes, wrap(function), mlp_on_one_pe, (0, 3, 4), True) for function in functions]


@contextlib.contextmanager
def counting(*names):
    made, functions = [], {name: getattr(_core, name) for name in names}
    for name, function in functions.items():
        setattr(_core, name, lambda *given, name=name, function=function: made.append(name) or function(*given))
    try:
        yield made
    finally:
        vars(_core).update(functions)


def case_tensor_and_sequence_parallelism():
    for trial, fused in zip(trials(blocks()), ("gemm_all_reduce", "gemm_reduce_scatter"), strict=True):
        mine, total = trial.forward()
        with counting("gemm_all_reduce", "gemm_reduce_scatter") as made:
            mine.backward()
        trial.compare_gradients(total, 8)
        assert made == [fused]
    y = F.all_reduce(x := leaf(), replicated=True)
    with counting("all_reduce", "all_to_all_v") as made:
        y.sum().backward()
    same(x.grad, 1)
    assert not made


def case_autocast():
    x, weight = torch.ones(SHAPE, device=DEVICE), torch.ones(8, 16, device=DEVICE, requires_grad=True)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        y = F.gemm_all_reduce(x, weight, replicated=True)
    y.sum().backward()
    assert (y.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32)
    same(y, 16 * pes)
    same(weight.grad, len(x))


def uneven_region(x):
    """Only some PEs' own work saves a tensor after the calls, and a checkpoint repeats no more than it must."""
    y = F.all_reduce(F.all_reduce(x * 2, replicated=True) + x)
    return y.abs() if me % 2 else y


def case_checkpoints():
    def policy(context, operator, *arguments, **named):
        is_product = operator is torch.ops.aten.mm.default
        return CheckpointPolicy.MUST_SAVE if is_product else CheckpointPolicy.PREFER_RECOMPUTE

    selective = {"use_reentrant": False, "context_fn": lambda: create_selective_checkpoint_contexts(policy)}
    for options in {"use_reentrant": False}, {"use_reentrant": True}, selective:
        calls = blocks(lambda function, options=options: functools.partial(checkpoint, function, **options))
        for trial in trials(calls):
            mine, total = trial.forward()
            mine.backward()
            trial.compare_gradients(total, 8)

    trial = trials(calls := blocks(lambda function: functools.partial(checkpoint, function, use_reentrant=False)))[0]
    mine, total = trial.forward(compiled(calls[0].mine, "aot_eager")(*trial.inputs))
    mine.backward()
    trial.compare_gradients(total, 8)

    def twice(x):
        return checkpoint(uneven_region, checkpoint(uneven_region, x, use_reentrant=False), use_reentrant=False)

    for model in twice, compiled(twice, "aot_eager"):
        model(x := leaf()).sum().backward()
        same(x.grad, (3 * pes) ** 2)


def case_nothing_is_kept_that_need_not_be():
    gc.disable()
    for function in (
        F.all_reduce,
        lambda x: F.gemm_reduce_scatter(x, x.detach()[:2].clone()),
        lambda x: checkpoint(F.all_gather_gemm, x * 1, leaf(), use_reentrant=False),
    ):
        watched = weakref.ref(x := leaf() * 2)
        y = function(x)
        del x
        assert watched() is None
        y.sum().backward()
    watched = weakref.ref(F.all_reduce_rms_norm(leaf(), leaf()[0])[1])
    assert watched() is None
    gc.enable()


def two_results(x, on):
    return F.all_reduce(x * 1, team=on), F.all_reduce(x * 100, team=on)


def case_results_that_only_some_pes_use():
    def model(x):
        results = two_results(x, team)
        return F.tie(results[min(me, 1)].sum(), *results)

    for each in model, compiled(model, "aot_eager"):
        each(x := leaf()).backward()
        torch.testing.assert_close(x.grad, torch.full_like(x, 1 + 100 * (pes - 1)))


@contextlib.contextmanager
def a_mismatch(pattern):
    doomed = team.split(range(pes))
    with raises(isomem.MismatchError, pattern):
        yield doomed
        Tensors("float32").wait()
        doomed.check()
    Tensors("float32").wait()
    isomem.barrier()
    doomed.destroy()


def case_backward_passes_that_differ_are_an_error():
    def uses_another(x, on):
        return two_results(x, on)[min(me, 1)]

    def calls_twice(function):
        return lambda x, on: [function(x, team=on), function(x, team=on)][min(me, 1)]

    for model in (
        uses_another,
        compiled(uses_another, "aot_eager"),
        calls_twice(torch.compile(F.all_gather, backend="aot_eager")),
        calls_twice(functools.partial(checkpoint, F.all_reduce, use_reentrant=False)),
        calls_twice(functools.partial(F.send_recv, dest=(me + 1) % pes, source=(me - 1) % pes)),
    ):
        with a_mismatch("in the backward passes of different calls") as on:
            model(leaf(), on).sum().backward()
    with a_mismatch("only some PEs are in the backward pass") as on:
        y = F.all_reduce(leaf(), team=on)
        y.sum().backward() if me else F.all_reduce(leaf(), team=on)
    with a_mismatch("only some PEs record a call") as on:
        for _ in range(2):
            isomem.all_gather(leaf().requires_grad_(me > 0), team=on)


def case_micro_batches_in_any_order():
    inputs = [leaf() for _ in range(3)]
    losses = [F.all_gather(x * (index + 1)).sum() for index, x in enumerate(inputs)]
    F.all_reduce(leaf())  # no PE uses it
    for index in 1, 0, 2, 1:
        losses[index].backward(retain_graph=True)
    for x, value in zip(inputs, (1, 4, 3), strict=True):
        same(x.grad, value * pes)


def case_refusals():
    x, weight = leaf(), leaf()[0].detach()
    with counting("all_reduce_rms_norm", "gemm_all_reduce", "all_to_all_v") as made:
        for kind, pattern, call in (
            (TypeError, "isomem.all_reduce: x is of type list", lambda: F.all_reduce([1.0])),
            (TypeError, "isomem.gemm_all_reduce: b is of type NoneType", lambda: F.gemm_all_reduce(x, None)),
            (TypeError, "factor is '2'", lambda: F.all_reduce(x, factor="2")),
            (ValueError, f"isomem.split: x has .* a multiple of {pes} rows", lambda: F.split(x[1:])),
            (ValueError, f"isomem.all_to_all: x has .* a multiple of {pes} rows", lambda: F.all_to_all(x[1:])),
            (ValueError, "rows is -1", lambda: F.all_to_all_v(x, [0] * pes, -1)),
            (ValueError, "stream must be None", lambda: isomem.all_gather(x, stream=0)),
            (ValueError, "x requires a gradient", lambda: isomem.all_reduce(x[0])),
            (ValueError, "x requires a gradient", lambda: isomem.all_reduce(x * 1, out=torch.empty_like(x))),
        ):
            with raises(kind, pattern):
                call()
        assert not made
    if me == 0:  # had it sent anything, the next call would pair up with that
        with raises(ValueError, "op is 'mean'"):
            F.all_reduce(x, "mean")
    with forward_ad.dual_level():
        same(isomem.all_gather(weight), 1)
        dual = forward_ad.make_dual(weight, weight.clone())
        with raises(ValueError, "x has a tangent"):
            isomem.all_gather(dual)
        with raises(NotImplementedError, "jvp"):
            F.all_gather(dual)
    out, rows = F.all_reduce_rms_norm(x, weight)
    rows += 1
    with raises(RuntimeError, "modified by an inplace operation"):
        out.sum().backward()
    for mode in torch.no_grad, torch.inference_mode:
        with mode(), counting("all_reduce") as made:
            for function in F.all_reduce, compiled(F.all_reduce, "aot_eager"):
                assert not function(x).requires_grad
        assert len(made) == 2


def case_export():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(leaf().detach())

        def forward(self, x):
            F.all_gather(x)
            return isomem.all_reduce(x * self.weight)

    x = leaf(2.0).detach()
    for strict in False, True:
        torch.export.save(torch.export.export(Layer(), (x,), strict=strict), file := io.BytesIO())
        module = (program := torch.export.load(file)).module()
        with counting("all_gather") as made:
            module(x).sum().backward()
        same(module.weight.grad, 2 * pes)
        assert len(made) == 1
    module = program.run_decompositions({}).module()
    with torch.no_grad(), counting("all_gather") as made:
        same(module(x), 2 * pes)
    assert len(made) == 1
    with raises(ValueError, "requires a gradient"):
        module(x)


def case_streams_and_cuda_graphs():
    if not ON_GPU:
        return
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        check(trials(every_call(TYPE, SHAPE)))
        x = leaf()

        def step():
            return torch.autograd.grad(F.all_gather(F.all_reduce(x).square()).sum(), x)[0]

        step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            gradient = step()
        for value in range(1, 2 * pes):
            x.detach().fill_(value)
            got = step() if value % pes == me else (graph.replay(), gradient)[1]
            torch.testing.assert_close(got, torch.full_like(x, 2 * value * pes**3))
    torch.cuda.synchronize()
    calls = named("all_gather_gemm", "norm", "broadcast")
    model = compiled(model_of(calls), "inductor", mode="reduce-overhead")
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        with counting("all_reduce", "all_to_all_v") as made:
            check(trials(calls), model)
    assert not made, f"{made} were outside a CUDA graph"


run(globals())
