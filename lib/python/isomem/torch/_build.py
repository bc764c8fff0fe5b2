"""Compiles the backend's C++ side for the running PyTorch, once, and loads it.

pip builds without PyTorch, whose C++ interface changes with each version. torch.utils.cpp_extension would need ninja
and setuptools, and waits for ever on the lock of a builder that was killed.
"""

import contextlib
import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

from .._errors import Error
from .._paths import get_include, get_library_dir

_NAME = "_isomem_c10d"
_SOURCES = Path(__file__).with_name("csrc")
_TORCH = Path(torch.__file__).parent
_OLDEST = (2, 11)


def _file_name() -> str:
    """It holds no path, so a file serves any machine with the same builds of PyTorch and isomem."""
    digest = hashlib.sha256()
    for path in [Path(__file__), *sorted(_SOURCES.iterdir()), *sorted(Path(get_include(), "shmem").iterdir())]:
        digest.update(path.read_bytes())
    # Builds of one version, as by conda and by pip, can differ in their ABI.
    sizes = [(_TORCH / "lib" / name).stat().st_size for name in ("libtorch_cpu.so", "libtorch_python.so")]
    digest.update(repr((torch.version.git_version, sizes)).encode())
    return f"backend-{torch.__version__}-{digest.hexdigest()[:16]}{sysconfig.get_config_var('EXT_SUFFIX')}"


def _cache() -> Path:
    chosen = os.environ.get("TORCH_EXTENSIONS_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(chosen or os.path.expanduser("~/.cache"), "isomem").absolute()


def _refusal(cause: str) -> Error:
    return Error(f"isomem cannot build its torch.distributed backend for PyTorch {torch.__version__}: {cause}")


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    raise _refusal(
        f"{f'CXX is {chosen[0]}, which was not found' if chosen else 'there is no C++ compiler'}. Install g++, or run "
        f"`python -m isomem.torch` on a machine that has it and copy the file that it names into {_cache()}"
    )


def _header_folders() -> list[Path]:
    """conda keeps PyTorch's headers beside its libraries, outside the package."""
    beside_libraries = (_TORCH / "lib/libtorch_cpu.so").resolve().parent.with_name("include")
    folders = [_TORCH / "include", beside_libraries, Path(sysconfig.get_path("include")), Path("/usr/include")]
    for header, remedy in (
        ("Python.h", "install Python's headers, as from the package python3-dev"),
        ("torch/csrc/distributed/c10d/Backend.hpp", "install a PyTorch that has its headers"),
    ):
        if not any((folder / header).exists() for folder in folders):
            raise _refusal(f"{header} is missing; {remedy}")
    return [folder for folder in folders if folder != Path("/usr/include")]


def compile_extension(source: Path, target: Path, *more: str) -> None:
    """The result has no run path, since the libraries that it needs are loaded before it."""
    command = [
        *_compiler(),
        *("-std=c++20", "-O1", "-DNDEBUG", "-shared", "-fPIC", "-fvisibility=hidden", "-s"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *shlex.split(os.environ.get("CXXFLAGS", "")),
        *(f"-isystem{folder}" for folder in _header_folders()),
        *(f"-I{get_include()}", str(source), "-o", str(target), f"-L{_TORCH / 'lib'}", f"-L{get_library_dir()}"),
        *("-lc10", "-ltorch_cpu", "-ltorch_python", "-lisomem", "-pthread", *more),
    ]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise _refusal(
            "the compiler failed. It needs C++20, and a PyTorch that is newer than this isomem may need a newer "
            f"isomem.\n{shlex.join(command)}\n{result.stderr[:4000]}"
        )


@contextlib.contextmanager
def _turn(target: Path) -> Iterator[None]:
    """The lock ends with its holder. It only saves work, so a file system without locks is no obstacle."""
    with target.with_suffix(".lock").open("a") as lock:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _build(target: Path) -> None:
    print(f"isomem: compiling the backend for PyTorch {torch.__version__}, once, into {target}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="isomem-") as folder:
        compile_extension(_SOURCES / "module.cpp", made := Path(folder, target.name))
        # No reader may find half a file under the final name.
        with tempfile.NamedTemporaryFile(dir=target.parent, prefix="partial-", delete=False) as copy:
            copy.write(made.read_bytes())
            copy.flush()
            os.fchmod(copy.fileno(), 0o755)
            os.fsync(copy.fileno())
        os.replace(copy.name, target)


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_NAME, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _build_and_import(target: Path) -> ModuleType:
    with _turn(target):
        with contextlib.suppress(ImportError):  # another rank may have made it meanwhile
            return _import(target)
        _build(target)
    try:
        return _import(target)
    except ImportError as cause:
        raise _refusal(
            f"what it compiled does not fit the PyTorch or the C++ library that is loaded: {cause}"
        ) from None


@functools.cache
def load() -> ModuleType:
    version = tuple(int(number) for number in torch.__version__.split(".")[:2])
    if version < _OLDEST:
        raise _refusal("it needs {}.{} or later".format(*_OLDEST))
    target = _cache() / _file_name()
    with contextlib.suppress(ImportError):  # it is missing, damaged, or from a newer system
        return _import(target)
    with contextlib.suppress(OSError):
        target.parent.mkdir(parents=True, exist_ok=True)
    if os.access(target.parent, os.W_OK):
        return _build_and_import(target)
    print(f"isomem: {target.parent} is not writable; name another folder in TORCH_EXTENSIONS_DIR", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="isomem-") as folder:
        return _build_and_import(Path(folder, target.name))
