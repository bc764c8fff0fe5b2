"""The structs and codes of the device headers, by name. The extension gives every offset, size and value."""

import triton
import triton.language as tl

from .. import _core
from . import _ptx

# A constexpr, so that it is in the key of Triton's cache; and only one, since each launch compares them all.
_LAYOUT = tl.constexpr(_core.device_layout())


@triton.constexpr_function
def value_of(name: str) -> int:
    """A constant, or a field's offset."""
    return int({row[0]: row[1] for row in _LAYOUT.value}[name])


@triton.constexpr_function
def size_of(field: str) -> int:
    return int({row[0]: row[2] for row in _LAYOUT.value}[field])


@triton.constexpr_function
def _holder_of(field: str) -> str:
    """The descriptor's pointer to the field's struct."""
    holders = {"team_counters": "counters", "scratch_header": "header", "status_page": "page"}
    return holders[field[: field.index(".")]]


@triton.jit
def described(context: tl.tensor, field: tl.constexpr, index: tl.tensor = 0) -> tl.tensor:
    """A field of the descriptor, which never changes."""
    return tl.load(context + value_of("descriptor." + field) // 8 + index)


@triton.jit
def address_of(context: tl.tensor, field: tl.constexpr) -> tl.tensor:
    return described(context, _holder_of(field)) + value_of(field)


@triton.jit
def read(context: tl.tensor, field: tl.constexpr) -> tl.tensor:
    return _ptx.load_relaxed_sys(address_of(context, field), size_of(field))


@triton.jit
def write(context: tl.tensor, field: tl.constexpr, value: tl.tensor) -> None:
    _ptx.store_relaxed_sys(address_of(context, field), value, size_of(field))
