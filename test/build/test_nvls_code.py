"""What the NVLS kernels' speed rests on, read from their PTX, since no machine of CI can time them."""

import itertools
import re
import sys
import unittest

from commands import SOURCE, run

NVCC = sys.argv.pop(1)
ACCESS = re.compile(r"\b(?:multimem\.\S+|(?:ld|st)\.global\.(?:L1::no_allocate\.)?v2\.u64|call)\b")


class Code(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        includes = [f"-I{SOURCE / folder}" for folder in (".", "include", "lib")]
        source = SOURCE / "test/build/nvls_kernels.cu"
        ptx = run(NVCC, "-std=c++17", "-arch=compute_90", "-ptx", *includes, source, "-o", "-").stdout
        if "multimem" not in ptx and re.search(r"release 12\.[01],", ptx):
            sys.exit(77)  # NVLS needs CUDA 12.2
        ptx = re.sub(r"//.*", "", ptx)
        cls.kernels = dict(re.findall(r"\.entry (\w+)\((.*?)^}$(?=\s*(?:\.|\Z))", ptx, re.DOTALL | re.MULTILINE))

    def batches(self, kernel, prefix):
        """The instruction and the length of each run of equal accesses."""
        accesses = itertools.groupby(ACCESS.findall(self.kernels[kernel]))
        return [(name, len(list(batch))) for name, batch in accesses if name.startswith(prefix)]

    def test_four_sums_of_one_type_are_in_flight(self):
        for kernel in "direct", "staged":
            with self.subTest(kernel):
                batches = self.batches(kernel, "multimem.ld_reduce")
                self.assertEqual(len({name for name, _ in batches}), 3)
                self.assertGreaterEqual(min(length for _, length in batches), 4, batches)

    def test_eight_loads_of_each_copy_are_in_flight(self):
        batches = self.batches("staged", "ld.global")
        self.assertGreaterEqual(len(batches), 2)
        self.assertGreaterEqual(min(length for _, length in batches), 8, batches)

    def test_most_threads_skip_each_alias_fence(self):
        for kernel, least in ("direct", 2), ("staged", 1):
            with self.subTest(kernel):
                code = self.kernels[kernel]
                skipped = re.findall(r"@!?%p\d+ bra\s+(\S+);\s+fence\.proxy\.alias;\s+\1:", code)
                self.assertGreaterEqual(len(skipped), least)
                self.assertEqual(len(skipped), code.count("fence.proxy.alias"))


if __name__ == "__main__":
    unittest.main()
