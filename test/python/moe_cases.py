"""MoE with routings and gradients, against one process in float64. torchrun starts it on 2 or more PEs."""

import gc

import isomem
import isomem.torch
import numpy as np
import torch
import torch._functorch.config
import torch._inductor.config
from cases import raises, run
from isomem import _core
from tensors import DEVICE, ON_GPU
from torch.utils.checkpoint import checkpoint

# These caches do not notice a change in the package.
torch._functorch.config.enable_autograd_cache = torch._inductor.config.fx_graph_cache = False
torch._inductor.config.compile_threads = 1

isomem.init()
me, pes = isomem.my_pe(), isomem.n_pes()
EXPERTS, TOP_K, HIDDEN, MOST, PLACES = 2 * pes + 1, 4, 136, 9, 4
SIZES = {"experts": EXPERTS, "top_k": TOP_K, "hidden": HIDDEN, "max_tokens": MOST, "places": PLACES}
dispatcher = isomem.torch.Dispatcher(**SIZES, row_alignment=4, scales=2, dtype=torch.float32, device=DEVICE)
generator = torch.Generator().manual_seed(0)  # every PE draws every PE's input


def draw(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=generator).to(dtype)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False)


def draw_ids(kind, tokens):
    ids = torch.randint(EXPERTS, (tokens, TOP_K), generator=generator)
    chance = torch.rand(ids.shape, generator=generator)
    choices = {"even": ids, "skewed": (ids * chance**4).long(), "sparse": ids.where(chance < 0.4, -1)}
    return (choices | {"one expert": ids * 0 + 1, "nowhere": ids * 0 - 1})[kind]


class Batch:
    """A layer whose expert e multiplies by factors[e]. Tensors are the whole team's, and `mine` cuts this PE's out."""

    def __init__(self, kind="even", tokens=(MOST, 2, 5), dtype=torch.float32):
        counts = [tokens[pe % len(tokens)] for pe in range(pes)]
        self.part, total = slice(sum(counts[:me]), sum(counts[: me + 1])), sum(counts)
        self.ids, self.x, self.weights = draw_ids(kind, total), draw(total, HIDDEN, dtype=dtype), draw(total, TOP_K)
        self.factors, self.gradient = draw(EXPERTS, HIDDEN, dtype=dtype), draw(total, HIDDEN, dtype=dtype)
        self.placement = torch.randperm(pes * PLACES, generator=generator)[:EXPERTS].int()
        self.here = self.placement // PLACES == me

    def mine(self, whole):
        return whole[self.part].to(DEVICE, copy=True)

    def inputs(self):
        """For `layer`. The factors are by place, in float32 so that their gradient is summed in that."""
        factors = torch.zeros(PLACES, HIDDEN)
        factors[self.placement[self.here] % PLACES] = self.factors[self.here].float()
        leaves = self.mine(self.x), self.mine(self.weights), factors.to(DEVICE)
        return [leaf.requires_grad_() for leaf in leaves], (self.mine(self.ids), self.placement.to(DEVICE))

    def in_one_process(self, prepare=lambda values: values):
        leaves = [prepare(leaf.double()).requires_grad_() for leaf in (self.x, self.weights, self.factors)]
        x, weights, factors = leaves
        y = ((weights * (self.ids >= 0))[..., None] * x[:, None] * factors[self.ids]).sum(1)
        return y, leaves

    def expected(self, prepare):
        y, leaves = self.in_one_process(prepare)
        of_x, of_weights, of_factors = torch.autograd.grad(y, leaves, prepare(self.gradient.double()))
        return y.detach()[self.part], of_x[self.part], of_weights[self.part], of_factors[self.here]

    def check(self, y, leaves):
        """A value is rounded at most four times, each by half an epsilon of the sum of its terms' magnitudes."""
        of_x, of_weights, of_factors = (leaf.grad.cpu() for leaf in leaves)
        got = y.detach().cpu(), of_x, of_weights, of_factors[self.placement[self.here] % PLACES]
        types = torch.finfo(self.x.dtype), torch.finfo(torch.float32)
        names = "y", "of x", "of weights", "of factors"
        for name, value, exact, size in zip(names, got, self.expected(lambda v: v), self.expected(abs), strict=True):
            bound = size * (2 * types[0].eps + 4 * types[1].eps) + 8 * types[0].tiny * types[0].eps * (size > 0)
            assert value.shape == exact.shape and ((value - exact).abs() <= bound).all(), name
        assert y.dtype == of_x.dtype == self.x.dtype


def run_experts(routing, rows, factors):
    """On all rows, with or without a token, as a grouped GEMM may."""
    index = torch.arange(rows.shape[0], device=rows.device, dtype=torch.int32)
    return (rows * factors.index_select(0, (index[:, None] >= routing.offsets[1:-1]).sum(1))).to(rows.dtype)


def layer(x, weights, factors, ids, placement, rows=None):
    routing = dispatcher.route(ids, placement=placement, rows=rows)
    return routing.combine(run_experts(routing, routing.dispatch(x), factors), weights)


def train(function, batch):
    leaves, rest = batch.inputs()
    y = function(*leaves, *rest)
    y.backward(batch.mine(batch.gradient))
    batch.check(y, leaves)


def every_load(dtype=torch.float32):
    for kind in "even", "skewed", "sparse", "one expert", "nowhere":
        yield Batch(kind, dtype=dtype)
    for tokens in (5, 0, 0, 1), (0,), (3,):
        yield Batch("even", tokens, dtype)


def case_gradients_match_one_process():
    for dtype in torch.bfloat16, torch.float16, torch.float32:
        for batch in every_load(dtype):
            train(layer, batch)
            train(lambda *arguments: layer(*arguments, rows=dispatcher.max_rows), batch)


def case_counts_and_rows():
    batch = Batch("skewed")
    routing = dispatcher.route(batch.mine(batch.ids), placement=batch.placement.to(DEVICE))
    same(routing.loads, batch.ids.flatten().bincount(minlength=EXPERTS).int())
    expected, counts = [], []
    for place in range(me * PLACES, (me + 1) * PLACES):
        tokens = batch.x[(batch.placement[batch.ids] == place).nonzero()[:, 0]]
        expected.append(torch.cat([tokens, torch.zeros(-len(tokens) % 4, HIDDEN)]))
        counts.append(len(tokens))
    same(routing.counts, torch.tensor(counts).int())
    same(routing.offsets, torch.tensor([0, *map(len, expected)]).cumsum(0).int())
    same(routing.dispatch(batch.mine(batch.x).T.contiguous().T), torch.cat(expected))


def record_calls(function):
    names, calls = [name for name in dir(_core) if name.startswith("moe_")], []
    originals = {name: getattr(_core, name) for name in names}
    for name in names:
        setattr(_core, name, lambda *arguments, name=name: calls.append(name) or originals[name](*arguments))
    try:
        function()
    finally:
        vars(_core).update(originals)
    return calls


FORWARD = ["moe_route", "moe_dispatch_routed", "moe_combine_routed"]
BACKWARD = ["moe_combine_backward", "moe_combine_routed"]


def case_batches_in_flight():
    def pipeline():
        started = []
        for batch in Batch("even"), Batch("sparse", (1, 9), torch.bfloat16), Batch("skewed", (0, 4)):
            leaves, rest = batch.inputs()
            started.append((batch, layer(*leaves, *rest), leaves))
        for batch, y, leaves in started[1], started[0], started[2]:
            y.backward(batch.mine(batch.gradient))
            batch.check(y, leaves)

    assert record_calls(pipeline) == 3 * FORWARD + 3 * BACKWARD


def case_weights_may_be_applied_by_the_program():
    batch = Batch()
    batch.weights = torch.ones_like(batch.weights)
    (x, weights, factors), rest = batch.inputs()
    layer(x, weights.bfloat16(), factors, *rest).sum().backward()
    weighted, x.grad = x.grad, None
    layer(x, None, factors, *rest).sum().backward()
    same(x.grad, weighted)


def case_second_derivatives():
    def penalty(y, leaves):
        return sum(each.square().sum() for each in torch.autograd.grad(y.sin().sum(), leaves[:2], create_graph=True))

    batch = Batch("sparse")
    leaves, rest = batch.inputs()
    got = torch.autograd.grad(penalty(layer(*leaves, *rest), leaves), leaves[:2])
    y, exact = batch.in_one_process()
    for value, expected in zip(got, torch.autograd.grad(penalty(y, exact), exact[:2]), strict=True):
        torch.testing.assert_close(value.cpu().double(), expected[batch.part], rtol=0, atol=1e-5 * expected.abs().max())


def case_checkpoints():
    for reentrant in False, True:
        train(lambda *arguments, kind=reentrant: checkpoint(layer, *arguments, use_reentrant=kind), Batch())


def compiled(function, backend, **settings):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **{"fullgraph": True, **settings})


def with_fixed_rows(*arguments):
    return layer(*arguments, rows=dispatcher.max_rows)


def case_compiled():
    for backend, function in ("aot_eager", with_fixed_rows), ("inductor", layer):
        step = compiled(function, backend)
        for kind in "even", "one expert", "nowhere":
            assert record_calls(lambda step=step, kind=kind: train(step, Batch(kind))) == FORWARD + BACKWARD


def case_compiled_with_changing_sizes():
    step = compiled(layer, "aot_eager", dynamic=True)
    for tokens in (4, 7), (6, 0), (3, 5):
        train(step, Batch("skewed", tokens))
    train(compiled(layer, "eager", fullgraph=False), Batch())  # the wait for the rows then breaks the graph


def case_a_routing_from_outside_a_compiled_function():
    def follow(routing, x, weights, factors):
        return routing.combine(run_experts(routing, routing.dispatch(x), factors), weights)

    for inner in follow, lambda *arguments: checkpoint(follow, *arguments, use_reentrant=False):
        step = compiled(inner, "aot_eager")

        def outer(x, weights, factors, ids, placement, step=step):
            return step(dispatcher.route(ids, placement=placement), x, weights, factors)

        for kind in "even", "skewed":
            train(outer, Batch(kind))


def widen(codes, scales):
    return codes.float() * scales.repeat_interleave(128, 1)[:, :HIDDEN]


def case_fp8():
    batch = Batch(dtype=torch.bfloat16)
    x, routing = batch.mine(batch.x), dispatcher.route(batch.mine(batch.ids))
    scales = torch.stack([group.abs().amax(1).float() for group in x.cpu().split(128, 1)], 1) / 448
    codes = (x.cpu() * (1 / scales).repeat_interleave(128, 1)[:, :HIDDEN]).to(torch.float8_e4m3fn)
    expected = routing.dispatch(widen(codes, scales).to(DEVICE))
    for function in routing.dispatch_fp8, compiled(routing.dispatch_fp8, "aot_eager"):
        same(widen(*function(x)), expected)
        same(widen(*function(codes.to(DEVICE), scales.to(DEVICE))), expected)
        with raises(ValueError, "dispatch_fp8: tokens requires a gradient"):
            function(x.clone().requires_grad_())


class Fp8Rows(torch.autograd.Function):
    """As in docs/moe.md, with a cast in place of the product."""

    @staticmethod
    def forward(ctx, x, routing):
        ctx.routing = routing
        return widen(*routing.dispatch_fp8(x)).to(x.dtype)

    @staticmethod
    def backward(ctx, gradient):
        return ctx.routing.combine(gradient), None


def case_a_gradient_straight_through_fp8():
    batch = Batch("sparse")
    x, ids = batch.mine(batch.x).requires_grad_(), batch.mine(batch.ids)
    Fp8Rows.apply(x, dispatcher.route(ids)).sum().backward()
    same(x.grad, (ids >= 0).sum(1, keepdim=True).float().expand_as(x))


def case_in_a_cuda_graph():
    if not ON_GPU:
        return
    leaves, rest = (batch := Batch()).inputs()
    gradient = batch.mine(batch.gradient)
    train(with_fixed_rows, batch)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with raises(ValueError, "give rows"):
            dispatcher.route(rest[0])
        y = with_fixed_rows(*leaves, *rest)
        y.backward(gradient)
    for kind in "even", "one expert", "nowhere", "skewed":
        new_leaves, new_rest = (batch := Batch(kind)).inputs()
        for old, new in zip([*leaves, *rest], [*new_leaves, *new_rest], strict=True):
            old.detach().copy_(new.detach())
        gradient.copy_(batch.mine(batch.gradient))
        graph.replay()
        batch.check(y, leaves)


def case_numpy():
    plain, batch = isomem.Dispatcher(**SIZES, scales=2, dtype="float32"), Batch("sparse")
    x, ids, weights = (whole[batch.part].numpy() for whole in (batch.x, batch.ids, batch.weights))
    routing = plain.route(ids)
    rows = routing.dispatch(x)
    np.testing.assert_allclose(routing.combine(rows, weights), x * (weights * (ids >= 0)).sum(1)[:, None], atol=1e-5)
    of_rows, of_weights = routing.combine_backward(x, rows, np.full_like(weights, 2))
    np.testing.assert_array_equal(of_rows, 2 * rows)
    np.testing.assert_allclose(of_weights, (ids >= 0) * np.square(x).sum(1)[:, None], rtol=1e-5)
    codes, scales = map(torch.from_numpy, routing.dispatch_fp8(x))
    np.testing.assert_allclose(widen(codes.view(torch.float8_e4m3fn), scales), rows, rtol=1 / 16, atol=1e-4)
    codes, scales = routing.dispatch_fp8(np.full(x.shape, 7, np.uint8), np.full((len(x), 2), 3, np.float32))
    assert codes.shape == rows.shape and (codes == 7).all() and (scales == 3).all()


def case_a_backward_pass_keeps_its_dispatcher():
    x = torch.ones(1, 8, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    brief = isomem.torch.Dispatcher(experts=1, top_k=2, hidden=8, max_tokens=1, device=DEVICE)
    rows = brief.route(torch.zeros(1, 2, dtype=torch.int64, device=DEVICE)).dispatch(x)
    del brief
    isomem.collect()
    rows.sum().backward()
    same(x.grad, 2 * x.detach())


def case_mistakes():
    batch = Batch()
    x, ids = batch.mine(batch.x), batch.mine(batch.ids)
    routing = dispatcher.route(ids)
    rows = routing.dispatch(x)
    narrow = isomem.torch.Dispatcher(**SIZES, device=DEVICE).route(ids)
    for kind, pattern, call in [
        (ValueError, r"allowed \(tokens, top_k\)", lambda: dispatcher.route(ids[0])),
        (ValueError, "rows is -1", lambda: dispatcher.route(ids, rows=-1)),
        (ValueError, "ntokens is 10, allowed 0..9", lambda: dispatcher.route(ids.new_zeros(10, TOP_K))),
        (TypeError, "placement is int64, allowed int32", lambda: dispatcher.route(ids, placement=ids)),
        (ValueError, "one for each expert", lambda: dispatcher.route(ids, placement=ids[0].int())),
        (ValueError, "tokens has the shape", lambda: routing.dispatch(x[1:])),
        (ValueError, "expert_rows has the shape", lambda: routing.combine(rows[:, 1:])),
        (ValueError, "weights has", lambda: routing.combine(rows, x)),
        (ValueError, "dtype is float64", lambda: routing.dispatch(x.double())),
        (TypeError, "tokens is float32, allowed float8", lambda: routing.dispatch_fp8(x, x[:, :2])),
        (TypeError, "needs a Dispatcher of that dtype", lambda: narrow.dispatch(x)),
        (TypeError, "dtype is int8", lambda: isomem.Dispatcher(**SIZES, dtype="int8")),
    ]:
        with raises(kind, pattern):
            call()
    train(layer, batch)


def case_routings_that_differ():
    team = isomem.WORLD.shrink([])  # it stands alone, so its errors are exceptions
    ours = isomem.torch.Dispatcher(**SIZES, dtype=torch.float32, device=DEVICE, team=team)
    batch = Batch()
    routings = [ours.route(batch.mine(batch.ids)) for _ in range(2)]
    with raises(isomem.MismatchError, "routing number"):
        routings[me == 1].dispatch(batch.mine(batch.x)).cpu()
        team.check()
    del ours, routings
    gc.collect()
    team.destroy()


if __name__ == "__main__":
    run(globals())
