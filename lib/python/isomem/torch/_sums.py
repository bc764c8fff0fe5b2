"""The allreduces of Inductor's graph that a fused call can stand for, and whether it can take their place in line."""

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
import torch.distributed
from torch._inductor.pattern_matcher import get_mutation_region_id
from torch._ops import OpOverload
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_or_false, sym_eq

from ._order import namespace

_functional = torch.ops._c10d_functional


class Sum(NamedTuple):
    call: Node
    result: Node
    x: Node
    token: Node | None  # and the team, for isomem's own operators
    team: int
    group: str | None  # for torch.distributed's


def isomem_groups() -> list[str]:
    """As DEVICE:NAME, since a group may have another backend for some devices."""
    configs = torch.distributed.distributed_c10d._world.pg_backend_config if torch.distributed.is_available() else {}
    return sorted(
        entry.removesuffix("isomem") + group.group_name
        for group, config in configs.items()
        for entry in config.split(",")
        if entry.endswith(":isomem")
    )


def same_sizes(one: Any, other: Any) -> bool:
    """It guards on symbolic sizes, so that a PE whose sizes are dynamic decides as one whose sizes are static."""
    return bool(guard_or_false(sym_eq(one, other)))


def _in_place(call: Node) -> Node | None:
    """The tensor that the call sums in place. If it is given a view, the graph speaks of the view's base."""
    base = call.kwargs["_all_bases"][call.kwargs["_x_base_index"]]
    if "_x_slice_dim" in call.kwargs or not is_contiguous_or_false(base.meta["val"]):
        return None
    sizes = [size.meta["val"] if isinstance(size, Node) else size for size in call.kwargs.get("_x_size", ())]
    return base if "_x_size" not in call.kwargs or same_sizes(math.prod(sizes), base.meta["val"].numel()) else None


def _out_of_place(call: Node) -> Node | None:
    x, out = call.kwargs["x"], call.kwargs["_all_bases"][call.kwargs["_out_base_index"]].meta["val"]
    is_view = "_out_size" in call.kwargs or "_out_slice_dim" in call.kwargs
    return (
        x if not is_view and x.meta["val"].dtype == out.dtype and same_sizes(x.meta["val"].shape, out.shape) else None
    )


def find_sum(result: Node) -> Sum | None:
    """The allreduce of which this is the result, if it is a sum that isomem runs."""
    call = result.args[0] if result.args else None
    if not isinstance(call, Node):
        return None
    if call.target is torch.ops.higher_order.auto_functionalized_v2 and result.target is operator.getitem:
        find = {namespace._run_all_reduce_.default: _in_place, namespace._run_all_reduce.default: _out_of_place}
        is_sum = call.args[0] in find and call.kwargs["op"] == "sum"
        is_plain = call.kwargs.get("factor") is None and call.kwargs.get("number") is None
        if (
            is_sum and is_plain and len(call.users) == 2 and (x := find[call.args[0]](call))
        ):  # the other takes the token
            token = call.kwargs["_all_bases"][call.kwargs["_token_base_index"]]
            return Sum(call, result, x, token, call.kwargs["team"], None)
    elif is_wait(result) and call.target is _functional.all_reduce.default and len(call.users) == 1:
        x, op, group = call.args
        if op == "sum" and f"{x.meta['val'].device.type}:{group}" in isomem_groups():
            return Sum(call, result, x, None, -1, group)
    return None


def _ancestors(nodes: Iterable[Node], first: Node) -> set[Node]:
    """These nodes and all that they need, of those from `first` on."""
    found, pending = set(), list(nodes)
    while pending:
        if (node := pending.pop()) not in found and node >= first:
            found.add(node)
            pending += node.all_input_nodes
    return found


def is_wait(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target.name() == "_c10d_functional::wait_tensor"


def _is_collective(node: Node) -> bool:
    """Of torch.distributed, or a fused call that stands for one."""
    if node.target is namespace._fused_norm.default:
        return node.kwargs["group"] is not None
    return "c10d" in getattr(node.target, "namespace", "") and not is_wait(node)


def _can_move(node: Node) -> bool:
    if isinstance(node.target, OpOverload):
        return is_wait(node) or (node.target.namespace in ("aten", "prims") and not node.is_impure())
    return node.op == "get_attr" or getattr(node.target, "__module__", None) in ("_operator", "math")


def _stays_in_line(call: Node, inputs: list[Node]) -> bool:
    """Inductor keeps torch.distributed's collectives in order, but only data holds a fused call between them."""
    collectives = [node for node in call.graph.nodes if _is_collective(node)]
    place = collectives.index(call)
    follows = all(last in _ancestors(inputs, last) for last in collectives[:place][-1:])
    return follows and all(call in _ancestors([following], call) for following in collectives[place + 1 :][:1])


def make_way(total: Sum, inputs: list[Node], last: Node) -> bool:
    """Moves a fused call's inputs before the allreduce, unless calls would then change order.

    `last` is the last node that the fused call replaces.
    """
    late = sorted(_ancestors(inputs, total.call))
    writes_between = get_mutation_region_id(last.graph, total.call) != get_mutation_region_id(last.graph, last)
    if writes_between or not all(map(_can_move, late)):
        return False
    if total.group is not None and not _stays_in_line(total.call, inputs):
        return False
    for node in late:
        total.call.prepend(node)
    return True
