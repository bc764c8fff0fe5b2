"""Mixture of experts."""

import functools
from typing import Any

from . import _core, _dtypes
from ._interop import new_like
from ._memory import Array, place
from ._teams import WORLD, Team


class Router:
    """Sends tokens to their experts, and brings the weighted results back. Making one is a collective.

    Expert e lives on PE e // ceil(experts / PEs). A router holds the routing of its latest dispatch. It is released as
    a symmetric array is.
    """

    rows: Any
    """(max_rows, hidden): the tokens that came, grouped by local expert."""
    scales: Any
    """(max_rows, scales), or None: the floats that came with them."""
    counts: Any
    """int32 (local_experts,): the rows of each expert."""
    offsets: Any
    """int32 (local_experts + 1,): the first row of each expert, and the end of the last."""

    def __init__(
        self,
        *,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        max_rows: int = 0,
        row_alignment: int = 1,
        scales: int = 0,
        token_dtype: object = "bfloat16",
        expert_dtype: object = "bfloat16",
        sum_dtype: object = None,
        id_dtype: object = "int64",
        device: object = "cpu",
        team: Team = WORLD,
    ) -> None:
        sum_dtype = expert_dtype if sum_dtype is None else sum_dtype
        dtypes = tuple(map(_dtypes.library_code, (token_dtype, expert_dtype, sum_dtype, id_dtype)))
        where = place(device, team)
        team._blocks.reclaim()
        sizes = experts, top_k, hidden, max_tokens, max_rows, row_alignment, scales, False, 0
        self._router, addresses, self.max_rows, self.first_expert, self.local_experts = _core.moe_create(
            team.handle, sizes, dtypes, where == "cpu"
        )
        self._lease = team._blocks.add(functools.partial(_core.moe_destroy, self._router))
        self._sum_dtype = _dtypes.parse(sum_dtype).name
        self.hidden = hidden

        def buffer(index: int, dtype: object, *shape: int) -> Any:
            name = _dtypes.parse(dtype).name
            return self._view(Array(shape, name, where, addresses[index], self._lease, team, addresses[index]))

        self.rows = buffer(0, token_dtype, self.max_rows, hidden)
        self.scales = buffer(1, "float32", self.max_rows, scales) if scales else None
        self.counts = buffer(2, "int32", self.local_experts)
        self.offsets = buffer(3, "int32", self.local_experts + 1)

    def _view(self, array: Array) -> Any:
        return array

    def dispatch(
        self, tokens: Any, expert_ids: Any, weights: Any = None, scales: Any = None, *, stream: object = None
    ) -> None:
        """Delivers tokens[t] to each expert in expert_ids[t], where -1 is none. The float32 weights are for combine."""
        buffers = self.rows, self.scales, self.counts, self.offsets
        _core.moe_dispatch(self._router, tokens, expert_ids, weights, scales, buffers, stream)

    def combine(self, expert_rows: Any, tokens: int | None = None, *, out: Any = None, stream: object = None) -> Any:
        """For each token of the latest dispatch, the sum of weight times result over its experts.

        `expert_rows` has each result in the row where its token came, and may be `rows`. Give either `out`, or how
        many `tokens` were dispatched.
        """
        out = self._result(expert_rows, tokens, out)
        _core.moe_combine(self._router, expert_rows, out, stream)
        return out

    def _result(self, expert_rows: Any, tokens: int | None, out: Any) -> Any:
        if (tokens is None) == (out is None):
            raise TypeError("isomem.Router.combine: give either tokens or out")
        if tokens is None:
            return out
        return new_like("Router.combine", expert_rows, (tokens, self.hidden), self._sum_dtype)
