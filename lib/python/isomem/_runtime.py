"""Starting and stopping the library, and attaching the GPU."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from . import _core, _store
from ._errors import Error
from ._teams import INVALID, WORLD, Team, live_teams

Allgather = Callable[[bytes], Iterable[bytes]]


@dataclass
class Job:
    allgather: Allgather | None  # kept, since it may hold the server of the others' store
    gpu: int | None = None
    raises_kernel_errors: bool = False
    asked_for: bool = False  # by init(), and not only by a process group


@dataclass
class Offer:
    """A world that a process group of all ranks stands ready to start."""

    allgather: _store.StoreGather
    timeout: float


job: Job | None = None
_offer: Offer | None = None


def joined(allgather: Allgather) -> Callable[[bytes], bytes]:
    return lambda mine: b"".join(allgather(mine))


def start(allgather: Allgather | None, rank: int, size: int) -> Job:
    global job
    _core.init(allgather and joined(allgather), rank, size)
    _core.set_stand_in(INVALID)
    job = Job(allgather)
    WORLD._open()
    return job


def offer(new: Offer | None) -> None:
    """The world's numbers are known from now on, so asking for them waits for no other PE."""
    global _offer
    _offer = new
    _core.set_stand_in(INVALID)
    if job is None:
        WORLD._rank, WORLD._pes = (new.allgather.rank, tuple(range(new.allgather.size))) if new else (-1, ())


def start_offered() -> bool:
    """The extension calls it where a call needs the world, and none runs."""
    if _offer is None:
        return False
    start(_offer.allgather, _offer.allgather.rank, _offer.allgather.size)
    if "SHMEMX_TIMEOUT" not in os.environ:
        WORLD.set_timeout(_offer.timeout)
    return True


def running() -> Job:
    if job is None:
        raise Error("isomem is not running in this process; call isomem.init() first")
    return job


def init(
    *,
    allgather: Allgather | None = None,
    rank: int | None = None,
    size: int | None = None,
    kernel_errors: Literal["exit", "raise"] | None = None,
) -> None:
    """Joins the job: that of torch.distributed, torchrun or mpirun, or else a job of one PE.

    `allgather`, with `rank` and `size`, chooses other processes: given this one's bytes, it returns every process's, in
    rank order. An error that a kernel finds ends the job, unless `kernel_errors` is "raise": then the team's next call
    raises it. While the job runs, another call changes only that.
    """
    if kernel_errors not in (None, "exit", "raise"):
        raise ValueError(f"isomem.init: kernel_errors is {kernel_errors!r}, allowed 'exit' or 'raise'")
    if allgather is not None or rank is not None or size is not None:
        if allgather is None or rank is None or size is None:
            raise TypeError("isomem.init: allgather, rank and size go together")
        if job:
            raise Error("isomem.init: a job is running; drop its symmetric arrays and call isomem.finalize() first")
        start(allgather, rank, size)
    elif job or start_offered():
        WORLD.check()
    elif found := _store.torch_job():
        start(found[0] or (lambda mine: [mine]), found[1], found[2])
    else:
        start(None, 0, 1)
    current = running()
    current.asked_for = True
    if kernel_errors:
        current.raises_kernel_errors = kernel_errors == "raise"
        _core.set_fatal(current.gpu is not None and not current.raises_kernel_errors)


def is_initialized() -> bool:
    return job is not None


def my_pe() -> int:
    """This PE's number in the world."""
    return WORLD.my_pe()


def n_pes() -> int:
    """How many PEs the world has."""
    return WORLD.n_pes()


def parse_device(device: object) -> tuple[bool, int | None]:
    """Whether a device is a GPU, and which, if it says."""
    kind, colon, ordinal = (f"cuda:{device}" if type(device) is int else str(device)).partition(":")
    if kind == "cpu" and not colon:
        return False, None
    if kind == "cuda" and (not colon or (ordinal.isdecimal() and int(ordinal) < 2**31)):
        return True, int(ordinal) if colon else None
    raise ValueError(f"isomem: device is {device!r}, allowed 'cpu', 'cuda', 'cuda:N' or N")


def torch_gpu() -> int | None:
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else None


def attach(team: int, ordinal: int | None) -> int:
    """Attaches a GPU to the team if it stands alone, and otherwise to the world. The extension calls it too."""
    gpu = _core.gpu_of(team)
    if gpu is None:
        from ._cuda import current_device

        stands_alone = _core.team_describe(team)[2]
        ordinal = torch_gpu() if ordinal is None else ordinal
        with contextlib.nullcontext() if ordinal is None else current_device("init_gpu", ordinal):
            gpu = _core.gpu_init(team if stands_alone else WORLD.handle)
        if not stands_alone:
            running().gpu = gpu
            _core.set_fatal(not running().raises_kernel_errors)
    if ordinal not in (None, gpu):
        raise ValueError(f"isomem: device is cuda:{ordinal}, but this PE uses cuda:{gpu}")
    return gpu


def gpu_named(call: str, device: object) -> int | None:
    on_gpu, ordinal = parse_device(device)
    if not on_gpu:
        raise ValueError(f"isomem.{call}: device is the CPU, allowed 'cuda', 'cuda:N' or N")
    return ordinal


def init_gpu(device: object = "cuda", *, team: Team = WORLD) -> int:
    """Attaches a GPU, and returns its ordinal. Every PE of the world calls it, or of `team` if that stands alone.

    Their first collective on a GPU array implies it. "cuda" is the current device of PyTorch or CUDA, or if there is
    none, a GPU near this PE.
    """
    return attach(team.handle, gpu_named("init_gpu", device))


def _teams_of_world() -> list[Team]:
    return [team for team in live_teams if not team.stands_alone]


def _memory_is_in_use() -> bool:
    if any(team._blocks.held_here() for team in _teams_of_world()):
        gc.collect()
    held = bytearray([any(team._blocks.held_here() for team in _teams_of_world())])
    if not _core.team_failed(WORLD.handle):
        _core.all_reduce(WORLD.handle, held, held, "max", None, None)
    return bool(held[0])


def finalize() -> None:
    """Leaves the job, so that `init` can start another. A collective, which a program that ends well need not call.

    While any PE still holds a symmetric array or a router, the job goes on until the processes exit.
    """
    global job
    if job is None or _memory_is_in_use():
        return
    try:
        _core.finalize()
    finally:
        if not _core.team_exists(WORLD.handle):
            job = None
            for team in _teams_of_world():
                team._close()
            offer(_offer)
