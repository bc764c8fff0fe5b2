"""How the backend's C++ side gets compiled. A script stands in for the compiler, and hands over the real file."""

import contextlib
import os
import shlex
import signal
import tempfile
import time
from pathlib import Path
from unittest import mock

import isomem
import torch
from cases import raises, run
from isomem.torch import _build

BUILT = _build._cache() / _build._file_name()


def in_child(function):
    """The module can be loaded only once in a process."""
    if child := os.fork():
        return child
    try:
        os.setpgid(0, 0)
        function()
        os._exit(0)
    except BaseException as error:
        print(repr(error), flush=True)
        os._exit(1)


def succeed(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


@contextlib.contextmanager
def compiler(script=""):
    """Gives a folder with an empty cache, in which each run of the compiler adds a line to `runs`."""
    succeed(in_child(_build.load))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        hand_over = f'while [ "$1" != -o ]; do shift; done; cp {shlex.quote(str(BUILT))} "$2"'
        (folder / "cxx").write_text(f"cd {shlex.quote(name)}; echo >>runs\n{script}\n{hand_over}\n")
        with mock.patch.dict(os.environ, TORCH_EXTENSIONS_DIR=name, TMPDIR=name, CXX=f"sh {shlex.quote(name)}/cxx"):
            yield folder


def runs(folder):
    return len((folder / "runs").read_text())


def case_ranks_that_start_together_compile_once():
    with compiler("sleep 0.3") as folder:
        succeed(*(in_child(_build.load) for _ in range(4)))
        succeed(in_child(_build.load))
        assert runs(folder) == 1


def case_a_builder_that_is_killed_holds_nobody_up():
    with compiler("[ -e stuck ] || { touch stuck; sleep 60; }") as folder:
        builder = in_child(_build.load)
        while not (folder / "stuck").exists():
            time.sleep(0.01)
        waiter = in_child(_build.load)
        os.kill(builder, signal.SIGKILL)
        succeed(waiter)
        os.killpg(builder, signal.SIGKILL)
        os.waitpid(builder, 0)
        assert runs(folder) == 2


def case_a_damaged_file_is_replaced():
    with compiler() as folder:
        (folder / "isomem").mkdir()
        (folder / "isomem" / BUILT.name).write_text("no library")
        succeed(in_child(_build.load))
        assert (folder / "isomem" / BUILT.name).read_bytes() == BUILT.read_bytes()


def case_a_cache_that_cannot_be_made():
    with compiler() as folder, mock.patch.dict(os.environ, TORCH_EXTENSIONS_DIR=str(folder / "cxx")):
        succeed(in_child(lambda: _build.load().Backend))


def case_another_pytorch_gets_another_file():
    with mock.patch.object(torch.version, "git_version", "another"):
        assert _build._file_name() != BUILT.name


def case_refusals():
    with compiler("echo 'no such member' >&2; exit 1"):
        with raises(isomem.Error, r"(?s)for PyTorch 2\.\d+.* compiler failed.* newer isomem.*no such member"):
            _build.load()
        with mock.patch.dict(os.environ, CXX="", PATH="/nowhere"), raises(isomem.Error, "no C.. compiler. Install g"):
            _build.load()
        with mock.patch.object(torch, "__version__", "2.9.1+cpu"), raises(isomem.Error, "2.9.1.*needs 2.11 or later"):
            _build.load()
    junk = compiler('while [ "$1" != -o ]; do shift; done; echo junk >"$2"; exit')
    with junk, raises(isomem.Error, "does not fit the PyTorch"):
        _build.load()


run(globals())
