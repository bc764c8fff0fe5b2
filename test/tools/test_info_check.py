"""isomem-info --check: on the CPU, and on the shim beside a mock of NCCL. There every kernel lasts a millisecond."""

import os
import re
import shutil
import time
import unittest

from commands import BUILD, ISOMEM_RUN, InFolder, run

HERE = BUILD / "test/tools"
SHIM = f"{BUILD}/lib:{BUILD}/test/shim"
ONE_CALL = ["--only=allreduce", "--maxbytes=1K"]
PATIENT = "--seconds=200"  # so that a busy machine drops nothing


def fault(name, library="libcheck_faults.so"):
    return {"FAULT": name, "LD_PRELOAD": HERE / library}


class Check(InFolder):
    def check(self, *options, pes=2, status=0, env=None, program=BUILD / "tools/isomem-info"):
        """What it prints. `report` then holds the report."""
        command = [ISOMEM_RUN, "-np", pes, program, "--check", *options]
        printed = run(*command, cwd=self.folder, status=status, env=env).stdout
        path = re.search(r"The report is (\S+\.txt)", printed)
        self.assertTrue(path, printed)
        self.report = (self.folder / path[1]).read_text()
        self.assertIn(re.search("Verdict: .*", printed)[0], self.report)
        return printed


class OnCpu(Check):
    def check(self, *options, env=None, **rest):
        return super().check(*options, env={"CUDA_VISIBLE_DEVICES": "", "ISOMEM_SHIM_GPUS": 0, **(env or {})}, **rest)

    def test_it_checks_the_cpu_paths(self):
        printed = self.check("--maxbytes=32K", PATIENT, pes=3)
        self.assertRegex(printed, r"Results on the CPU at 32 KiB: ([1-9]\d+) of \1 right")
        for text in "Links within a machine, 3 measured", "only the CPU paths", "Verdict: OK":
            self.assertIn(text, printed)
        for text in "OpenSHMEM 1.", "SHMEMX_TIMEOUT", "NUMA node", "PE 2: ", "moe  ":
            self.assertIn(text, self.report)

    def test_it_never_overwrites_a_file(self):
        now = time.time()
        taken = [
            self.folder / time.strftime("isomem-check-%Y%m%d-%H%M%S.txt", time.localtime(now + s)) for s in range(99)
        ]
        for path in taken:
            path.write_text("mine")
        self.assertIn("-2.txt", self.check(*ONE_CALL, PATIENT, pes=1))
        refused = run(BUILD / "tools/isomem-info", "--check", "--report", taken[0], status=2)
        self.assertIn("File exists", refused.stderr)
        self.assertEqual({path.read_text() for path in taken}, {"mine"})

    def test_bad_options(self):
        for option, message in [
            ("--seconds=0", "--seconds is '0', allowed"),
            ("--maxbytes=2G", "--maxbytes is '2G', allowed"),
            ("--only=sum", "allowed: allreduce allgather"),
            ("now", "'now' is no option"),
        ]:
            with self.subTest(option):
                self.assertIn(message, run(BUILD / "tools/isomem-info", "--check", option, status=2).stderr)

    def test_a_byte_after_the_result_is_caught(self):
        printed = self.check(*ONE_CALL, PATIENT, status=1, env=fault("overrun", "libfaulty_calls.so"))
        self.assertRegex(printed, "Failed: allreduce of 1 KiB .*host memory.*wrong elements")

    def test_a_slow_link_loses_sizes_and_not_the_verdict(self):
        printed = self.check("--only=allreduce", "--seconds=12", env=fault("link"))
        self.assertRegex(printed, r"results on the CPU: .* were dropped to keep to the time")
        self.assertIn("Verdict: OK", printed)

    def test_a_pe_that_hangs_is_named(self):
        printed = self.check(*ONE_CALL, "--seconds=12", status=1, env=fault("hang"))
        self.assertRegex(printed, r"Failed: allreduce of 1 KiB .*(PE|rank) 1")

    def test_a_hang_that_no_pe_waits_for_ends_at_the_time_limit(self):
        printed = self.check(*ONE_CALL, "--seconds=5", pes=1, status=1, env=fault("hang"))
        self.assertRegex(printed, "Failed: .* time was up")

    def test_what_cannot_be_checked_is_not_ok(self):
        self.assertIn("Verdict: INCOMPLETE", self.check("--only=gemm-allreduce", PATIENT, pes=1, status=1))

    def test_the_error_of_one_pe_reaches_the_report(self):
        self.check(*ONE_CALL, PATIENT, status=1, env=fault("error"))
        self.assertRegex(self.report, "Failed: .*on PE 1, .*shmemx_team_set_timeout")


class OnShim(Check):
    def setUp(self):
        """Not before each job: mpirun can return while the PEs that it killed still hold their program."""
        super().setUp()
        shutil.copy(BUILD / "tools/isomem-info", self.bin)
        shutil.copy(HERE / "check-on-shim", self.bin / "isomem-info-check")

    def check(self, *options, env=None, nccl=HERE, **rest):
        usual = {"LD_LIBRARY_PATH": f"{SHIM}:{nccl}", "SHMEMX_CUBLASLT": "none", "SHMEMX_NVLS": "0"}
        usual |= {"SHMEMX_SCRATCH_SIZE": "4M", "SHMEMX_TEAM_SCRATCH_SIZE": "4M", "ISOMEM_SHIM_SMS": 1}
        return super().check(*options, env=usual | (env or {}), program=self.bin / "isomem-info", **rest)

    def test_every_operation_and_algorithm(self):
        printed = self.check("--maxbytes=1K", PATIENT, env={"ISOMEM_SHIM_MULTICAST": 1, "SHMEMX_NVLS": None})
        self.assertIn("Beside NCCL at 1 KiB: 16 timed, 0 slower", printed)
        self.assertNotRegex(printed, "Note|Slow|Failed")
        for pattern in [
            "GPU 1: Simulated GPU",
            "allreduce .* lamport 6/6, oneshot 6/6, twoshot-packet 6/6, twoshot 6/6, twoshot-lamport 6/6",
            "allreduce +nvls 4/4",
            "gemm-allreduce .* fused 4/4, thin 4/4, general 4/4",
            r"0 +1 +1000.00 +0.001 +0.001 +1 KiB",  # a kernel for each half of a round trip
        ]:
            self.assertRegex(self.report, pattern)

    def test_wrong_results_name_their_algorithm(self):
        for name, env, finding in [
            ("wrong", {}, "twoshot-packet: .* (wrong elements|differ from)"),
            ("rounding", {}, "oneshot: .* differ from the CPU's"),
            ("nvls", {"ISOMEM_SHIM_MULTICAST": 1, "SHMEMX_NVLS": 1}, "nvls: .* further off than rounding explains"),
        ]:
            with self.subTest(name):
                printed = self.check(*ONE_CALL, PATIENT, "--no-nccl", pes=3, status=1, env=fault(name) | env)
                self.assertIn("Verdict: FAILED", printed)
                failures = re.findall("^Failed: (?!.* more, ).*", self.report, re.M)
                self.assertTrue(failures)
                for failure in failures:
                    self.assertRegex(failure, "allreduce of .* by " + finding)

    def test_a_slow_default(self):
        printed = self.check(*ONE_CALL, PATIENT, status=3, env=fault("slow"))
        self.assertIn("Verdict: SLOW", printed)
        for other in "lamport", "NCCL":
            self.assertRegex(printed, f"Slow: allreduce of 1 KiB .* takes 2000.0 us, and by {other} 1000.0")

    def test_nccl_cannot_spoil_the_verdict(self):
        for options, rest, note in [
            ([PATIENT], {"nccl": BUILD / "lib/nccl"}, "no comparison with NCCL: .* isomem's own"),
            ([PATIENT], {"env": {"NCCL_FAULT": "error"}}, "cut short, .*on PE 1, ncclCommInitRank: invalid argument"),
            (["--seconds=15"], {"env": {"NCCL_FAULT": "hang"}}, "cut short, starting NCCL: .* time was up"),
        ]:
            with self.subTest(note):
                printed = self.check("--only=sendrecv", "--maxbytes=1K", *options, **rest)
                self.assertRegex(printed, note)
                self.assertIn("Verdict: OK", printed)

    @unittest.skipUnless(os.environ["ISOMEM_HAS_UCX"] == "true", "needs UCX")
    def test_across_machines(self):
        printed = self.check(*ONE_CALL, PATIENT, pes=3, env={"SHMEMX_TEST_MACHINES": "001", "UCX_NET_DEVICES": "lo"})
        for text in "3 PEs on 2 machines", "within a machine, 1 measured", "between machines, 2 measured":
            self.assertIn(text, printed)


if __name__ == "__main__":
    unittest.main()
