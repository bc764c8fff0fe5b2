"""Mixture of experts for PyTorch: its calls as custom operators, and their gradients."""

import itertools
import weakref
from typing import Any

import torch
from torch import Tensor

from .. import _core, _moe, _routing
from .._interop import refuse_stream, tracing
from .._memory import Array
from ._define import operator
from ._order import namespace

# An operator's arguments cannot be objects, so it takes its router's number here.
_numbers = itertools.count()
_routers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@operator(
    "Tensor tokens, Tensor expert_ids, Tensor? weights, Tensor? token_scales, "
    "Tensor(a!) rows, Tensor(b!)? scales, Tensor(c!) counts, Tensor(d!) offsets, int router",
    "Router.dispatch",
)
def moe_dispatch(tokens: Tensor, ids: Tensor, weights: Tensor | None, scales: Tensor | None, *rest: Any) -> None:
    *outputs, number = rest
    router = _routers[number]
    # The compiler may pass a copy of a buffer, and then counts on the buffer itself staying as it is.
    copies = [
        (output, own, own.clone())
        for output, own in zip(outputs, router._buffers, strict=True)
        if own is not None and output.data_ptr() != own.data_ptr()
    ]
    _core.moe_dispatch(router._router, tokens, ids, weights, scales, router._buffers, None)
    for output, own, before in copies:
        output.copy_(own)
        own.copy_(before)


@operator("Tensor expert_rows, Tensor(a!) out, int router", "Router.combine")
def moe_combine(expert_rows: Tensor, out: Tensor, number: int) -> None:
    _core.moe_combine(_routers[number]._router, expert_rows, out, None)


class Router(_moe.Router):
    """`isomem.Router`, whose buffers are tensors and whose calls torch.compile can trace."""

    def __init__(self, **configuration: Any) -> None:
        super().__init__(**configuration)
        self._buffers = self.rows, self.scales, self.counts, self.offsets
        self._number = next(_numbers)
        _routers[self._number] = self

    def _view(self, array: Array) -> Tensor:
        return torch.from_dlpack(array)

    def dispatch(
        self, tokens: Any, expert_ids: Any, weights: Any = None, scales: Any = None, *, stream: object = None
    ) -> None:
        if not tracing():
            return super().dispatch(tokens, expert_ids, weights, scales, stream=stream)
        refuse_stream(stream)
        buffers = self.rows, self.scales, self.counts, self.offsets
        namespace.moe_dispatch(tokens, expert_ids, weights, scales, *buffers, self._number)

    def combine(self, expert_rows: Any, tokens: int | None = None, *, out: Any = None, stream: object = None) -> Any:
        if not tracing():
            return super().combine(expert_rows, tokens, out=out, stream=stream)
        refuse_stream(stream)
        out = self._result(expert_rows, tokens, out)
        namespace.moe_combine(expert_rows, out, self._number)
        return out


def _define_routed(name: str, public_name: str, schema: str) -> None:
    def kernel(*arguments: Any) -> None:
        if (dispatcher := _routers.get(arguments[-1])) is None:
            raise ValueError(f"isomem.{public_name}: the Dispatcher is gone; keep it while a compiled graph uses it")
        getattr(_core, name)(dispatcher._router, *arguments[:-1])

    kernel.__name__ = name
    operator(f"{schema}, int router", public_name)(kernel)


_define_routed(
    "moe_route",
    "Dispatcher.route",
    "Tensor expert_ids, Tensor? placement, Tensor(a!) routing, Tensor(b!) counts, Tensor(c!) offsets, Tensor(d!) loads",
)
_SENT = "Tensor tokens, Tensor? scales, Tensor routing, Tensor(a!) rows, Tensor(b!)? row_scales, bool keep_spare_rows"
_define_routed("moe_dispatch_routed", "Routing.dispatch", _SENT)
_define_routed("moe_dispatch_fp8", "Routing.dispatch_fp8", _SENT)
_define_routed(
    "moe_combine_routed", "Routing.combine", "Tensor expert_rows, Tensor(a!) out, Tensor? weights, Tensor routing"
)
_define_routed(
    "moe_combine_backward",
    "Routing.combine_backward",
    "Tensor expert_rows, Tensor gradient, Tensor? weights, Tensor routing, "
    "Tensor(a!) row_gradients, Tensor(b!) weight_gradients",
)

_Plain = _routing.Dispatcher


# The calls are linear in each argument, so every backward pass is made of the same three, and has a gradient too.
class _Dispatch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, dispatcher: _Plain, routing: Tensor, tokens: Tensor, rows: int, keeps: bool) -> Any:
        ctx.dispatcher, ctx.tokens = dispatcher, tokens.shape[0]
        ctx.save_for_backward(routing)
        return _Plain._dispatch(dispatcher, routing, tokens, rows, keeps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return None, None, ctx.dispatcher._combine(*ctx.saved_tensors, gradient, None, ctx.tokens), None, None


class _Combine(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, dispatcher: _Plain, routing: Tensor, rows: Tensor, weights: Any, tokens: int) -> Any:
        ctx.dispatcher, ctx.rows = dispatcher, rows.shape[0]
        ctx.save_for_backward(routing, *(() if weights is None else (rows, weights)))
        return _Plain._combine(dispatcher, routing, rows, weights, tokens)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        # The call does not depend on which gradients are needed, since the PEs may differ in that.
        routing, *weighted = ctx.saved_tensors
        if not weighted:
            return None, None, ctx.dispatcher._dispatch(routing, gradient, ctx.rows, False), None, None
        of_rows, of_weights = ctx.dispatcher._combine_backward(routing, gradient, *weighted)
        return None, None, of_rows, of_weights, None


class _CombineBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, dispatcher: _Plain, routing: Tensor, gradient: Tensor, rows: Tensor, weights: Any) -> Any:
        ctx.dispatcher = dispatcher
        ctx.save_for_backward(routing, gradient, rows, weights)
        return _Plain._combine_backward(dispatcher, routing, gradient, rows, weights)

    @staticmethod
    def backward(ctx: Any, of_rows: Tensor, of_weights: Tensor) -> Any:
        (routing, gradient, rows, weights), dispatcher = ctx.saved_tensors, ctx.dispatcher
        through_rows = dispatcher._combine(routing, of_rows, weights, gradient.shape[0])
        through_weights = dispatcher._combine(routing, rows, of_weights, gradient.shape[0])
        for_rows, for_weights = dispatcher._combine_backward(routing, gradient, of_rows, of_weights)
        return None, None, through_rows + through_weights, for_rows, None if weights is None else for_weights


def _as_weights(weights: Tensor | None) -> Tensor | None:
    return None if weights is None else weights.float().contiguous()


class Dispatcher(_routing.Dispatcher):
    """`isomem.Dispatcher`, whose routings have gradients, and can be traced by torch.compile.

    Tensors may have any strides, and weights any type.
    """

    def __init__(self, **configuration: Any) -> None:
        super().__init__(**configuration)
        self._number = next(_numbers)
        _routers[self._number] = self

    def route(self, expert_ids: Any, *, placement: Any = None, rows: int | None = None) -> _routing.Routing:
        if rows is None and not tracing() and expert_ids.is_cuda and torch.cuda.is_current_stream_capturing():
            raise ValueError("isomem.Dispatcher.route: give rows, since a CUDA graph cannot wait for their number")
        return super().route(expert_ids.contiguous(), placement=placement, rows=rows)

    def _call(self, name: str, *arguments: Any) -> None:
        if tracing():
            getattr(namespace, name)(*arguments, self._number)
        else:
            super()._call(name, *arguments)

    def _count_rows(self, offsets: Any) -> Any:
        if not tracing():
            return super()._count_rows(offsets)
        rows = offsets[-1].item()
        torch._check(rows >= 0)
        torch._check(rows <= self.max_rows)
        return rows

    def _dispatch(self, routing: Any, tokens: Any, rows: int, keeps_spare_rows: bool) -> Any:
        return _Dispatch.apply(self, routing, tokens.contiguous(), rows, keeps_spare_rows)

    def _dispatch_fp8(self, routing: Any, tokens: Any, scales: Any, rows: int, keeps_spare_rows: bool) -> Any:
        scales = None if scales is None else scales.contiguous()
        return super()._dispatch_fp8(routing, tokens.contiguous(), scales, rows, keeps_spare_rows)

    def _combine(self, routing: Any, expert_rows: Any, weights: Any, tokens: int) -> Any:
        return _Combine.apply(self, routing, expert_rows.contiguous(), _as_weights(weights), tokens)

    def _combine_backward(self, routing: Any, gradient: Any, expert_rows: Any, weights: Any) -> Any:
        tensors = gradient.contiguous(), expert_rows.contiguous(), _as_weights(weights)
        return _CombineBackward.apply(self, routing, *tensors)
