"""isomem for Triton kernels: peers' pointers, puts, gets, signals, and waits with the team's deadline.

A kernel takes a `Context` as an argument, and passes it to each call. A call is made by the whole program, on scalars.
"""

from ._calls import fence, get, my_pe, n_pes, peer_ptr, put, signal, wait_until
from ._context import Context

__all__ = ["Context", "fence", "get", "my_pe", "n_pes", "peer_ptr", "put", "signal", "wait_until"]
