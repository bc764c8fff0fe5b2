"""isomem.torch.fuse_norms, on the device that ISOMEM_TEST_DEVICE names. Needs two ranks or more.

Generating a kernel takes seconds, so most cases run the graph that Inductor's passes leave, and generate none.
"""

import collections
import contextlib
import functools
import os
import tempfile
from unittest import mock

import isomem
import isomem.torch
import torch
import torch._functorch.config
import torch._inductor.compile_fx
import torch.distributed as dist
from cases import run
from isomem import _core
from torch._dynamo.utils import counters
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes.post_grad import view_to_reshape
from torch._inductor.virtualized import V
from torch.distributed import _functional_collectives as collectives
from torch.nn import functional

torch._functorch.config.enable_autograd_cache = config.fx_graph_cache = False
config.compile_threads = 1

DEVICE = torch.device(os.environ.get("ISOMEM_TEST_DEVICE", "cpu"))
if DEVICE.type == "cuda":
    DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(DEVICE)
HIDDEN, EPS = 24, 0.25  # an eps that is large enough to show in the results
FUSED, PLAIN = "all_reduce_rms_norm", "all_reduce"

dist.init_process_group("isomem", device_id=DEVICE if DEVICE.type == "cuda" else None)
me, pes = dist.get_rank(), dist.get_world_size()
subgroup, gloo = dist.new_group(), dist.new_group(backend="gloo")
team = isomem.WORLD.split(reversed(range(pes)))
generator = torch.Generator().manual_seed(me)
isomem.torch.fuse_norms()

calls = []  # those that reached the extension or the backend: the name and the team


def record(name, function, handle, *arguments):
    calls.append((name, handle))
    return function(handle, *arguments)


for name in FUSED, PLAIN, "all_gather":
    setattr(_core, name, functools.partial(record, name, getattr(_core, name)))


def record_the_backends(keys, tensors, group, *arguments):
    """It sits just above the backend, in PyTorch's dispatcher."""
    with contextlib.suppress(ValueError):  # of gloo
        calls.append((PLAIN, isomem.torch.team_of(dist.ProcessGroup.unbox(group)).handle))
    below = keys.remove(torch._C.DispatchKey.BackendSelect)
    return torch.ops.c10d.allreduce_.default.redispatch(below, tensors, group, *arguments)


spy = torch.library.Library("c10d", "IMPL")
spy.impl("allreduce_", record_the_backends, "BackendSelect", with_keyset=True)


def draw(*shape, dtype=torch.bfloat16):
    return (torch.rand(shape, generator=generator) + 0.5).to(DEVICE, dtype)  # positive, so that no sum cancels


def inputs(*rows, hidden=HIDDEN, dtype=torch.bfloat16):
    """x, a residual and a weight."""
    return draw(*rows, hidden, dtype=dtype), draw(*rows, hidden, dtype=dtype), draw(hidden, dtype=dtype)


def after_the_passes(module, examples, is_inference=False, **options):
    mode = torch._guards.detect_fake_mode(examples)
    view_to_reshape(module)
    with V.set_fake_mode(mode):
        torch._inductor.compile_fx._recursive_post_grad_passes(module, is_inference=is_inference)
    return make_boxed_func(module)


def without_kernels(module, examples):
    return torch._inductor.compile_fx.compile_fx(module, examples, inner_compile=after_the_passes)


def compiled(function, backend=without_kernels, **settings):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True, **settings)


def observe(function, arguments):
    """The results with the arguments, which it may have written, and the calls."""
    copies = [argument.clone() if isinstance(argument, torch.Tensor) else argument for argument in arguments]
    calls.clear()
    return (function(*copies), copies), list(calls)


def check(function, arguments, fused, model=None, roundings=4):
    """The compiled function makes the eager one's calls, of which those at the places in `fused` have become fused."""
    expected, plain = observe(function, arguments)
    got, made = observe(compiled(function) if model is None else model, arguments)
    assert all(plain[place][0] == PLAIN for place in fused), plain
    wanted = [(FUSED if place in fused else name, handle) for place, (name, handle) in enumerate(plain)]
    assert made == wanted, f"the calls were {made}, and not {wanted}"
    arithmetic = 8 * torch.finfo(torch.float32).eps  # the order of a mean, and a GPU's approximate rsqrt
    tolerance = roundings * torch.finfo(arguments[0].dtype).eps + arithmetic
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=0)
    return got[0]


def llama(x, weight, eps=EPS):
    wide = x.to(torch.float32)
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)
    return weight * wide.to(x.dtype)


def gemma(x, weight):
    wide = x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + EPS)
    return (wide * (1.0 + weight.float())).type_as(x)


def builtin(x, weight):
    return functional.rms_norm(x, x.shape[-1:], weight, EPS)


def by_hand(x, weight):
    return (EPS + (x * x).mean(x.ndim - 1, True)).rsqrt() * x * weight


def add_in_float32(x, residual, weight):
    wide = x.to(torch.float32) + residual.to(torch.float32)
    residual = wide.to(x.dtype)
    wide = wide * torch.rsqrt(wide.pow(2).mean(dim=-1, keepdim=True) + EPS)
    return wide.to(x.dtype) * weight, residual


def by_dist(x, op=dist.ReduceOp.SUM, group=None):
    dist.all_reduce(x := x * 1, op, group)
    return x


def by_functional(x):
    return collectives.wait_tensor(collectives.all_reduce(x, "sum", subgroup))


def in_place(x):
    return isomem.all_reduce(x * 1)


def into_out(x):
    return isomem.all_reduce(x, out=torch.empty_like(x), team=team)


def case_spellings():
    def layers(x, residual, weight, total):
        first = llama(residual := residual + total(x), weight)
        second = gemma(residual := total(first) + residual, weight)
        third = builtin(total(second), weight)
        fourth = by_hand(kept := total(third), weight)
        fifth, residual = add_in_float32(total(fourth), residual, weight)
        sixth, residual = add_in_float32(total(fifth), residual, weight)
        return first, second, third, fourth, fifth, sixth, kept, residual

    for total, dtype in (
        (by_dist, torch.bfloat16),
        (by_functional, torch.float32),
        (in_place, torch.float16),
        (into_out, torch.bfloat16),
    ):
        # Each layer adds its roundings to those of the last.
        check(functools.partial(layers, total=total), inputs(2, 3, dtype=dtype), range(6), roundings=8)


def case_the_result_is_the_fused_calls():
    def layer(x, residual, weight):
        return gemma(residual := residual + by_dist(x), weight), residual

    x, residual, weight = inputs(5)
    got = check(layer, (x, residual, weight), [0])
    expected = isomem.all_reduce_rms_norm(x, weight, residual, EPS, weight_bias=1), residual
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def case_views_and_inputs_that_are_written():
    def layers(x, residual, weight):
        x = isomem.all_reduce(functional.linear(x, torch.diag(weight), weight if me == 0 else None))  # of a view
        residual += x
        x = builtin(residual, weight * 2)  # a weight that is computed after the allreduce
        x = llama(by_dist(x.flatten(0, 1)).view(x.shape) + residual.flip(0), weight)
        return llama(by_functional(x.transpose(0, 1)).contiguous(), weight)

    check(layers, inputs(2, 3), [0, 1, 2])

    def strided(x, residual, weight):
        return llama(by_functional(x[:, ::2]) + residual[:, 1::2], weight[::2])

    check(strided, inputs(3), [0])

    def written(x, residual, weight):
        dist.all_reduce(x)
        return llama(x, weight), add_in_float32(in_place(x), (x.float() + residual).to(x.dtype), weight)

    check(written, inputs(3), [0, 1])


def case_calls_stay_in_order():
    def ours(x, residual, weight):
        first = in_place(x)
        isomem.all_gather(x, team=team)
        second, third = into_out(residual), in_place(weight.expand_as(x).contiguous())
        return llama(second + third, weight), llama(first, weight)

    def late_weight(x, residual, weight):
        return llama(in_place(x) + residual, in_place(weight))

    def theirs(x, residual, weight):
        x = llama(by_dist(by_functional(x)) + residual, weight)
        return llama(by_dist(x), weight), by_functional(x)  # no data orders these two

    check(ours, inputs(3), [0, 3])
    check(late_weight, inputs(3), [])
    check(theirs, inputs(3), [1])


def norm_of(x, weight, power=2, dim=-1, keepdim=True, eps=EPS, other=None):
    return (x if other is None else other) * torch.rsqrt(x.pow(power).mean(dim, keepdim) + eps) * weight


def case_other_graphs_are_left_alone():
    def shared(x, weight, which):
        steps = [x.pow(2)]
        steps.append(steps[-1].mean(-1, keepdim=True))
        steps.append(steps[-1] + EPS)
        steps.append(steps[-1].rsqrt())
        steps.append(x * steps[-1])
        return steps[-1] * weight, steps[which]

    def other_norms(x, residual, weight):
        total = in_place
        wide = total(x).float() + residual
        return (
            [shared(total(x), weight, which) for which in range(5)],
            (llama((both := total(x)) + residual, weight), both),
            (norm_of(wide, weight).to(x.dtype), wide),  # a residual that stays in float32
            norm_of(total(x).float(), weight),  # and a result
            llama(isomem.all_reduce(x * 1, "max"), weight),
            llama(isomem.all_reduce(x * 1, factor=2), weight),
            llama(isomem.all_reduce(x * 1, factor=weight[:1]), weight),
            llama(isomem.all_reduce(x.float()).to(x.dtype), weight),
            llama(torch.add(residual, total(x), alpha=2), weight),
            llama(total(x) + residual[:1], weight),
            llama(total(x[:1]) + residual, weight),
            llama(total(x) + 1, weight),
            llama(total(x), residual),
            llama(total(x), weight[:1]),
            llama(total(x), weight[:, None]),
            builtin(total(x), None),
            functional.rms_norm(total(x), x.shape, residual),
            norm_of(total(x), weight, dim=0),
            norm_of(total(x), weight, keepdim=False),
            norm_of(total(x), weight, power=4),
            norm_of(total(x), weight, eps=-0.125),
            norm_of(total(x), weight, eps=weight),
            norm_of(total(x), weight, other=residual),
            norm_of(total(x.double()), weight.double()),
        )

    def part(x, residual, weight):
        isomem.all_reduce((x := x * 1)[1:])
        isomem.all_reduce((residual := residual * 1).view(-1)[:5])
        return llama(x, weight), llama(residual, weight)

    def other_sums(x, residual, weight):
        return llama(by_dist(llama(by_dist(x, group=gloo), weight), dist.ReduceOp.AVG), weight)

    def layer(x, residual, weight):
        return llama(by_dist(x) + residual, weight)

    check(other_norms, inputs(HIDDEN), [])
    check(part, inputs(3), [])
    check(other_sums, inputs(3, dtype=torch.float32), [])
    x, residual, weight = inputs(3)
    check(layer, (x, residual, weight.float()), [])
    check(layer, (x, residual.float(), weight), [])


def case_dynamic_sizes():
    def layer(x, residual, weight, eps):
        return llama(by_dist(x) + residual, weight, eps)

    # Each PE has its own idea of what is dynamic, and they must still agree.
    model = compiled(layer, dynamic=me == 0)
    for rows, hidden, eps in (3, 32768, 0.5), (5, 7, 2.0), (2, 32769, 0.5), (0, 8, 0.5):
        check(layer, (*inputs(rows, hidden=hidden), eps), [0] if hidden <= 32768 else [], model)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.RMSNorm(HIDDEN, EPS, device=DEVICE, dtype=torch.bfloat16)
        self.norm.weight.data = draw(HIDDEN)

    def forward(self, x, residual):
        x = self.norm(residual := residual + by_functional(x))
        return self.norm(residual := residual + into_out(x)), residual


def case_a_backward_pass_keeps_its_norm():
    def gradient(model, x):
        block.zero_grad()
        model(x).sum().backward()
        return block.norm.weight.grad

    def layer(x):
        return block.norm(in_place(x))

    block = Block()
    check(functools.partial(gradient, layer), [draw(3, HIDDEN)], [], functools.partial(gradient, compiled(layer)))


@torch.no_grad()
def case_inductor():
    block = Block()
    model = compiled(block, "inductor", dynamic=True)
    check(block, inputs(2, 3)[:2], [0, 1], model)
    with torch.compiler.set_stance("fail_on_recompile"):
        check(block, inputs(4, 5)[:2], [0, 1], model)


@torch.no_grad()
def case_reduce_overhead_replays_the_fused_calls():
    if DEVICE.type != "cuda":
        return
    block = Block()
    model = compiled(block, "inductor", mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x, residual, weight = *inputs(3)[:2], block.norm.weight
        got, made = observe(model, (x, residual))
        x = isomem.all_reduce_rms_norm(x, weight, residual, EPS)
        expected = isomem.all_reduce_rms_norm(x, weight, residual, EPS, team=team), residual
        torch.testing.assert_close(got[0], expected, rtol=0, atol=0)
    assert not made, f"{made} were outside a CUDA graph"


class Counting(CustomGraphPass):
    def __init__(self, key):
        self.key, self.count = key, 0

    def __call__(self, graph):
        self.count += 1

    def uuid(self):
        return self.key


def case_other_passes_and_the_switch():
    def layer(x, residual, weight):
        return llama(in_place(x), weight)

    def key_after(earlier):
        config.post_grad_custom_pre_pass = earlier
        isomem.torch.fuse_norms()
        return config.post_grad_custom_pre_pass.uuid()

    assert key_after(print) is None and key_after(Counting(None)) is None
    assert key_after(Counting("a")) == key_after(Counting("a")) != key_after(earlier := Counting("b"))
    isomem.torch.fuse_norms()
    check(layer, inputs(3), [0])
    isomem.torch.fuse_norms(False)
    check(layer, inputs(3), [])
    assert config.post_grad_custom_pre_pass is earlier and earlier.count == 2
    assert key_after(None)


def case_the_cache_knows_the_backend():
    """The default group has the same name in every job, whatever its backend."""

    def layer(x, residual, weight):
        return llama(collectives.all_reduce(x, "sum", dist.group.WORLD) + residual, weight)

    def lookups():
        return collections.Counter({kind: counters["inductor"][f"fxgraph_cache_{kind}"] for kind in ("hit", "miss")})

    arguments = inputs(3, dtype=torch.float32)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=folder))
        stack.enter_context(config.patch(fx_graph_cache=True))
        for kind in "miss", "hit":
            before = lookups()
            check(layer, arguments, [0], compiled(layer, "inductor"))
            assert lookups() - before == {kind: 1}, lookups()
    name, key = dist.group.WORLD.group_name, config.post_grad_custom_pre_pass.uuid()
    dist.destroy_process_group()
    store = dist.PrefixStore("second", next(dist.rendezvous("env://"))[0])
    dist.init_process_group("gloo", store=store, rank=me, world_size=pes)
    assert dist.group.WORLD.group_name == name and config.post_grad_custom_pre_pass.uuid() != key
    check(layer, arguments, [])
    dist.destroy_process_group()


run(globals())
