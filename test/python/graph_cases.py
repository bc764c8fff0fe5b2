"""Calls in the graphs of PyTorch's compiler and of autograd, on the device that ISOMEM_TEST_DEVICE names.

Needs two ranks or more. The numbers are small integers, so that results are exact.
"""

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

import isomem
import isomem.torch
import numpy as np
import torch
from cases import raises, run
from graphs import (
    BACKENDS,
    ROUTER,
    WIDTH,
    Module,
    addresses,
    agree,
    calls,
    compiled,
    draw,
    me,
    observe,
    ones,
    pes,
    route,
    router,
    same,
    sums,
    team,
)
from tensors import DEVICE
from torch import Tensor
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts


def collectives(x: Tensor) -> Tensor:
    """No call needs another, two are alike, and each PE uses another result."""
    results = isomem.all_reduce(x * 1), isomem.all_reduce(x * 10)
    isomem.all_gather(x, team=team)
    isomem.all_gather(x, team=team)
    isomem.reduce_scatter(x, "max")
    isomem.all_reduce(x, "min", out=torch.empty_like(x), team=team)
    isomem.all_to_all_v(x, ones, out=torch.empty_like(x))
    isomem.gemm_all_reduce(x, x.new_ones(WIDTH, WIDTH))
    torch.ops.isomem.all_reduce_(x.new_ones(3), "prod", team.handle)
    return results[me % 2] + 0.5


def with_buffers(x: Tensor) -> Tensor:
    isomem.all_reduce(x[:pes], out=sums)
    for step in range(2):
        route(x + step)
        result = router.combine(router.rows, len(x))
    isomem.all_reduce(sums, "max")
    return collectives(x) + (result if me % 2 else 0)


def case_every_call_stays_in_order() -> None:
    for backend in BACKENDS:
        function = compiled(with_buffers, backend, dynamic=True)
        for x in draw(2 * pes), draw(3 * pes):
            expected = observe(with_buffers, x)
            buffers = [used & {sums.data_ptr(), router.rows.data_ptr()} for used in addresses]
            agree(observe(function, x), expected)
            if backend != "aot_eager":  # which gives every operator a copy of what it writes
                assert buffers == [used & {sums.data_ptr(), router.rows.data_ptr()} for used in addresses]
    with torch.inference_mode():
        agree(observe(compiled(with_buffers, "aot_eager"), x), expected)


def fused_calls(x: Tensor, residual: Tensor, weight: Tensor, b: Tensor, scale: Tensor, eps: float) -> Any:
    """Every option. Each PE leaves other results unused. They are exact, since the calls do all the arithmetic."""
    norm, fp8 = isomem.all_reduce_rms_norm, isomem.all_reduce_rms_norm_fp8
    kept, total, rows = torch.empty_like(x), torch.empty_like(x), torch.empty_like(x)
    gathered = x.new_empty(pes * len(x), WIDTH)
    results = [
        norm(x, weight, team=team),
        norm(x, weight, residual, eps, weight_bias=1.0),
        norm(x, weight, residual, residual_out=residual),
        (norm(x, weight, residual, residual_out=kept), kept),
        (norm(x, weight, residual_out=total), total),
        fp8(x, weight, residual),
        (fp8(x, weight, residual, scale="groups", out=rows), rows),
        fp8(x, weight, scale=scale)[0],
        isomem.gemm_reduce_scatter(x, b),
        isomem.gemm_reduce_scatter(x, b, weight, team=team),
        isomem.all_gather_gemm(x, b),
        (isomem.all_gather_gemm(x, b, weight, gathered=gathered), gathered),
    ]
    # Inductor passes each of these tensors in place of its clone.
    one, other, square = x + 1, x + 2, weight + weight[:, None]
    clones = (
        norm(one[:-1], weight, out=one[1:].clone()),
        norm(x, weight, other, residual_out=torch.empty_like(x), out=other.clone()),
        isomem.gemm_all_reduce(square, b, out=square.clone()),
    )
    results += clones, clones
    norm(x, weight, residual, residual_out=x)
    norm(x, weight, residual, out=x)
    return results[me % 2 :: 2]


def case_fused_calls() -> None:
    def on_copies(function: Callable[..., Any], tensors: tuple[Tensor, ...]) -> Any:
        copies = [tensor.clone() for tensor in tensors]
        return observe(lambda: (function(*copies, 0.5), copies))

    for backend in "aot_eager", "inductor":
        function = compiled(fused_calls, backend, dynamic=True)
        for rows in 2 * pes, 3 * pes:
            tensors = draw(rows), draw(rows), draw(1)[0], draw(WIDTH), torch.full((1,), 0.125, device=DEVICE)
            agree(on_copies(function, tensors), on_copies(fused_calls, tensors))


def transfers(x: Tensor, factor: Tensor, number: float) -> Any:
    """Each PE leaves other results unused. A compiler is tempted to write a clone's new value over its original."""
    following, last, y = (me + 1) % pes, (me - 1) % pes, x * 2
    isomem.send(x, following, buffered=True)
    isomem.exchange([(x + 1, following)], buffered=True)
    results = [
        isomem.recv(torch.empty_like(x), last),
        isomem.exchange(recvs=[(torch.empty_like(x), last)]),
        isomem.exchange([(y, following), (x[0], me)], [(y.clone(), last), (x.new_empty(WIDTH), me)]),
        isomem.broadcast(x + 2, 1, team=team),
        isomem.broadcast(x, out=torch.empty_like(x)),
        isomem.reduce(x + 3, 1, "max"),
        isomem.reduce(x, out=torch.zeros_like(x), factor=factor),
        isomem.reduce_scatter(x, factor=number),
        isomem.all_reduce(x, out=torch.empty_like(x), factor=len(x)),
        isomem.all_reduce(z := x + 4, factor=z[0, :1].clone()),
    ]
    z = x + 10
    results += isomem.broadcast(z[:-1], 1, out=z[1:].clone()), isomem.broadcast(x, 1, out=x.clone())
    z, other = x + 11, slice(following * 2, following * 2 + 2)
    results += [isomem.reduce_scatter(z, out=z[other].clone())] * 2
    z = x + 12
    results += [isomem.all_gather(z[other], out=z.clone())] * 2
    with isomem.Group() as group:
        results += [group.all_reduce(part) for part in (x + 13).split(pes)]
    isomem.all_to_all_v(z := x[:pes] + 5, ones, out=(spread := z.clone()))
    with isomem.Group(team) as group:
        z = x + 6
        results += group.all_reduce(z.clone()), group.all_gather(z), group.reduce_scatter(z, factor=factor)
        results += group.broadcast(x + 7, 1), group.reduce(x + 7, 1, "min"), group.all_reduce(x + 8, factor=number)
        results += group.all_reduce(x.long() + 1, factor=2**60 + 1), spread
    isomem.send(x[1] + 9, me)
    isomem.recv(x[0], me)
    return results[me % 2 :: 2], x


def case_messages_rooted_calls_and_groups() -> None:
    factor = draw(1, 1)[0] + 2
    for backend in BACKENDS:
        function = compiled(transfers, backend, dynamic=backend != "inductor")
        for x, number in (draw(2 * pes), 0.5), (draw(2 * pes), 0.5 if backend == "inductor" else -2.0):
            agree(observe(function, x.clone(), factor, number), observe(transfers, x.clone(), factor, number))
    program = torch.export.export(Module(lambda x: transfers(x + 0, factor, 0.5)), (x,)).run_decompositions()
    agree(observe(program.module(), x), observe(transfers, x.clone(), factor, 0.5))
    with raises(ValueError, r"sends\[0\] may not overlap what the call writes"):
        compiled(lambda x: isomem.exchange([(x, 0)], [(x, 1)]), "aot_eager")(x)
    for bad in "2", np.float64(2):
        with raises(RuntimeError, "factor must be an int, a float or a tensor"):
            compiled(lambda x, factor: isomem.all_reduce(x, factor=factor), "eager")(x, bad)


def case_a_call_in_place_makes_no_copy() -> None:
    def in_place(whole: Tensor) -> None:
        part = whole[team.my_pe()]
        isomem.reduce_scatter(whole, out=part, team=team)
        isomem.all_gather(part, out=whole, team=team)

    expected = isomem.all_reduce(whole := draw(), out=draw())
    observe(compiled(in_place, "eager"), whole)
    assert addresses == [{whole.data_ptr(), whole[team.my_pe()].data_ptr()}] * 2
    same(whole, expected)


def case_inductor_can_capture_every_call() -> None:
    """It leaves out of a CUDA graph any operator with a tensor on the CPU, such as the token of an ordered effect."""
    targets = []
    passes = {"post_grad_custom_post_pass": lambda graph: targets.extend(str(node.target) for node in graph.nodes)}
    agree(observe(compiled(isomem.all_gather, "inductor", options=passes), x := draw()), observe(isomem.all_gather, x))
    assert "isomem._begin.default" in targets and "with_effects" not in targets, targets


def case_export() -> None:
    x = draw()
    expected = observe(collectives, x)
    for strict in False, True:
        program = torch.export.export(Module(collectives), (x,), strict=strict)
        agree(observe(program.module(), x), expected)
        functional = program.run_decompositions()
        agree(observe(functional.module(), x), expected)
    torch.export.save(functional, file := io.BytesIO())
    agree(observe(compiled(torch.export.load(file).module(), "aot_eager"), x), expected)


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        isomem.all_reduce(x * 3, "min")
        return isomem.all_reduce(x, out=torch.empty_like(x), team=team)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        isomem.all_reduce(torch.ones(3, device=DEVICE), "max")  # needs nothing of the backward pass
        isomem.all_gather(gradient.contiguous())
        return isomem.all_reduce(gradient.clone(memory_format=torch.contiguous_format))


def layers(x: Tensor) -> Tensor:
    """Only the backward pass of some PEs needs the first result."""
    y = Sum.apply(x * 2)
    return Sum.apply(y.abs() if me % 2 else y).relu()


def train(model: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    y = model(x := x.clone().requires_grad_())
    calls.append(("the backward pass starts",))
    y.sum().backward()
    return y.detach().clone(), x.grad.clone()


def case_forward_and_backward() -> None:
    x = draw()
    expected = observe(train, layers, x)
    for backend in BACKENDS:
        agree(observe(train, compiled(layers, backend), x), expected)


def case_a_checkpoint_repeats_no_call() -> None:
    def recompute(*arguments: Any, **named: Any) -> CheckpointPolicy:
        return CheckpointPolicy.MUST_RECOMPUTE

    x = draw()
    expected = observe(train, layers, x)
    selective = functools.partial(create_selective_checkpoint_contexts, recompute)
    for backend, options in (
        ("inductor", {"use_reentrant": False}),
        ("aot_eager", {"use_reentrant": True}),
        ("aot_eager", {"use_reentrant": False, "context_fn": selective}),
    ):
        model = compiled(lambda x, options=options: checkpoint(layers, x, **options), backend)
        agree(observe(train, model, x), expected)


def case_graphs_that_cannot_keep_the_order() -> None:
    def gather(x: Tensor) -> Tensor:
        return isomem.all_gather(x)

    region = torch.compiler.nested_compile_region(gather)
    for place, function in (
        ("cond", lambda x: torch.cond(x.sum() > 0, gather, gather, (x,))),
        ("while_loop", lambda x: torch.while_loop(lambda x: x.sum() > 99, lambda x: (gather(x)[:pes] + 1,), (x,))),
        ("compiler.nested_compile_region", lambda x: region(x)),
    ):
        with raises(RuntimeError, f"isomem.all_gather: PyTorch cannot keep a call in order inside torch.{place}"):
            compiled(function, "aot_eager")(draw())


def case_reduce_overhead_replays_every_call() -> None:
    def passing(x: Tensor) -> Tensor:
        (y,) = isomem.exchange([(x, (me + 1) % pes)], [(torch.empty_like(x), (me - 1) % pes)])
        with isomem.Group() as group:
            first, total = group.broadcast(x + 1), group.reduce(y, factor=x[0, :1])
        return first + total

    if DEVICE.type != "cuda":
        return
    for buffer in sums, router.rows, router.scales, router.counts, router.offsets:
        torch._dynamo.mark_static_address(buffer)  # PyTorch captures no graph that writes any other input
    for function, step in (
        (with_buffers, lambda model, x: model(x).clone()),
        (layers, train),
        (passing, lambda model, x: model(x).clone()),
    ):
        model = compiled(function, "inductor", mode="reduce-overhead")
        for _ in range(5):
            torch.compiler.cudagraph_mark_step_begin()
            got, made = observe(step, model, x := draw())
            same(got, step(function, x))
        assert set(made) <= {("the backward pass starts",)}, f"{made} were outside a CUDA graph"


def in_a_group(**arguments: Tensor) -> None:
    with isomem.Group() as group:
        group.all_reduce(**arguments)


def every_call() -> Iterator[tuple[Callable[..., Any], dict[str, Tensor], dict[str, Tensor]]]:
    """Each with the tensors that it only reads, and those that it writes. Together they are its arguments."""
    plain, operators, x = isomem.Router(**ROUTER), torch.ops.isomem, draw()
    ids = ones.new_zeros(pes, 1)
    yield isomem.all_reduce, {}, {"x": draw()}
    yield isomem.all_reduce, {"x": x}, {"out": draw()}
    yield isomem.all_gather, {"x": x}, {"out": draw(pes * pes)}
    yield isomem.reduce_scatter, {"x": x}, {"out": draw(1)}
    yield isomem.all_reduce, {"x": x, "factor": draw(1, 1)}, {"out": draw()}
    yield isomem.broadcast, {}, {"x": draw()}
    yield isomem.reduce, {"x": x}, {"out": draw()}
    yield functools.partial(isomem.send, pe=me), {"x": x}, {}
    yield functools.partial(isomem.recv, pe=me), {}, {"out": draw()}  # what that has sent
    yield lambda sends, recvs: isomem.exchange([(sends, me)], [(recvs, me)]), {"sends": x}, {"recvs": draw()}
    yield in_a_group, {"x": x, "factor": draw(1, 1)}, {"out": draw()}
    yield isomem.all_to_all_v, {"x": x, "send_counts": ones}, {"out": draw(), "recv_counts": ones.clone()}
    yield isomem.gemm_all_reduce, {"a": x, "b": draw(WIDTH), "bias": draw(1)[0].clone()}, {"out": draw()}
    product = {"a": x, "b": draw(WIDTH), "bias": draw(1)[0].clone()}
    yield isomem.gemm_reduce_scatter, product, {"out": draw(1)}
    yield isomem.all_gather_gemm, product, {"out": draw(pes * pes), "gathered": draw(pes * pes)}
    norm, codes = {"x": x, "weight": draw(1)[0].clone()}, draw().to(torch.uint8)
    yield isomem.all_reduce_rms_norm, norm, {"residual": draw(), "out": draw()}
    yield isomem.all_reduce_rms_norm, norm | {"residual": draw()}, {"residual_out": draw()}
    yield isomem.all_reduce_rms_norm_fp8, norm, {"quantized": codes, "scales": draw(pes, 1).float()}
    yield isomem.all_reduce_rms_norm_fp8, norm | {"scale": ones[:1].float()}, {"quantized": codes}
    yield functools.partial(operators.all_reduce_, op="sum", team=0), {}, {"x": draw()}
    yield functools.partial(operators.all_gather, team=0), {"x": x}, {"out": draw(pes * pes)}
    for each in router, plain:
        floats = {"weights": draw(pes, 1).float(), "scales": draw(pes, 1).float()}
        yield each.dispatch, {"tokens": x, "expert_ids": ids, **floats}, {}
        yield each.combine, {"expert_rows": draw(each.max_rows)}, {"out": draw()}


def case_a_gradient_is_refused() -> None:
    for call, read, written in every_call():
        arguments = read | written
        for name, tensor in arguments.items():
            if not tensor.is_floating_point():
                continue
            tracked = arguments | {name: torch.nn.Parameter(tensor.clone())}
            calls.clear()
            with raises(ValueError, rf"{name}(\[0\])? requires a gradient"):
                call(**tracked)
            if type(getattr(call, "__self__", None)) is not isomem.Router:  # which cannot be traced
                with raises(ValueError, rf"{name}(\[0\])? requires a gradient"):
                    compiled(lambda tensors, call=call: call(**tensors), "aot_eager")(tracked)
            assert not calls
            for mode in torch.no_grad, torch.inference_mode:
                with mode():
                    call(**tracked)


def case_a_gradient_is_refused_in_a_model() -> None:
    def layer(x: Tensor) -> Tensor:
        route(x @ weight)
        return router.combine(router.rows, len(x)) + x @ weight

    weight = torch.nn.Parameter(draw(WIDTH))
    for function in layer, *(torch.compile(layer, backend=backend, fullgraph=True) for backend in BACKENDS):
        with raises(ValueError, "isomem.Router.dispatch: tokens requires a gradient"):
            function(draw())
    with raises(ValueError, "isomem.all_reduce: x requires a gradient"):
        torch.export.export(Module(lambda x: isomem.all_reduce(x @ weight, out=x.clone())), (draw(),))
    router.rows.requires_grad_()
    for function in route, compiled(route, "aot_eager"):
        with raises(ValueError, "rows requires a gradient"):
            function(draw())
    router.rows.requires_grad_(False)
    if me == 0:  # had it sent anything, the next call would pair up with that
        with raises(ValueError, "out requires a gradient"):
            isomem.all_reduce(draw(), out=draw().requires_grad_())
    same(isomem.all_reduce(ones.clone()), ones * pes)


def case_what_is_written_gets_a_new_version() -> None:
    buffers = [router.rows, router.scales, router.counts, router.offsets]
    for call, read, written in every_call():
        changed = [*written.values(), *(buffers if call == router.dispatch else [])]
        tensors = [*read.values(), *written.values(), *buffers]
        for mode in torch.enable_grad, torch.inference_mode:
            before = [tensor._version for tensor in tensors]
            with mode():
                call(**read, **written)
            raised = {id(tensor) for tensor, version in zip(tensors, before, strict=True) if tensor._version > version}
            assert raised == set(map(id, changed)), call
    with torch.inference_mode():  # its tensors have no version
        same(isomem.all_reduce(ones.clone()), ones * pes)


def case_a_backward_pass_refuses_overwritten_values() -> None:
    def overwrite(x: Tensor) -> Tensor:
        saved = x.detach() * 2
        y = x * saved
        isomem.all_reduce(saved[1:])
        return y

    for model in overwrite, compiled(overwrite, "aot_eager"):
        with raises(RuntimeError, "modified by an inplace operation"):
            train(model, draw())


def case_a_copy_of_a_buffer_outlasts_the_next_call() -> None:
    def total(x: Tensor) -> Tensor:
        return isomem.all_reduce(x.detach(), out=sums).clone()

    def layer(x: Tensor) -> Tensor:
        return x[:, 2:6] @ total(x)[:, 2:6].T

    def twice(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return lambda x: function(x) + function(x + 1)

    x = draw()
    expected = observe(train, twice(layer), x)
    agree(observe(train, twice(compiled(layer, "inductor")), x), expected)
    agree(observe(train, compiled(twice(layer), "inductor"), x), expected)
    assert all(sums.data_ptr() in used for used in addresses)
    same(twice(compiled(total, "inductor"))(x), twice(total)(x))


run(globals())
