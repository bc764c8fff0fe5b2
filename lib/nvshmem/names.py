"""Prints nvshmem_names.h: a macro for each NVSHMEM name that is isomem's with an `nv` before it.

Macros cost nothing to compile, and serve the host, kernels and NVRTC alike.
"""

from __future__ import annotations  # any Python that runs Meson must run this

from collections.abc import Iterator
from itertools import product

BITWISE_AMO = ["uint", "ulong", "ulonglong", "int32", "int64", "uint32", "uint64"]
STANDARD_AMO = ["int", "long", "longlong", "size", "ptrdiff", *BITWISE_AMO]
FLOATS = ["float", "double"]
HALVES = ["half", "bfloat16"]
WAIT = ["short", "ushort", *STANDARD_AMO]
RMA = [*FLOATS, "char", "schar", "uchar", "int8", "int16", "uint8", "uint16", *WAIT]
BITWISE_REDUCE = ["uchar", "ushort", "int8", "int16", "uint8", "uint16", "size", *BITWISE_AMO]
SIZES = ["8", "16", "32", "64", "128"]
NBI = ["", "_nbi"]
MOVES = ["broadcast", "fcollect", "alltoall"]


def joined(*parts: str | list[str]) -> list[str]:
    """Every way to join one choice from each part."""
    return ["".join(words) for words in product(*([part] if isinstance(part, str) else part for part in parts))]


def contiguous(prefixes: list[str], suffixes: list[str]) -> list[str]:
    return joined(prefixes, ["put", "get"], suffixes, NBI) + joined(prefixes, "put", suffixes, "_signal", NBI)


def at_every_scope() -> list[str]:
    """The calls that have _warp, _block and _on_stream forms."""
    typed = joined(RMA + HALVES, "_")
    reductions = joined(typed, ["sum", "prod", "min", "max"]) + joined(BITWISE_REDUCE, ["_and", "_or", "_xor"])
    return [
        *contiguous(typed, [""]),
        *contiguous([""], [*SIZES, "mem"]),
        *joined(typed, ["iput", "iget", *MOVES]),
        *joined(["iput", "iget"], SIZES),
        *joined(MOVES, "mem"),
        *joined(reductions, ["_reduce", "_reducescatter"]),
        *["barrier", "sync", "team_sync", "quiet"],
    ]


def standard() -> list[str]:
    """The calls without an x. Those that must do more on the host are functions of nvshmem.h."""
    return [
        *contiguous(joined(RMA, "_"), [""]),
        *contiguous([""], [*SIZES, "mem"]),
        *joined(RMA + HALVES, ["_p", "_g"]),
        *joined(FLOATS + STANDARD_AMO, "_atomic_", ["fetch", "set", "swap"]),
        *joined(STANDARD_AMO, "_atomic_", ["compare_swap", "inc", "fetch_inc", "add", "fetch_add"]),
        *joined(BITWISE_AMO, "_atomic_", ["", "fetch_"], ["and", "or", "xor"]),
        *joined(WAIT, ["_wait_until", "_test"], ["", *joined(["_all", "_any", "_some"], ["", "_vector"])]),
        *joined("team_", ["my_pe", "n_pes", "translate_pe", "destroy"]),
        *["my_pe", "n_pes", "ptr", "team_sync", "fence", "quiet", "signal_wait_until", "global_exit", "free"],
        *["finalize", "query_thread", "info_get_version", "info_get_name"],
    ]


def extensions() -> list[str]:
    return [
        *joined(at_every_scope(), ["_warp", "_block", "_on_stream"]),
        *joined(["barrier_all", "sync_all"], ["_warp", "_block"]),
        *joined(RMA + HALVES, ["_p", "_g"], "_on_stream"),
        *joined(WAIT, "_wait_until", ["", "_all", "_all_vector"], "_on_stream"),
        *joined(FLOATS, "_atomic_", ["add", "fetch_add"]),
        *["signal_op", "signal_op_on_stream", "signal_wait_until_on_stream"],
    ]


def definitions() -> Iterator[tuple[str, str]]:
    for name in joined("shmem_", standard()) + joined("shmemx_", extensions()):
        yield "nv" + name, name
    # The host has no calls for the 16-bit floats, and needs none to move them.
    for half in HALVES:
        for name in contiguous([""], ["16"]):
            yield f"nvshmem_{half}_{name.replace('16', '')}", f"shmem_{name}"


print("/* Generated: the NVSHMEM names that stand for one of isomem's. Include <nvshmem.h>. */")
for alias, target in definitions():
    print(f"#define {alias} {target}")
