"""Makes the backend known to torch.distributed, and mends three places where older versions know only their own."""

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d


def backend_of(group: Any, devices: tuple[str, ...] = ("cuda", "cpu")) -> Any:
    """The group's backend of isomem for one of these devices, or None."""
    served = {device.type for device in getattr(group, "_device_types", ())}
    for device in devices:
        backend = group._get_backend(torch.device(device)) if device in served else None
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if hasattr(backend, "team_handle"):
            return backend
    return None


def _create(options: Any, backend_options: object) -> Any:
    from ._backend import create  # a program that makes no group compiles nothing

    return create(options)


def _monitored_barrier(original: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch refuses every backend but gloo by its name."""

    @functools.wraps(original)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
        chosen = group or dist.group.WORLD
        if (backend := backend_of(chosen, ("cpu",))) is None:
            return original(group, timeout, wait_all_ranks)
        timeout = timedelta(seconds=timeout) if isinstance(timeout, float) else timeout
        timeout = backend.options._timeout if timeout is None else timeout
        c10d._check_valid_timeout(timeout)
        return chosen.monitored_barrier(timeout, wait_all_ranks=wait_all_ranks)

    return monitored_barrier


def _get_split_source(original: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch would have a new group of NCCL split itself from a default group of isomem."""

    @functools.wraps(original)
    def get_split_source(*arguments: Any, **named: Any) -> Any:
        source = original(*arguments, **named)
        return None if hasattr(source, "team_handle") else source

    return get_split_source


def _new_process_group_helper(original: Callable[..., Any]) -> Callable[..., Any]:
    """Once any backend is registered, PyTorch gives a group such as "cpu:gloo,cuda:isomem" no default backend."""

    @functools.wraps(original)
    def new_process_group_helper(*arguments: Any, **named: Any) -> Any:
        made = original(*arguments, **named)
        if backend_of(made[0]) is not None and made[0].name() == "undefined":
            made[0]._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        return made

    return new_process_group_helper


def register() -> None:
    dist.Backend.register_backend("isomem", _create, extended_api=True, devices=["cpu", "cuda"])
    if "GLOO" in c10d.monitored_barrier.__code__.co_names:
        dist.monitored_barrier = c10d.monitored_barrier = _monitored_barrier(c10d.monitored_barrier)
    if not hasattr(c10d, "_get_backend_name_for_device"):
        c10d._get_split_source = _get_split_source(c10d._get_split_source)
    if not hasattr(c10d, "_get_default_backend_type_for_backend_config"):
        c10d._new_process_group_helper = _new_process_group_helper(c10d._new_process_group_helper)
