"""A clean Python environment outside the checkout, with the package in it."""

import functools
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from commands import ISOMEM_RUN, SOURCE

HERE = Path(__file__).resolve().parent
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")},
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


def execute(*command, env=None, check=True, **options):
    """Gives the output, which has the errors in it. At the time limit a launcher gets to end its processes."""
    words = ["timeout", "--kill-after=40", "600", *map(str, command)]
    variables = {**ENVIRONMENT, **{name: str(value) for name, value in (env or {}).items()}}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(words, env=variables, text=True, errors="replace", check=False, **streams, **options)
    expected = result.returncode == 0 if check else result.returncode not in (0, 124)
    assert expected, f"{words} gave {result.returncode}:\n{result.stdout}"
    return result.stdout


@functools.cache
def base_python():
    return subprocess.run([HERE / "environment"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def is_committed():
    status = subprocess.run(["git", "status", "--porcelain"], cwd=SOURCE, capture_output=True, check=False)
    return (SOURCE / ".git").exists() and status.returncode == 0 and not status.stdout


class Installed(unittest.TestCase):
    """The tests of a subclass share one install, made with its `setup_args`."""

    setup_args = ()
    build_env = None

    @classmethod
    def setUpClass(cls):
        temporary = tempfile.TemporaryDirectory(prefix="isomem-")
        cls.folder = Path(temporary.name)
        cls.addClassCleanup(temporary.cleanup)
        ENVIRONMENT["TORCH_EXTENSIONS_DIR"] = str(cls.folder)  # where the backend is compiled
        cls.python, cls.site = cls.make_environment("clean")
        cls.config = [f"-Csetup-args={argument}" for argument in cls.setup_args]
        try:
            cls.pip("download", "--retries=1", "--timeout=10", "--no-deps", "--dest", cls.folder, "meson-python")
        except AssertionError:
            if base_python().startswith(str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")))):
                raise  # this Python was fetched, so the machine is not meant to be offline
            print("There is no package index, so Meson installs the package in place of pip.")
            cls.wheel = None
            cls.install_with_meson()
            return
        source = f"git+{SOURCE.as_uri()}" if is_committed() else SOURCE
        cls.pip("wheel", "--wheel-dir", cls.folder, *cls.config, source)
        (cls.wheel,) = cls.folder.glob("isomem-*.whl")
        cls.pip("install", "--no-index", cls.wheel)

    @classmethod
    def make_environment(cls, name):
        """It sees the base Python's NumPy, PyTorch and pip, after its own packages."""
        execute(base_python(), "-m", "venv", "--without-pip", cls.folder / name)
        (site,) = (cls.folder / name).glob("lib/python3.??/site-packages")
        listing = "import sys; print(*(path for path in sys.path if path.endswith('-packages')), sep='\\n')"
        folders = execute(base_python(), "-c", listing)
        (site / "base.pth").write_text(folders)
        return cls.folder / name / "bin/python", site

    @classmethod
    def pip(cls, *arguments, python=None):
        return execute(python or cls.python, "-m", "pip", *arguments, cwd=cls.folder, env=cls.build_env)

    @classmethod
    def install_with_meson(cls):
        build, machine = cls.folder / "build", cls.folder / "machine.ini"
        machine.write_text(f"[binaries]\npython = {str(cls.python)!r}\n")
        options = "-Dpython=true", "-Dtools=false", "-Dexamples=false", f"-Dpython.platlibdir={cls.site}"
        execute("meson", "setup", build, SOURCE, "--native-file", machine, *options, *cls.setup_args, env=cls.build_env)
        execute("meson", "install", "-C", build, "--tags=python-runtime", env=cls.build_env)

    def mpirun(self, pes, *arguments, **options):
        return execute(ISOMEM_RUN, "-np", pes, self.python, *arguments, cwd=self.folder, **options)

    def need_pytorch(self):
        if execute(self.python, "-c", "import importlib.util as util; print(util.find_spec('torch'))") == "None\n":
            self.skipTest("no PyTorch: install micromamba, or name a Python that has it in ISOMEM_TEST_PYTHON")

    def need_triton(self):
        """Gives the variables with which it is found."""
        self.need_pytorch()
        env = {"PYTHONPATH": Path(base_python()).parents[1] / "triton", "TRITON_CACHE_DIR": self.folder / "triton"}
        probe = "import importlib.util as util; print(util.find_spec('triton'))"
        if execute(self.python, "-c", probe, env=env) == "None\n":
            self.skipTest("no Triton: name a Python that has it in ISOMEM_TEST_PYTHON")
        return env

    def run_cases_with_pytorch(self, cases, **options):
        self.need_pytorch()
        self.assert_all_passed(cases, execute(self.python, cases, cwd=self.folder, **options))

    def torchrun(self, pes, *arguments, **options):
        self.need_pytorch()
        launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={pes}"
        return execute(self.python, *launcher, *arguments, cwd=self.folder, **options)

    def assert_all_passed(self, cases, output):
        names = [line[4:].partition("(")[0] for line in cases.read_text().splitlines() if line.startswith("def case_")]
        self.assertEqual([name for name in names if f"passed {name} " not in output], [], output)
