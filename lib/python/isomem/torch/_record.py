"""How a call and its backward pass become a node of autograd's graph, eagerly and under torch.compile."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._interop import tracing
from .._teams import Team
from . import _tickets
from ._order import library, namespace


class Member(NamedTuple):
    """This PE in a team. An operator takes all three, since a cached graph may meet another team of the same handle."""

    handle: int
    rank: int
    pes: int


def member_of(team: Team) -> Member:
    return Member(team.handle, team.my_pe(), team.n_pes())


Gradients = Sequence[Tensor | None]


class Forward(NamedTuple):
    """What a forward pass leaves."""

    results: Sequence[Tensor]
    # Takes the results' gradients and then what was saved, and returns those of the leading arguments, in any shape.
    # It may refer to no tensor of the forward pass: a checkpoint could not drop that, nor autograd check its version.
    backward: Callable[..., Gradients]
    saved: Sequence[Tensor | None] = ()
    sends_gradients: bool = True


# An input for calls that have none that requires a gradient: other PEs' inputs may, and need this PE's backward pass.
# The import may come while PyTorch traces, when its usual functions make fake tensors.
with torch.inference_mode(False):
    _anchor = torch.frombuffer(bytearray(4), dtype=torch.float32, requires_grad=True)


def _is_exporting() -> bool:
    # In PyTorch 2.11 the function is true under torch.compile too, and only the flag behind it tells.
    return bool(torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True))


def _forward(context: Any, rule: Callable[..., Forward], team: Member, records: bool, anchor: Any, *given: Any) -> Any:
    done = rule(team, *given)
    if records:
        first = done.results[0]
        context.team, context.backward_pass = team, done.backward
        context.shapes = [each.shape if isinstance(each, Tensor) and each.requires_grad else None for each in given]
        # It is not saved, so that it stays the same when a checkpoint repeats the call.
        context.ticket = _tickets.take(first.device, team.handle) if done.sends_gradients else None
        # A checkpoint repeats a region when a saved tensor is first needed, and only as far as the last. With one for
        # each call, all PEs repeat all calls, before the backward pass of any.
        context.save_for_backward(first.new_empty(0), *done.saved)
    return tuple(done.results)


def _backward(context: Any, *gradients: Tensor) -> Any:
    saved = context.saved_tensors[1:]
    if context.ticket is not None:
        _tickets.check(context.ticket, context.team.handle, context.team.pes)
    found = context.backward_pass(*gradients, *saved)
    shaped: list[Tensor | None] = [None] * len(context.shapes)
    for index, (gradient, shape) in enumerate(zip(found, context.shapes, strict=False)):
        if gradient is not None and shape is not None:
            shaped[index] = gradient if gradient.shape == shape else gradient.reshape(shape)
    return None, None, None, None, *shaped


def differentiable(schema: str) -> Callable[[Callable[..., Forward]], Callable[..., Any]]:
    """Takes a function of a `Member` and the schema's arguments, and gives one that returns its result or results.

    In grad mode that is recorded whenever the first argument is of a floating-point type, so alike on every PE. The
    compiler sees one operator, and traces what autograd makes of that.
    """

    def define(rule: Callable[..., Forward]) -> Callable[..., Any]:
        name = rule.__name__
        methods = {"forward": staticmethod(_forward), "backward": staticmethod(_backward)}
        function: Any = type(f"Isomem{name.title().replace('_', '')}", (torch.autograd.Function,), methods)

        def apply(anchor: Tensor | None, team: Sequence[int], *arguments: Any) -> Any:
            tracked = any(isinstance(each, Tensor) and each.requires_grad for each in (anchor, *arguments))
            return function.apply(rule, Member(*team), tracked and torch.is_grad_enabled(), anchor, *arguments)

        # Without the tag and the mark, torch.export would take it for a pure function, and drop it if it is unused.
        full_schema = f"_record_{name}(Tensor? anchor, int[] team, {schema}) -> Tensor[]"
        operator_name = library.define(full_schema, tags=(torch.Tag.maybe_aliasing_or_mutating,))
        library.impl(operator_name, apply, "CompositeImplicitAutograd")
        operator = getattr(namespace, operator_name).default
        torch.fx.node.has_side_effect(operator)
        tensors = [
            (index, parameter.name, str(parameter.type) != "Tensor")
            for index, parameter in enumerate(operator._schema.arguments[2:])
            if "Tensor" in str(parameter.type)
        ]

        def record(team: Member, *arguments: Any) -> Any:
            tracked = False
            for index, parameter, is_optional in tensors:
                if isinstance(each := arguments[index], Tensor):
                    tracked = tracked or each.requires_grad
                elif each is not None or not is_optional:
                    raise TypeError(f"isomem.{name}: {parameter} is of type {type(each).__name__}, allowed a tensor")
            needs_anchor = not tracked and torch.is_grad_enabled() and arguments[0].is_floating_point()
            anchor = _anchor if needs_anchor and not _is_exporting() else None
            results = operator(anchor, list(team), *arguments) if tracing() else apply(anchor, team, *arguments)
            return results[0] if len(results) == 1 else tuple(results)

        return record

    return define
