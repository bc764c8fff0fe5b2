"""Device calls leave their callers enough registers, by the compiler's own count."""

import re
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor

from commands import SOURCE, run

NVCC, KERNELS = sys.argv.pop(1), sys.argv.pop(1)
RELOCATABLE = ["-arch=sm_90 -rdc=true", "-arch=sm_80 -rdc=true"]
OPTIONS = ["-arch=sm_90", *RELOCATABLE, *sys.argv.pop(1).split(",")]
KINDS = {"any"} if KERNELS.endswith("light_grid_kernels.cu") else {"any", "light"}


def limit(option, kernel):
    """With 64, a block can have 1,024 threads."""
    return 40 if kernel.startswith("light_") and "-arch=sm_90" in option else 64


def report(option):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", *option.split(), "-Xptxas=-v", f"-I{SOURCE}", f"-I{SOURCE / 'include'}"]
        return run(NVCC, *flags, "-cubin", KERNELS, "-o", f"{folder}/kernels.cubin", timeout=660).stderr


class Registers(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with ThreadPoolExecutor() as pool:
            cls.reports = dict(zip(OPTIONS, pool.map(report, OPTIONS), strict=True))

    def test_every_kernel_is_within_its_limit(self):
        for option, text in self.reports.items():
            counts = re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", text, re.DOTALL)
            self.assertEqual({name.split("_")[0] for name, _ in counts}, KINDS)
            for name, count in counts:
                with self.subTest(option=option, kernel=name):
                    self.assertLessEqual(int(count), limit(option, name))

    def test_nothing_spills(self):
        for option, text in self.reports.items():
            with self.subTest(option):
                self.assertEqual(set(re.findall(r"(\d+) bytes spill", text)), {"0"})

    def test_no_function_is_left_for_the_linker(self):
        """It would raise the counts, by as much as the function takes."""
        for option in RELOCATABLE:
            with self.subTest(option):
                functions = set(re.findall(r"Function properties for (\w+)", self.reports[option]))
                self.assertEqual(functions, set(re.findall(r"entry function '(\w+)'", self.reports[option])))


if __name__ == "__main__":
    unittest.main()
