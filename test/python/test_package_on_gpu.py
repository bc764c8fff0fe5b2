"""The package with PyTorch and CuPy on a GPU."""

import os
import sys
import unittest
from pathlib import Path

from commands import SOURCE
from installed import HERE, Installed, base_python, execute


class OnGpu(Installed):
    setup_args = ("-Dcuda=enabled", "-Dgpu_archs=native")

    def test_pytorch_under_torchrun(self):
        output = self.torchrun(3, HERE / "torch_cases.py", env={"ISOMEM_TEST_DEVICE": "cuda"})
        self.assert_all_passed(HERE / "torch_cases.py", output)

    def test_the_backend(self):
        for cases in sorted(HERE.glob("backend_*cases.py")):
            output = execute(HERE / "backend-on-gpu", cases.name, env={"ISOMEM_TEST_PYTHON": self.python})
            self.assert_all_passed(cases, output)

    def test_teams_that_stand_alone(self):
        output = execute(self.python, HERE / "alone_cases.py", env={"ISOMEM_TEST_DEVICE": "cuda"})
        self.assert_all_passed(HERE / "alone_cases.py", output)

    def test_the_compiler_and_autograd(self):
        output = self.torchrun(2, HERE / "graph_cases.py", env={"ISOMEM_TEST_DEVICE": "cuda"})
        self.assert_all_passed(HERE / "graph_cases.py", output)

    def test_gradients(self):
        output = self.torchrun(3, HERE / "gradient_cases.py", env={"ISOMEM_TEST_DEVICE": "cuda"})
        self.assert_all_passed(HERE / "gradient_cases.py", output)

    def test_the_pass_that_fuses_norms(self):
        output = self.torchrun(2, HERE / "fusion_cases.py", env={"ISOMEM_TEST_DEVICE": "cuda"})
        self.assert_all_passed(HERE / "fusion_cases.py", output)

    def test_the_example(self):
        self.assertIn("2 PEs on cuda agree with one PE", self.torchrun(2, SOURCE / "examples/transformer.py"))

    def test_training_a_mixture_of_experts(self):
        output = self.torchrun(3, HERE / "moe_cases.py", env={"ISOMEM_TEST_DEVICE": "cuda"})
        self.assert_all_passed(HERE / "moe_cases.py", output)
        self.assertIn("4 PEs on cuda train as one process", self.torchrun(4, SOURCE / "examples/moe_training.py"))

    def test_triton(self):
        env, example = {**self.need_triton(), "ISOMEM_TEST_DEVICE": "cuda"}, SOURCE / "examples/triton_gather_matmul.py"
        self.assert_all_passed(HERE / "triton_cases.py", self.mpirun(2, HERE / "triton_cases.py", env=env))
        self.assertIn("2 PEs agree with the reference", self.mpirun(2, example, env=env))
        output = self.mpirun(2, example, "--lose-signal", env=env, check=False)
        self.assertRegex(output, r"isomem.triton.wait_until: timeout after 2 s .* waiting for the value at 0x")

    def test_the_benchmark(self):
        output = self.mpirun(2, SOURCE / "tools/bench/torch_allreduce.py", "--no-peer", "--sizes", 1024)
        self.assertRegex(output, r" 1024 +\d+\.\d\d ")


if __name__ == "__main__":
    probe = "import importlib.util as u; print(bool(u.find_spec('torch')) and __import__('torch').cuda.is_available())"
    if not execute(base_python(), "-c", probe).endswith("True\n"):
        print("skipped: no PyTorch with CUDA; name a Python that has it in ISOMEM_TEST_PYTHON")
        sys.exit(77)
    OnGpu.build_env = {"PATH": f"{Path(os.environ['ISOMEM_NVCC']).parent}:{os.environ['PATH']}"}
    unittest.main(verbosity=2)
