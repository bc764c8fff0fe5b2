"""Symmetric memory and collectives for GPUs and CPUs.

Every process of a job is a PE. A collective is called by every PE of a team, in the same order. On GPU arrays it
enqueues work on the current stream, and on CPU arrays it returns when the result is there.
"""

import importlib as _importlib
import sys as _sys

from ._alone import create_team, get_unique_id, release_unique_id
from ._collectives import all_gather, all_reduce, all_to_all_v, barrier, broadcast, reduce, reduce_scatter
from ._core import VERSION as __version__
from ._errors import (
    AbortedError,
    CollectiveTimeoutError,
    Error,
    InvalidArgumentError,
    MismatchError,
    OutOfMemoryError,
    PeerError,
    UnsupportedError,
)
from ._gemm import all_gather_gemm, gemm_all_reduce, gemm_reduce_scatter
from ._group import Group
from ._memory import Array, ShareableArray, collect, empty, empty_shareable, register, zeros
from ._messages import exchange, recv, send
from ._moe import Router
from ._norm import all_reduce_rms_norm, all_reduce_rms_norm_fp8
from ._paths import get_include, get_library_dir
from ._routing import Dispatcher, Routing
from ._runtime import finalize, init, init_gpu, is_initialized, my_pe, n_pes
from ._teams import WORLD, Team
from ._tune import tune

__all__ = [
    "WORLD",
    "AbortedError",
    "Array",
    "CollectiveTimeoutError",
    "Dispatcher",
    "Error",
    "Group",
    "InvalidArgumentError",
    "MismatchError",
    "OutOfMemoryError",
    "PeerError",
    "Router",
    "Routing",
    "ShareableArray",
    "Team",
    "UnsupportedError",
    "__version__",
    "all_gather",
    "all_gather_gemm",
    "all_reduce",
    "all_reduce_rms_norm",
    "all_reduce_rms_norm_fp8",
    "all_to_all_v",
    "barrier",
    "broadcast",
    "collect",
    "create_team",
    "empty",
    "empty_shareable",
    "exchange",
    "finalize",
    "gemm_all_reduce",
    "gemm_reduce_scatter",
    "get_include",
    "get_library_dir",
    "get_unique_id",
    "init",
    "init_gpu",
    "is_initialized",
    "my_pe",
    "n_pes",
    "recv",
    "reduce",
    "reduce_scatter",
    "register",
    "release_unique_id",
    "send",
    "tune",
    "zeros",
]

# For the other order of imports there is _isomem_torch_hook.
if _sys.modules.get("torch"):
    _importlib.import_module("isomem.torch")
