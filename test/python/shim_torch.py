"""Puts shim_torch.cpp behind the few functions of torch.cuda that the backend's cases use.

Run as a program, it compiles that file into ISOMEM_SHIM_TORCH.
"""

import contextlib
import ctypes
import os
import types
from pathlib import Path

import torch
from isomem.torch import _build


def install(ordinal):
    shim = ctypes.CDLL(os.environ["ISOMEM_SHIM_TORCH"])
    for function in shim.shim_torch_new_stream, shim.shim_torch_exchange_stream, shim.shim_torch_end_capture:
        function.restype = ctypes.c_void_p
    shim.shim_torch_start(ordinal)

    @contextlib.contextmanager
    def stream(handle):
        before = shim.shim_torch_exchange_stream(ctypes.c_void_p(handle))
        try:
            yield
        finally:
            shim.shim_torch_exchange_stream(ctypes.c_void_p(before))

    @contextlib.contextmanager
    def graph(made):
        shim.shim_torch_await_device()
        with stream(shim.shim_torch_new_stream()):
            shim.shim_torch_begin_capture()
            yield
            handle = ctypes.c_void_p(shim.shim_torch_end_capture())
        made.replay = lambda: shim.shim_torch_replay(handle)

    vars(torch.accelerator).update(
        is_available=lambda: True, current_accelerator=lambda **named: torch.device("cuda"), device_count=lambda: 16
    )
    vars(torch.cuda).update(
        _lazy_init=lambda: None,
        device_count=lambda: 16,
        get_device_capability=lambda device: (9, 0),
        set_device=lambda device: None,
        synchronize=shim.shim_torch_await_device,
        Stream=shim.shim_torch_new_stream,
        stream=stream,
        current_stream=lambda: types.SimpleNamespace(synchronize=shim.shim_torch_await_stream),
        CUDAGraph=types.SimpleNamespace,
        graph=graph,
    )


if __name__ == "__main__":
    here, library = Path(__file__).resolve().parent, Path(os.environ["ISOMEM_SHIM"], "libcuda.so.1")
    target = Path(os.environ["ISOMEM_SHIM_TORCH"])
    _build.compile_extension(here / "shim_torch.cpp", target, "-O0", f"-I{here.parent}/shim/include", str(library))
