"""Programs built outside the checkout, against a copy that was installed and then moved."""

import os
import re
import shlex
import shutil
import tempfile
import unittest
from pathlib import Path

from commands import BUILD, SOURCE, InFolder, run

NVCC = os.environ.get("ISOMEM_NVCC")


class Installed(InFolder):
    @classmethod
    def setUpClass(cls):
        # Meson points the loader at the build tree.
        folders = os.environ.pop("LD_LIBRARY_PATH", "").split(":")
        if others := [folder for folder in folders if folder and not Path(folder).is_relative_to(BUILD)]:
            os.environ["LD_LIBRARY_PATH"] = ":".join(others)
        temporary = tempfile.TemporaryDirectory()
        cls.addClassCleanup(temporary.cleanup)
        staging = Path(temporary.name, "staging")
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", staging)
        cls.prefix = next(staging.rglob("isomem-run")).parent.parent.rename(Path(temporary.name, "moved here"))
        cls.tools = cls.prefix / "bin"

    def setUp(self):
        super().setUp()
        shutil.copytree(SOURCE / "test/build/user", self.folder, dirs_exist_ok=True)

    def here(self, *command, **options):
        return run(*command, cwd=self.folder, **options).stdout

    def pkg_config(self, name="isomem"):
        env = {"PKG_CONFIG_LIBDIR": next(self.prefix.rglob("pkgconfig")), "PKG_CONFIG_PATH": None}
        return shlex.split(self.here("pkg-config", "--cflags", "--libs", name, env=env))

    def check_sum(self, program="./sum"):
        self.assertIn(str(self.prefix), self.here("ldd", program))
        self.assertEqual(self.here(self.tools / "isomem-run", "-np", "3", program), "sum 6\n")

    def check_nvshmem(self, program="./nvshmem_hello"):
        self.assertEqual(self.here(program), "1 PEs\n")

    def test_nvshmem_headers(self):
        build = ["nvshmem_hello.c", "-o", "nvshmem_hello"]
        for command in (
            ["cc", *build, *self.pkg_config("isomem-nvshmem")],
            [self.tools / "isomem-cc", "--nvshmem", *build],
        ):
            self.here(*command)
            self.check_nvshmem()

    def test_pkg_config_alone(self):
        self.here("cc", "sum.c", "-o", "sum", *self.pkg_config())
        self.check_sum()

    def test_cmake(self):
        self.here("cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.here("cmake", "--build", "out")
        self.check_sum("out/sum")
        self.check_nvshmem("out/nvshmem_hello")

    def test_wrappers(self):
        (self.bin / "linked-cc").symlink_to(self.tools / "isomem-cc")
        self.here(self.bin / "linked-cc", "-Werror", "-c", "sum.c")
        self.here(self.tools / "isomem-c++", "sum.o", "-o", "sum")
        self.check_sum()

    def test_our_header_wins_over_open_mpis(self):
        # Open MPI has a shmem.h only if it was built with OpenSHMEM, so one is planted ahead of it as well.
        (self.folder / "shmem.h").write_text("#error the wrong shmem.h\n")
        build = ["-DWITH_MPI", "sum.c", "-o", "sum"]
        self.here(self.tools / "isomem-cc", "-I.", *build, env={"ISOMEM_CC": "mpicc"})
        self.check_sum()
        self.here("mpicc", *build, *self.pkg_config())
        self.here(self.tools / "isomem-cc", *shlex.split(self.here("mpicc", "--showme:compile")), "-c", *build)

    def test_openshmems_commands(self):
        path = {"PATH": f"{self.prefix / 'libexec/isomem'}:{os.environ['PATH']}"}
        for build in "oshcc -DWITH_MPI sum.c", "oshc++ -arch=sm_90 -DWITH_MPI -x c++ sum.c", "oshcc sum.c":
            self.assertEqual(self.here("sh", "-c", f"{build} -o sum && oshrun -np 3 ./sum", env=path), "sum 6\n")
            libraries = self.here("ldd", "sum")
            self.assertIn(str(self.prefix), libraries)
            self.assertEqual("libmpi" in libraries, "MPI" in build)

    def test_commands(self):
        self.assertIn(
            "Example GPU", self.here(self.tools / "isomem-tune", "--show", SOURCE / "test/tune/version-1.txt")
        )
        self.assertIn("SHMEMX_TIMEOUT", self.here(self.tools / "isomem-info"))
        self.assertIn(str(self.prefix), self.here("ldd", self.tools / "isomem-bench"))
        self.assertIn("0 OK", self.here(self.tools / "isomem-bench", "allreduce", "--device=cpu", "--sizes=64"))

    def test_libnccl_is_off_the_library_path_and_can_be_preloaded(self):
        (library,) = self.prefix.rglob("libnccl.so.2")
        self.assertEqual(library.parent, next(self.prefix.rglob("libisomem.so.0")).parent / "isomem/nccl")
        self.assertIn("no space or colon", run(self.tools / "isomem-run", "--nccl", "true", status=2).stderr)
        copy = shutil.copytree(self.prefix, self.folder.resolve() / "copy", symlinks=True)
        loaded = self.here(copy / "bin/isomem-run", "--nccl", "cat", "/proc/self/maps")
        self.assertIn(str(copy / library.relative_to(self.prefix)), loaded)
        self.assertRegex(loaded, f"{copy}/.*/libisomem.so")

    def test_nothing_names_the_checkout_or_belongs_to_the_tests(self):
        files = [path for path in self.prefix.rglob("*") if path.is_file()]
        self.assertEqual([path for path in files if "shim" in path.name or path.name == "meson.build"], [])
        texts = {path: path.read_bytes() for path in files if not path.read_bytes().startswith(b"\x7fELF")}
        self.assertEqual([path for path, text in texts.items() if bytes(SOURCE) + b"/" in text], [])

    if NVCC:

        def test_cuda_through_the_wrapper(self):
            shutil.copy(SOURCE / "examples/put_signal.cu", self.folder)
            flags = shlex.split("-arch=sm_80 -Os -ggdb -fPIC -pthread -Wall -Wpedantic -Werror -std=gnu++17")
            self.here(self.tools / "isomem-cc", *flags, "-c", "put_signal.cu")
            self.here(self.tools / "isomem-cc", "put_signal.o", "-Wl,-z,now", "-o", "put_signal")
            self.assertIn(str(self.prefix), self.here("ldd", "put_signal"))
            self.assertIn("BIND_NOW", self.here("readelf", "-d", "put_signal"))

        def test_an_nvshmem_project_needs_only_the_folder(self):
            shutil.copytree(SOURCE / "test/build/nvshmem_user", self.folder, dirs_exist_ok=True)
            home = next(self.prefix.rglob("nvshmrun")).parent.parent
            toolkit = re.search(r"TOP=(.*)", run(NVCC, "--dryrun", "-c", "ring.cu", cwd=self.folder).stderr)[1]
            settings = [f"NVSHMEM_HOME={home}", f"NVCC={NVCC}", f"CUDA_HOME={toolkit}"]
            self.here("make", *settings)
            self.here("cmake", "-G", "Ninja", "-B", "out", *(f"-D{setting}" for setting in settings))
            self.here("cmake", "--build", "out")
            for program, env in ("./ring", {"LD_LIBRARY_PATH": home / "lib"}), ("out/ring", {}):
                result = run(home / "bin/nvshmrun", "-np", "2", program, cwd=self.folder, env=env)
                self.assertEqual(result.stdout, "3.4.5 on 2 PEs\n")
                self.assertIn("refused with no buffer", result.stderr)

    if "ISOMEM_NVRTC_KERNEL" in os.environ:

        def test_nvrtc_takes_nvshmems_header(self):
            folders = [self.prefix / "include/isomem/nvshmem", self.prefix / "include/isomem", SOURCE / "test/build"]
            options = ["--pre-include=nvshmem.h", *(f"-I{folder}" for folder in folders)]
            self.here(os.environ["ISOMEM_NVRTC_KERNEL"], "compile", *options)

        def test_nvrtc_needs_only_the_include_folder(self):
            folders = [self.prefix / "include/isomem", SOURCE / "test/build"]
            self.here(os.environ["ISOMEM_NVRTC_KERNEL"], "compile", *(f"-I{folder}" for folder in folders))

        def test_nvrtc_takes_the_collectives_as_device_code_by_default(self):
            folders = [self.prefix / "include/isomem", SOURCE / "test/build"]
            options = ["-default-device", "--pre-include=grid_calls.cuh", *(f"-I{folder}" for folder in folders)]
            self.here(os.environ["ISOMEM_NVRTC_KERNEL"], "compile", *options)


if __name__ == "__main__":
    unittest.main()
