"""Runs Triton kernels in Triton's interpreter, on the shim's GPU memory. Import it before Triton.

A program is one thread there, and a launch returns when the kernel has ended. So this shows the calls' logic and their
dealings with the host, and nothing of their ordering. The interpreter has no inline PTX, which is modelled here.
"""

import ctypes
import os
import re
import time

os.environ["TRITON_INTERPRET"] = "1"

import isomem.torch
import numpy as np
import torch
import triton.language as tl
from shim_arrays import GPU, host_view, synchronize
from triton._C.libtriton import interpreter as native
from triton.runtime import interpreter

__all__ = ["GPU", "synchronize"]


def execute(text, address, first, second):
    name = text.split()[0].rstrip(";")
    word = (ctypes.c_uint32 if name.endswith("32") else ctypes.c_int64).from_address(address)
    if re.fullmatch(r"ld\.relaxed\.sys\.global\.u(32|64) \$0, \[\$1\];", text):
        return word.value
    if re.fullmatch(r"st\.relaxed\.sys\.global\.u(32|64) \[\$1\], \$2;", text):
        word.value = first
    elif text == "red.relaxed.sys.global.add.u64 [$1], $2;":
        operands = np.array([address], np.uint64), np.array([first]), np.array([True])
        native.atomic_rmw(native.RMW_OP.ADD, *operands, native.MEM_SEMANTIC.RELAXED)
    elif text == "atom.relaxed.gpu.global.exch.b64 $0, [$1], $2;":
        old, word.value = word.value, first
        return old
    elif text == "atom.relaxed.gpu.global.cas.b64 $0, [$1], $2, $3;":
        old = word.value
        word.value = second if old == first else old
        return old
    elif text == "mov.u64 $0, %globaltimer;":
        return time.time_ns()
    elif name == "nanosleep.u32":
        time.sleep(1e-3)
    else:
        assert text in ("cvt.u64.u32 $0, %tid.x;", "fence.acq_rel.sys;"), text
    return 0


class InlineAsm:
    def __init__(self, text, constraints, values, types, is_pure, pack):
        self.result = execute(text, *(int(value.data.item()) for value in values))

    def get_result(self, index):
        return interpreter.TensorHandle(np.array([self.result], np.int64), tl.int64)


def as_cpu_tensor(allocate):
    def on_shim(shape, dtype, device, **options):
        array = allocate(shape, dtype, GPU, **options)
        return torch.from_numpy(host_view(array, array.address, array.shape, array.dtype))

    return on_shim


interpreter.InterpreterBuilder.create_inline_asm = InlineAsm
# Kernels work on the memory itself, which peers write too, and not on copies.
interpreter.GridExecutor._init_args_hst = lambda self, arguments, named: (arguments, named)
interpreter.GridExecutor._restore_args_dev = lambda *unused: None
# From NumPy 2.4 on, an array of one element is no integer.
patch_tensor = interpreter._patch_lang_tensor
interpreter._patch_lang_tensor = lambda tensor, scope: (
    patch_tensor(tensor, scope),
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item())),
)
# The interpreter patches the language again at every call of a function, which takes milliseconds. Once is enough.
interpreter._patch_lang(tl.zeros.fn)
interpreter.InterpretedFunction.__call__ = lambda self, *arguments, **named: self.rewrite()(*arguments, **named)
isomem.torch.empty, isomem.torch.zeros = as_cpu_tensor(isomem.empty), as_cpu_tensor(isomem.zeros)
