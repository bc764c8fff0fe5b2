"""Mixture of experts with routings that the program keeps, as training needs."""

import functools
from typing import Any

from . import _core, _dtypes
from ._interop import is_instance, new_like, shape_of, tracing
from ._memory import place
from ._teams import WORLD, Team

_SCALE_GROUP = 128


class Dispatcher:
    """Makes routings. Any number of them, of any layers, can be in use at once. Making one is a collective.

    Each PE has `places` for experts; by default, ceil(experts / PEs). `dtype` is the widest type that a call will have.
    `scales` is how many floats come with a token that is fp8 already. It is released as a symmetric array is.
    """

    def __init__(
        self,
        *,
        experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        places: int = 0,
        row_alignment: int = 1,
        scales: int = 0,
        dtype: object = "bfloat16",
        id_dtype: object = "int64",
        device: object = "cpu",
        team: Team = WORLD,
    ) -> None:
        if (widest := _dtypes.parse(dtype).name) not in ("bfloat16", "float16", "float32"):
            raise TypeError(f"isomem.Dispatcher: dtype is {widest}, allowed bfloat16, float16 or float32")
        half = "bfloat16" if widest == "float32" else widest
        dtypes = tuple(map(_dtypes.library_code, (half, half, widest, id_dtype)))
        where = place(device, team)
        team._blocks.reclaim()
        places = places or -(-experts // team.n_pes())
        sizes = experts, top_k, hidden, max_tokens, 0, row_alignment, scales, True, places
        self._router, _, self.max_rows, self.first_expert, self.local_experts = _core.moe_create(
            team.handle, sizes, dtypes, where == "cpu"
        )
        self._lease = team._blocks.add(functools.partial(_core.moe_destroy, self._router))
        self.experts, self.top_k, self.hidden, self.places, self.team = experts, top_k, hidden, places, team
        self._scales = scales
        self._header_words = _core.moe_routing_bytes(self._router, 0) // 4
        self._token_words = _core.moe_routing_bytes(self._router, 1) // 4 - self._header_words

    def route(self, expert_ids: Any, *, placement: Any = None, rows: int | None = None) -> "Routing":
        """Gives a row to each of expert_ids[token][slot] but those of -1. A collective, in which no token moves.

        `placement` is int32, and the same on every PE: expert e is at place placement[e] % places of PE
        placement[e] // places. `rows` is how many this PE's arrays of rows will have, and too few are an error of the
        team. By default the call waits for the GPU, and takes just enough.
        """
        call = "Dispatcher.route"
        shape = shape_of(call, "expert_ids", expert_ids)
        if len(shape) != 2:
            raise ValueError(f"isomem.{call}: expert_ids has the shape {shape}, allowed (tokens, top_k)")
        if rows is not None and rows < 0:
            raise ValueError(f"isomem.{call}: rows is {rows}, allowed 0 or more")
        lengths = self._header_words + self._token_words * shape[0], self.places, self.places + 1, self.experts
        handle, counts, offsets, loads = [new_like(call, expert_ids, (length,), "int32") for length in lengths]
        self._call("moe_route", expert_ids, placement, handle, counts, offsets, loads)
        rows = self._count_rows(offsets) if rows is None else rows
        return Routing(self, handle, shape[0], rows, counts, offsets, loads)

    # isomem.torch.Dispatcher overrides the rest.

    def _call(self, name: str, *arguments: Any) -> None:
        getattr(_core, name)(self._router, *arguments)

    def _count_rows(self, offsets: Any) -> Any:
        rows = int(offsets[-1])
        self.team.check()  # a kernel that has failed has written no number
        return rows

    def _dispatch(self, routing: Any, tokens: Any, rows: int, keeps_spare_rows: bool) -> Any:
        out = new_like("Routing.dispatch", tokens, (rows, self.hidden))
        self._call("moe_dispatch_routed", tokens, None, routing, out, None, keeps_spare_rows)
        return out

    def _dispatch_fp8(self, routing: Any, tokens: Any, scales: Any, rows: int, keeps_spare_rows: bool) -> Any:
        dtype, count = None, self._scales
        if scales is None:
            dtype = "float8_e4m3fn" if is_instance(tokens, "torch", "Tensor") else "uint8"
            count = -(-self.hidden // _SCALE_GROUP)
        codes = new_like("Routing.dispatch_fp8", tokens, (rows, self.hidden), dtype)
        row_scales = new_like("Routing.dispatch_fp8", tokens, (rows, count), "float32")
        self._call("moe_dispatch_fp8", tokens, scales, routing, codes, row_scales, keeps_spare_rows)
        return codes, row_scales

    def _combine(self, routing: Any, expert_rows: Any, weights: Any, tokens: int) -> Any:
        out = new_like("Routing.combine", expert_rows, (tokens, self.hidden))
        self._call("moe_combine_routed", expert_rows, out, weights, routing)
        return out

    def _combine_backward(self, routing: Any, gradient: Any, expert_rows: Any, weights: Any) -> Any:
        of_rows = new_like("Routing.combine_backward", expert_rows, expert_rows.shape)
        of_weights = new_like("Routing.combine_backward", gradient, (gradient.shape[0], self.top_k), "float32")
        self._call("moe_combine_backward", expert_rows, gradient, weights, routing, of_rows, of_weights)
        return of_rows, of_weights


class Routing:
    """Where one batch's tokens go. Its calls are collectives, for which every PE uses its result of one `route`."""

    tokens: int
    """This PE's."""
    rows: int
    """Of the arrays that this PE's experts read and write."""
    counts: Any
    """int32 (places,): the rows of the expert at each of this PE's places."""
    offsets: Any
    """int32 (places + 1,): the first row of each, and the end of the last."""
    loads: Any
    """int32 (experts,): the rows that the whole team has for each expert."""

    def __init__(self, dispatcher: Dispatcher, handle: Any, tokens: int, rows: int, *counts: Any) -> None:
        self._dispatcher, self._handle, self.tokens, self.rows = dispatcher, handle, tokens, rows
        self.counts, self.offsets, self.loads = counts

    def dispatch(self, tokens: Any, *, keep_spare_rows: bool = False) -> Any:
        """The rows for this PE's experts. One with no token is zeros.

        With `keep_spare_rows`, those from offsets[-1] on are not written.
        """
        self._check("dispatch", "tokens", tokens, self.tokens)
        return self._dispatcher._dispatch(self._handle, tokens, self.rows, bool(keep_spare_rows))

    def dispatch_fp8(self, tokens: Any, scales: Any = None, *, keep_spare_rows: bool = False) -> tuple[Any, Any]:
        """The rows in float8 e4m3, and a float32 scale for each 128 of their elements. It has no gradient.

        With `scales`, the tokens are fp8 already, and both move as they are. NumPy and CuPy have the codes as uint8.
        """
        self._check("dispatch_fp8", "tokens", tokens, self.tokens)
        codes, scales = self._dispatcher._dispatch_fp8(self._handle, tokens, scales, self.rows, bool(keep_spare_rows))
        return codes, scales

    def combine(self, expert_rows: Any, weights: Any = None) -> Any:
        """For each token, the sum over its slots of weights[token][slot] times the result in that slot's row."""
        self._check("combine", "expert_rows", expert_rows, self.rows)
        return self._dispatcher._combine(self._handle, expert_rows, weights, self.tokens)

    def combine_backward(self, gradient: Any, expert_rows: Any, weights: Any) -> tuple[Any, Any]:
        """The gradients of that call's two arguments, from that of its result. That of `dispatch` is `combine`."""
        self._check("combine_backward", "gradient", gradient, self.tokens)
        self._check("combine_backward", "expert_rows", expert_rows, self.rows)
        of_rows, of_weights = self._dispatcher._combine_backward(self._handle, gradient, expert_rows, weights)
        return of_rows, of_weights

    def _check(self, call: str, name: str, array: Any, rows: int) -> None:
        # A compiler cannot always tell if two sizes are equal. The library checks that the rows suffice.
        allowed = rows, self._dispatcher.hidden
        if not tracing() and (shape := shape_of(f"Routing.{call}", name, array)) != allowed:
            raise ValueError(f"isomem.Routing.{call}: {name} has the shape {shape}, allowed {allowed}")
