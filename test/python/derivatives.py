"""Each call that has a gradient, beside what one process computes for all PEs in float64."""

from collections.abc import Callable
from typing import NamedTuple

import isomem
import isomem.torch.functional as F
import torch
import torch._functorch.config
import torch._inductor.config
from tensors import DEVICE

# These caches do not notice a change in the package.
torch._functorch.config.enable_autograd_cache = torch._inductor.config.fx_graph_cache = False
torch._inductor.config.compile_threads = 1

isomem.init(kernel_errors="raise")
if DEVICE.type == "cuda":
    isomem.init_gpu()
team = isomem.WORLD.split(reversed(range(isomem.n_pes())))  # so that a call on the world would show
me, pes = team.my_pe(), team.n_pes()
ROOT, EPS = pes - 1, 0.01


class Call(NamedTuple):
    """In `whole`, a value has a first dimension for the PE, unless it is replicated."""

    name: str
    shapes: tuple
    mine: Callable
    whole: Callable
    replicated_inputs: tuple = ()
    replicated: bool = False  # the results
    levels: int = 0  # if not 0, the inputs are whole numbers below this, so that they tie and are zero


def to_all(x):
    return x.expand(pes, *x.shape)


def in_parts(x):
    return x.unflatten(0, (pes, len(x) // pes))


def to_root(x, others=None):
    return torch.stack([x if pe == ROOT else 0 * x if others is None else others[pe] for pe in range(pes)])


REDUCE = {"sum": torch.sum, "avg": torch.mean, "prod": torch.prod, "min": torch.amin, "max": torch.amax}


def reductions(op, shape, levels=0):
    def reduced(x):
        return REDUCE[op](x, 0)

    for name, mine, whole in (
        ("all_reduce", lambda x: F.all_reduce(x, op, team=team), lambda x: to_all(reduced(x))),
        ("replicated all_reduce", lambda x: F.all_reduce(x, op, replicated=True, team=team), reduced),
        ("reduce_scatter", lambda x: F.reduce_scatter(x, op, team=team), lambda x: in_parts(reduced(x))),
        ("reduce", lambda x: F.reduce(x, ROOT, op, team=team), lambda x: to_root(reduced(x))),
    ):
        yield Call(f"{name} {op}", (shape,), mine, whole, replicated="replicated" in name, levels=levels)


def premultiplied(shape):
    def total(x, factor):
        return (x.movedim(0, -1) * factor.view(-1)).sum(-1)

    numbers = torch.arange(pes, dtype=torch.float64) / 2 - 0.5
    for function, place in (F.all_reduce, to_all), (F.reduce_scatter, in_parts):
        yield Call(
            f"{function.__name__} with a factor",
            (shape, (1,)),
            lambda x, factor, function=function: function(x, factor=factor, team=team),
            lambda x, factor, place=place: place(total(x, factor)),
        )
    yield Call(
        "reduce with a number",
        (shape,),
        lambda x: F.reduce(x, ROOT, factor=me / 2 - 0.5, team=team),
        lambda x: to_root(total(x, numbers)),
    )


def uneven(name, counts, row):
    """counts[p][q] rows go from p to q. Some rows of x are not sent, and some of the result get nothing."""
    length, rows = max(map(sum, counts)) + 1, max(map(sum, zip(*counts, strict=True))) + 2

    def whole(x):
        parts = [x[pe, : sum(sent)].split(sent) for pe, sent in enumerate(counts)]
        packed = [torch.cat([each[pe] for each in parts]) for pe in range(pes)]
        return torch.stack([torch.cat([each, x.new_zeros(rows - len(each), *row)]) for each in packed])

    return Call(name, ((length, *row),), lambda x: F.all_to_all_v(x, counts[me], rows, team=team)[0], whole)


def moves(shape):
    following, last = (me + 1) % pes, (me - 1) % pes
    for name, mine, whole in (
        ("all_gather", lambda x: F.all_gather(x, team=team), lambda x: to_all(x.flatten(0, 1))),
        ("replicated all_gather", lambda x: F.all_gather(x, replicated=True, team=team), lambda x: x.flatten(0, 1)),
        ("broadcast", lambda x: F.broadcast(x, ROOT, team=team), lambda x: to_all(x[ROOT])),
        ("replicated broadcast", lambda x: F.broadcast(x, ROOT, replicated=True, team=team), lambda x: x[ROOT]),
        (
            "all_to_all",
            lambda x: F.all_to_all(x, team=team),
            lambda x: torch.stack([in_parts(each) for each in x], 1).flatten(1, 2),
        ),
        ("a ring", lambda x: F.send_recv(x, following, last, team=team), lambda x: x.roll(1, 0)),
        (
            "a line",
            lambda x: F.send_recv(x, following or None, last if me else None, team=team),
            lambda x: torch.cat([0 * x[:1], x[:-1]]),
        ),
    ):
        yield Call(name, (shape,), mine, whole, replicated="replicated" in name)
    yield Call("copy", (shape,), lambda x: F.copy(x, team=team), to_all, (0,))
    yield Call("split", (shape,), lambda x: F.split(x, team=team), in_parts, (0,))


def routings(row):
    ranks = range(pes)
    yield uneven("a skewed all_to_all_v", [[(3 * p + q) % 4 * (p != 1) for q in ranks] for p in ranks], row)
    yield uneven("all_to_all_v to one PE", [[(p + 1) * (q == ROOT) for q in ranks] for p in ranks], row)
    yield uneven("an empty all_to_all_v", [[0] * pes] * pes, row)


def linear(a, b, bias):
    return torch.stack([torch.nn.functional.linear(*each) for each in zip(a, b, bias, strict=True)])


def total_of_products(a, b, bias):
    return linear(a, b, 0 * bias).sum(0) + bias[0]


def products(leading, n, k, module=F):
    shapes = (*leading, k), (n, k), (n,)
    for function, whole in (
        (module.gemm_all_reduce, lambda *given: to_all(total_of_products(*given))),
        (module.gemm_reduce_scatter, lambda *given: in_parts(total_of_products(*given))),
        (module.all_gather_gemm, lambda a, b, bias: linear(to_all(a.flatten(0, 1)), b, bias)),
    ):
        yield Call(function.__name__, shapes, lambda *given, function=function: function(*given, team=team), whole)
    if module is F:
        yield Call(
            "replicated gemm_all_reduce",
            shapes,
            lambda *given: F.gemm_all_reduce(*given, replicated=True, team=team),
            lambda a, b, bias: total_of_products(a, b, to_all(bias)),
            (2,),
            True,
        )
        yield Call(
            "copy_gemm",
            shapes,
            lambda *given: F.copy_gemm(*given, team=team),
            lambda a, b, bias: linear(to_all(a), b, bias),
            (0,),
        )


def norm(rows, weight):
    return rows * torch.rsqrt(rows.square().mean(-1, keepdim=True) + EPS) * weight, rows


def norm_on_each_pe(x, weight, residual=0):
    return norm(to_all(x.sum(0)) + residual, weight.view(pes, *[1] * (x.ndim - 2), -1))


def norms(shape):
    shapes = shape, shape[-1:], shape
    yield Call("norm", shapes, lambda *given: F.all_reduce_rms_norm(*given, EPS, team=team), norm_on_each_pe)
    yield Call(
        "norm with a weight_bias and no residual",
        shapes[:2],
        lambda x, weight: F.all_reduce_rms_norm(x, weight, eps=EPS, weight_bias=1.0, team=team)[0],
        lambda x, weight: norm_on_each_pe(x, weight + 1)[0],
    )
    yield Call(
        "replicated norm",
        shapes,
        lambda *given: F.all_reduce_rms_norm(*given, EPS, replicated=True, team=team),
        lambda x, weight, residual: norm(x.sum(0) + residual, weight),
        (1, 2),
        True,
    )


def the_packages_own(shape):
    def in_place(function, *arguments, **named):
        """The result is read from a view of the tensor that was written."""

        def mine(x, *factor):
            view = (x := x.clone())[:]
            assert function(x, *arguments, **named, **dict(zip(["factor"], factor, strict=False)), team=team) is x
            return view

        return mine

    def with_residual(x, weight, residual):
        return isomem.all_reduce_rms_norm(x, weight, residual := residual.clone(), EPS, team=team), residual

    for name, mine, whole in (
        ("all_reduce", in_place(isomem.all_reduce), lambda x: to_all(x.sum(0))),
        ("all_reduce max", in_place(isomem.all_reduce, "max"), lambda x: to_all(x.amax(0))),
        ("reduce", in_place(isomem.reduce, ROOT, "avg"), lambda x: to_root(x.mean(0), x)),
        ("broadcast", in_place(isomem.broadcast, ROOT), lambda x: to_all(x[ROOT])),
        ("all_gather", lambda x: isomem.all_gather(x, team=team), lambda x: to_all(x.flatten(0, 1))),
        ("reduce_scatter", lambda x: isomem.reduce_scatter(x, team=team), lambda x: in_parts(x.sum(0))),
    ):
        yield Call(f"isomem.{name}", (shape,), mine, whole)
    yield next(premultiplied(shape))._replace(name="isomem.all_reduce with a factor", mine=in_place(isomem.all_reduce))
    yield Call("isomem.all_reduce_rms_norm", (shape, shape[-1:], shape), with_residual, norm_on_each_pe)
    yield from (call._replace(name=f"isomem.{call.name}") for call in products(shape[:-1], 8, shape[-1], isomem))


def every_call(dtype, shape, n=8):
    """Those that take this type."""
    calls = [call for op in REDUCE for call in reductions(op, shape)]
    calls += [call for op in ("prod", "max") for call in reductions(op, shape, 3)]
    calls += *premultiplied(shape), *moves(shape), *routings(shape[1:]), *products(shape[:-1], n, shape[-1])
    calls += *norms(shape), *the_packages_own(shape)
    lacks_products = DEVICE.type == "cuda" and dtype.itemsize > 2
    return [
        call
        for call in calls
        if not (dtype == torch.float64 and "norm" in call.name) and not (lacks_products and "gemm" in call.name)
    ]


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


class Trial:
    """A call with inputs. Every PE draws those of all, and they are exact in the type."""

    def __init__(self, call, dtype, frozen=lambda pe, index: False):
        self.call, self.dtype, self.generator = call, dtype, torch.Generator().manual_seed(len(call.name))
        self.shared = [index in call.replicated_inputs for index in range(len(call.shapes))]
        self.all = [
            self.draw(shape if shared else (pes, *shape), call.levels).requires_grad_()
            for shape, shared in zip(call.shapes, self.shared, strict=True)
        ]
        self.inputs = [
            self.own(each, shared).requires_grad_(not frozen(me, index))
            for index, (each, shared) in enumerate(zip(self.all, self.shared, strict=True))
        ]

    def draw(self, shape, levels=0):
        if levels:
            return torch.randint(levels, shape, generator=self.generator).double()
        return torch.randn(shape, generator=self.generator, dtype=torch.float64).to(self.dtype).double()

    def own(self, whole, shared):
        return (whole if shared else whole[me]).detach().to(DEVICE, self.dtype, copy=True)

    def losses(self, results, wholes, shared, power=1):
        """This PE's, and the sum of all PEs'."""
        mine = total = 0
        for result, whole, is_shared in zip(results, wholes, shared, strict=True):
            weights = self.draw(whole.shape)
            mine = mine + (result**power * self.own(weights, is_shared)).sum()
            total = total + (whole**power * weights).sum()
        return mine, total

    def forward(self, results=None, power=1):
        results = listed(self.call.mine(*self.inputs) if results is None else results)
        wholes = listed(self.call.whole(*self.all))
        shared = [self.call.replicated] * len(wholes)
        self.compare("result", results, wholes, shared)
        return self.losses(results, wholes, shared, power)

    def compare(self, what, found, wholes, shared, roundings=4):
        """An element may be off by that many roundings of the largest, or of a usual sum of terms that may cancel."""
        for index, (got, whole, is_shared) in enumerate(zip(found, wholes, shared, strict=True)):
            expected = (whole if is_shared else whole[me]).detach()
            terms = max(self.all[0].numel() / max(whole.numel(), 1), 1)
            scale = max(float(whole.detach().abs().max()) if whole.numel() else 0, terms**0.5)
            torch.testing.assert_close(
                got.detach().cpu().double(),
                expected,
                rtol=0,
                atol=roundings * torch.finfo(self.dtype).eps * scale,
                msg=lambda message, index=index: f"{self.call.name}, {self.dtype}, {what} {index}: {message}",
            )
            assert got.dtype == self.dtype

    def compare_gradients(self, total, roundings=4):
        """After this PE's backward pass."""
        wholes = torch.autograd.grad(total, self.all, materialize_grads=True)
        wanted = [index for index, each in enumerate(self.inputs) if each.requires_grad]
        lists = [each.grad for each in self.inputs], wholes, self.shared
        self.compare("gradient", *([values[index] for index in wanted] for values in lists), roundings)


def check(trials, model=None):
    """All in one backward pass. `model` makes their calls, given their inputs."""
    results = model([trial.inputs for trial in trials]) if model else [None] * len(trials)
    losses = [trial.forward(result) for trial, result in zip(trials, results, strict=True)]
    torch.autograd.backward([mine for mine, _ in losses])
    for trial, (_, total) in zip(trials, losses, strict=True):
        trial.compare_gradients(total)


def model_of(calls):
    functions = [call.mine for call in calls]
    return lambda inputs: [function(*given) for function, given in zip(functions, inputs, strict=True)]


def compiled(function, backend, **settings):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **{"fullgraph": True, **settings})
