"""The Python side of the torch.distributed backend: it makes and ends a group's teams. csrc/ has the operations, and
calls most of these functions by name."""

import atexit
import contextlib
import ctypes
import functools
import os
from typing import Any

import torch
import torch.distributed as dist

from .. import _core, _runtime
from .._alone import create_team
from .._errors import CollectiveTimeoutError, Error, error_class
from .._store import StoreGather
from .._teams import WORLD, Team, live_teams
from ._build import load

_TIMEOUT = 7  # SHMEMX_ERROR_TIMEOUT

_offering: int | None = None  # the main team of the group that has offered the world


class Options(torch._C._distributed_c10d.Backend.Options):
    """split_group copies its parent's, which PyTorch's own class does not allow in every version."""

    def __init__(self, model: Any) -> None:
        super().__init__("isomem", model._timeout)
        self.group_name, self.global_ranks_in_group = model.group_name, model.global_ranks_in_group

    def __deepcopy__(self, memo: object) -> "Options":
        return Options(self)


@functools.cache
def backend_class() -> Any:
    module = load()
    atexit.register(module.await_threads)
    made = module.Backend
    made.options = property(lambda backend: Options(backend._options()))
    made._set_default_timeout = made.set_timeout
    made.mem_allocator = property(lambda backend: _allocator().allocator())
    # PyTorch and programs call these on NCCL's backend. Here ranks that are left out of a group have no part in making
    # it, and the teams map the pool's memory by themselves.
    made.perform_nocolor_split = made.register_mem_pool = made.deregister_mem_pool = lambda *ignored, **named: None
    made.suspend = lambda backend: team_with(backend.team_handle).suspend()
    made.resume = lambda backend: team_with(backend.team_handle).resume()
    return made


def team_with(handle: int) -> Team:
    for team in live_teams:
        if team.handle == handle:
            return team
    raise Error("isomem: the process group has been destroyed")


def create(options: Any) -> Any:
    global _offering
    store, rank, size, ranks = options.store, options.group_rank, options.group_size, options.global_ranks_in_group
    backend = backend_class().join(store, rank, size, options.group_id, options.timeout, ranks)
    if not ranks or (_offering is None and ranks == list(range(dist.get_world_size()))):
        _offering = backend.team_handle
        _runtime.offer(
            _runtime.Offer(StoreGather(store, rank, size, "world"), min(options.timeout.total_seconds(), 1e9))
        )
    return backend


def join(store: Any, rank: int, size: int, seconds: float) -> tuple[int, int]:
    """Gives the main team and the host's."""
    main = create_team(store=store, rank=rank, size=size, timeout=seconds)
    try:
        host = main.split(color=0)
    except BaseException:
        main.destroy()
        raise
    assert host
    return main.handle, host.handle


def join_pair(store: Any, rank: int, peer: int, seconds: float) -> int:
    try:
        return create_team(store=store, rank=int(rank > peer), size=len({rank, peer}), timeout=seconds).handle
    except CollectiveTimeoutError:
        what = f"rank {rank} waited {seconds:g} s for rank {peer} to begin its first message with it"
        raise _exception_class(_TIMEOUT)(f"isomem: {what}") from None


def shrink(main: int, host: int, excluded: list[int]) -> tuple[int, int]:
    """A split would give the host team a GPU, if the main team has one."""
    rest = team_with(main).shrink(excluded)
    try:
        return rest.handle, team_with(host).shrink(excluded).handle
    except BaseException:
        rest.destroy()
        raise


def attach(handle: int, ordinal: int) -> None:
    _runtime.attach(handle, ordinal)
    if handle == _offering and _runtime.job is None:
        _core.set_stand_in(handle)


def release(handle: int, has_failed: bool, may_wait_for_others: bool) -> None:
    global _offering
    # A team whose memory is still in use lasts as long as the process.
    for team in [team for team in live_teams if team.handle == handle and not team._blocks_in_use()]:
        team.destroy()
    if handle == _offering:
        _offering = None
        _runtime.offer(None)
        if _runtime.job and not _runtime.job.asked_for and (has_failed or may_wait_for_others):
            _end_world(has_failed)


def _end_world(has_failed: bool) -> None:
    """After a fault the other ranks may never come."""
    if not has_failed:
        return _runtime.finalize()
    _core.set_fatal(False)
    WORLD.abort()
    with contextlib.suppress(Error):
        _runtime.finalize()


def waits_block() -> bool:
    return os.environ.get("TORCH_NCCL_BLOCKING_WAIT") == "1"


def errors_end_process() -> bool:
    """As NCCL's watchdog does with these values, and with none. torchrun sets the first."""
    raises = waits_block() or (_runtime.job is not None and _runtime.job.raises_kernel_errors)
    return os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", "3") in ("1", "3") and not raises


@functools.cache
def _exception_class(code: int) -> type[Error]:
    """Programs catch PyTorch's class, or the package's."""
    kind = error_class(code)
    return type(kind.__name__, (kind, dist.DistBackendError), {"__module__": "isomem"})


def exception_for(code: int, message: bytes) -> Error:
    return _exception_class(code)(message.decode(errors="replace"))


def _for_ever(made: Any) -> Any:
    """Tensors of the pool may be freed after the interpreter has cleared this module."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))
    return made


@functools.cache
def _allocator() -> Any:
    names = "isomem_pool_allocate", "isomem_pool_free"
    return _for_ever(torch.cuda.memory.CUDAPluggableAllocator(load().__file__, *names))


@functools.cache
def pool_of(gpu: int) -> Any:
    with torch.cuda.device(gpu):
        return _for_ever(torch.cuda.MemPool(_allocator().allocator()))


def allocate(size: int, like: torch.Tensor) -> torch.Tensor:
    if not like.is_cuda:
        return like.new_empty(size)
    with torch.cuda.use_mem_pool(pool_of(like.device.index), like.device):
        return like.new_empty(size)
