"""The package as pip installs it, on the CPU and on the shim."""

import os
import shlex
import unittest

from commands import SOURCE
from installed import HERE, Installed, execute, is_committed

SHIM = {
    "LD_LIBRARY_PATH": os.environ["ISOMEM_SHIM"],
    "SHMEMX_CUBLASLT": "none",
    "SHMEMX_SCRATCH_SIZE": "4M",
    "SHMEMX_TEAM_SCRATCH_SIZE": "4M",
}

USE_EXTENSION = """
import ctypes, isomem, numpy
isomem.init()
x = isomem.empty(1, "int64")
numpy.from_dlpack(x)[0] = isomem.my_pe() + 5
isomem.barrier()
fetched = ctypes.CDLL("./extension.so").fetch_from_next_pe(isomem.WORLD.handle, ctypes.c_void_p(x.address))
assert fetched == 6 - isomem.my_pe()
"""


class Package(Installed):
    setup_args = ("-Dcuda=disabled", "-Dbuildtype=plain")

    def test_numpy_under_mpirun(self):
        self.assert_all_passed(HERE / "numpy_cases.py", self.mpirun(3, HERE / "numpy_cases.py"))

    def test_numpy_with_no_launcher(self):
        self.assert_all_passed(HERE / "numpy_cases.py", execute(self.python, HERE / "numpy_cases.py"))

    def test_a_pe_that_leaves_ends_the_job(self):
        self.mpirun(2, HERE / "numpy_cases.py", "one_pe_fails", check=False)
        output = self.mpirun(2, HERE / "numpy_cases.py", "one_pe_ends_early", check=False)
        self.assertRegex(output, "mismatch.*(shmem_finalize.*shmemx_allreduce|shmemx_allreduce.*shmem_finalize)")

    def test_gpu_arrays_on_the_shim(self):
        self.assert_all_passed(HERE / "shim_cases.py", self.mpirun(2, HERE / "shim_cases.py", env=SHIM))

    def test_teams_that_stand_alone(self):
        for env in {}, {**SHIM, "ISOMEM_TEST_DEVICE": "shim"}:
            self.assert_all_passed(HERE / "alone_cases.py", execute(self.python, HERE / "alone_cases.py", env=env))

    def test_a_kernels_error_is_never_lost(self):
        for case in ("a_kernels_error_ends_the_job", "an_error_that_no_call_raised_fails_the_exit"):
            output = self.mpirun(2, HERE / "shim_cases.py", case, env=SHIM, check=False)
            self.assertRegex(output, "isomem: error: .*(int32.*float32|float32.*int32)")
            self.assertNotIn("went on", output)

    def test_pytorch_under_torchrun(self):
        output = self.torchrun(3, HERE / "torch_cases.py")
        self.assert_all_passed(HERE / "torch_cases.py", output)
        self.assertIn("3 PEs on cpu agree with one PE", output)
        self.assertIn("3 stages on cpu agree with one process", output)
        self.assertRegex(output, r" 1024 +- +- +-( +\d+\.\d\d){3}")
        self.assertRegex(output, r"all_gather, list, async( +\d+\.\d\d){3}")

    def test_backend(self):
        self.need_pytorch()
        execute(self.python, "-m", "isomem.torch", env={"CXXFLAGS": "-Wall -Wextra -Werror"})
        for name in "backend_cases", "backend_group_cases", "backend_training_cases", "compiling_cases":
            self.run_cases_with_pytorch(HERE / f"{name}.py")

    def test_backend_on_the_shim(self):
        env = {**SHIM, "ISOMEM_TEST_DEVICE": "shim", "ISOMEM_SHIM_TORCH": self.folder / "shim_torch.so"}
        env["ISOMEM_SHIM_SMS"] = 132  # a block has an SM to itself there, and messages in two streams run at once
        self.need_pytorch()
        if execute(self.python, "-c", "import torch; print(torch.version.cuda)") != "None\n":
            self.skipTest("the shim stands in for CUDA only in a PyTorch that has none")
        execute(self.python, HERE / "shim_torch.py", env=env)
        for name in "backend_cases", "backend_group_cases", "backend_stream_cases":
            self.run_cases_with_pytorch(HERE / f"{name}.py", env=env)

    def test_the_compiler_and_autograd(self):
        self.assert_all_passed(HERE / "graph_cases.py", self.torchrun(2, HERE / "graph_cases.py"))

    def test_gradients(self):
        self.assert_all_passed(HERE / "gradient_cases.py", self.torchrun(3, HERE / "gradient_cases.py"))

    def test_the_benchmark_of_gradients(self):
        output = self.torchrun(2, SOURCE / "tools/bench/torch_gradients.py", "--device=cpu", "--tokens=8", "--hidden=8")
        self.assertRegex(output, r"sequence +8( +\d+){2}")

    def test_the_pass_that_fuses_norms(self):
        self.assert_all_passed(HERE / "fusion_cases.py", self.torchrun(2, HERE / "fusion_cases.py"))

    def test_training_a_mixture_of_experts(self):
        self.assert_all_passed(HERE / "moe_cases.py", self.torchrun(2, HERE / "moe_cases.py"))
        self.assertIn("passed", self.torchrun(3, HERE / "moe_cases.py", "case_gradients_match_one_process"))
        self.assertIn("4 PEs on cpu train as one process", self.torchrun(4, SOURCE / "examples/moe_training.py"))
        sizes = "--tokens=9", "--hidden=16", "--experts=8", "--samples=1"
        output = self.torchrun(2, SOURCE / "tools/bench/torch_moe.py", "--device=cpu", *sizes)
        self.assertRegex(output, r"\ngloo( +\d+\.\d+){2}\n")

    def test_triton(self):
        env, cases = self.need_triton(), HERE / "triton_compiling_cases.py"
        self.assert_all_passed(cases, execute(self.python, cases, env=env))
        env, cases = {**env, **SHIM}, HERE / "triton_cases.py"
        self.assert_all_passed(cases, self.mpirun(2, cases, env=env))
        self.mpirun(2, cases, "links_without_atomics", env={**env, "ISOMEM_SHIM_ATOMICS": 0})
        if (self.site / "isomem/lib/isomem/isomem-ucx.so").exists():
            self.mpirun(2, cases, "two_machines", env={**env, "SHMEMX_TEST_MACHINES": "01"})

    def test_flags_for_an_extension(self):
        flags = shlex.split(execute(self.python, "-m", "isomem"))
        self.assertIn(f"-I{self.site}/isomem/include", flags)
        self.assertTrue((self.site / "isomem/include/device/api.cuh").exists())
        execute("cc", "-shared", "-fPIC", HERE / "extension.c", "-o", "extension.so", *flags, cwd=self.folder)
        self.mpirun(2, "-c", USE_EXTENSION)

    def test_libnccl_under_torchrun(self):
        library = execute(self.python, "-m", "isomem", "--nccl").strip()
        self.assertEqual(library, f"{self.site}/isomem/lib/isomem/nccl/libnccl.so.2")
        env = {**SHIM, "LD_PRELOAD": library, "VLLM_NCCL_SO_PATH": library, "NCCL_SOCKET_IFNAME": "lo"}
        output = self.torchrun(2, SOURCE / "test/nccl/by_ctypes.py", self.folder / "nccl-id", env=env)
        self.assertEqual(output.count(f"sum 3 by {os.path.realpath(library)}"), 2, output)

    def test_the_wheel_and_the_sdist(self):
        if not self.wheel or not is_committed():
            self.skipTest("an sdist needs a package index, and holds only what is committed")
        self.assertIn("-abi3-", self.wheel.name)
        python, site = self.make_environment("from-sdist")
        self.pip("install", "build", "meson-python", "meson", "patchelf", python=python)
        tools = {"PATH": f"{python.parent}:{os.environ['PATH']}"}
        execute(python, "-m", "build", "-n", "-x", "--sdist", "--outdir", self.folder, *self.config, SOURCE, env=tools)
        (sdist,) = self.folder.glob("isomem-*.tar.gz")
        install = "install", "--no-build-isolation", "--no-cache-dir", *self.config, sdist
        execute(python, "-m", "pip", *install, cwd=self.folder, env=tools)
        self.assertTrue((site / "isomem/py.typed").exists())
        self.assertIn("passed", execute(python, HERE / "numpy_cases.py", "case_symmetric_arrays", cwd=self.folder))


if __name__ == "__main__":
    unittest.main(verbosity=2)
