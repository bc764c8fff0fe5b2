"""Runs a case in forked ranks, which meet in a file. Each case thus has fresh processes, and PyTorch is imported once.

ISOMEM_TEST_DEVICE is cpu, cuda, or shim: CUDA tensors on the shim, with a PyTorch that has no CUDA.
"""

import functools
import itertools
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from datetime import timedelta
from pathlib import Path

import isomem.torch  # noqa: F401
import torch
import torch.distributed as dist
from isomem.torch import _build

KIND = os.environ.get("ISOMEM_TEST_DEVICE", "cpu")
ON_GPU = KIND != "cpu"
LIMIT_SECONDS = 120

_build.load()


def seconds(count):
    return timedelta(seconds=count)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, check_device=False, equal_nan=True)


class Rank:
    def __init__(self, me, size, folder):
        self.me, self.size, self.folder = me, size, folder
        self.total = size * (size + 1) // 2
        self.store = dist.FileStore(f"{folder}/store", -1)
        self.device = torch.device("cpu")
        self.stays = False
        self._turns = itertools.count()
        if KIND == "shim":
            from shim_torch import install

            install(me)
        if ON_GPU:
            self.device = torch.device("cuda", me % torch.cuda.device_count())
            torch.cuda.set_device(self.device)

    def start(self, backend="isomem", timeout=60, bound=False):
        store = dist.PrefixStore(f"start-{next(self._turns)}", self.store)
        device_id = self.device if bound and ON_GPU else None
        dist.init_process_group(
            backend, store=store, rank=self.me, world_size=self.size, timeout=seconds(timeout), device_id=device_id
        )

    def peer_group(self):
        """A group of NCCL and this device, if NCCL can run here; or else one of gloo and the CPU."""
        may_share = os.environ.get("NCCL_MULTI_RANK_GPU_ENABLE") == "1"
        if KIND == "cuda" and (may_share or torch.cuda.device_count() >= self.size):
            return dist.new_group(backend="nccl"), self.device
        return dist.new_group(backend="gloo"), torch.device("cpu")

    def mine(self, count=4):
        """This rank's number and 1."""
        return torch.full((count,), self.me + 1.0).to(self.device)

    def check_sum(self, group=None, expected=None):
        dist.all_reduce(x := self.mine(), group=group)
        assert x.tolist() == [expected or self.total] * 4, x

    def tell(self, name):
        self.store.set(name, "")

    def hear(self, *names):
        self.store.wait(list(names), seconds(LIMIT_SECONDS))

    def meet(self, name):
        self.tell(f"{name}/{self.me}")
        self.hear(*(f"{name}/{rank}" for rank in range(self.size)))


def _be_rank(function, me, size, folder, env):
    """A rank that sets `stays` ends as a program does, with its groups. That takes PyTorch most of a second."""
    os.dup2(os.open(f"{folder}/errors", os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    os.environ.update(env, LOCAL_RANK=str(me))
    signal.alarm(LIMIT_SECONDS)
    try:
        rank = Rank(me, size, folder)
        function(rank)
        if dist.is_initialized() and not rank.stays:
            rank.meet("end")
            dist.destroy_process_group()
    except Exception:
        print(f"rank {me}:", traceback.format_exc(), file=sys.stderr, flush=True)
        os._exit(2)
    (sys.exit if rank.stays else os._exit)(0)


def run_ranks(function, size, statuses=None, env=None):
    """Gives what the ranks wrote to stderr. One that ends with another status than expected ends the others."""
    statuses, folder = statuses or [0] * size, tempfile.mkdtemp(prefix="isomem-")
    (errors := Path(folder, "errors")).touch()
    sys.stdout.flush()
    children = {os.fork() or _be_rank(function, me, size, folder, env or {}): me for me in range(size)}
    wrong = None
    while children:
        child, status = os.wait()
        me, status = children.pop(child), os.waitstatus_to_exitcode(status)
        if status != statuses[me] and not wrong:
            wrong = f"rank {me} ended with {status}"
            time.sleep(1)
            for other in children:
                os.kill(other, signal.SIGKILL)
    text = errors.read_text(errors="replace")
    shutil.rmtree(folder)
    assert not wrong, f"{wrong}:\n{text}"
    return text


def on_ranks(size, kinds=("cpu", "cuda", "shim"), **options):
    def decorate(function):
        @functools.wraps(function)
        def case():
            if KIND in kinds:
                run_ranks(function, size, **options)

        return case

    return decorate
