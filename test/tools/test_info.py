"""isomem-info, on the shim's simulated GPUs."""

import os
import re
import signal
import subprocess
import time
import unittest

from commands import BUILD, ISOMEM_RUN, SOURCE, InFolder, run

INFO = BUILD / "tools/isomem-info"


def info(status=0, **env):
    report, _, obstacles = run(INFO, env={"ISOMEM_SHIM_GPUS": 2, **env}, status=status).stdout.partition("In the way")
    return report, obstacles


class Info(InFolder):
    def test_it_lists_every_setting_and_the_machine(self):
        report, obstacles = info()
        settings = re.findall(r'"(SHMEMX?_\w+)"', (SOURCE / "lib/core/settings.h").read_text())
        self.assertIn("SHMEMX_TIMEOUT", settings)
        for text in *settings, "NUMA node", "GPU 1: Simulated GPU, sm_90", "0  . A", "1  A .":
            self.assertIn(text, report)
        self.assertNotRegex(obstacles, "peer access|atomics|SHMEMX_|CPU only")

    def test_the_kind_of_each_link(self):
        self.assertIn("0  . N S S B\n", info(ISOMEM_SHIM_GPUS=5, ISOMEM_SHIM_NVLINK=2, ISOMEM_SHIM_SWITCH=4)[0])
        self.assertIn("0  . ?\n", info(ISOMEM_SHIM_NVML=0)[0])

    def test_obstacles(self):
        for env, message in [
            ({"ISOMEM_SHIM_GPUS": 0}, "CPU only"),
            ({"ISOMEM_SHIM_PEER_ACCESS": "denied"}, "GPU 0 has no peer access to GPU 1"),
            ({"ISOMEM_SHIM_ATOMICS": 0}, "has no atomics"),
            ({"ISOMEM_SHIM_VMM": 0}, "SHMEMX_GPU_HEAP_SIZE"),
            ({"ISOMEM_SHIM_FAIL": "cuDeviceGetName"}, "cuDeviceGetName"),
            ({"SHMEMX_GPU_HEAP": "host"}, "across PCIe"),
            ({"SHMEMX_TIMEOT": 1}, "SHMEMX_TIMEOT is set"),
            ({"PATH": self.bin}, "nvidia-cuda-mps-control is not on PATH"),
        ]:
            with self.subTest(env):
                self.assertIn(message, info(**env)[1])

    def test_a_bad_setting_or_option_fails(self):
        self.assertIn("soon", info(status=1, SHMEMX_TIMEOUT="soon")[1])
        self.assertIn("'--all' is no option", run(INFO, "--all", status=2).stderr)


class RunningJob(unittest.TestCase):
    def stall(self, where, *last_to_appear):
        """What is said of a job in which PE 0 has stopped. Then the job must finish as if nothing had happened."""
        env = {**os.environ, "SHMEMX_SCRATCH_SIZE": "4M", "SHMEMX_TEAM_SCRATCH_SIZE": "4M"}
        job = subprocess.Popen([ISOMEM_RUN, "-np", "4", BUILD / "test/tools/stalled-job", where], env=env)
        self.addCleanup(job.wait)
        self.addCleanup(job.terminate)
        report, deadline = "", time.monotonic() + 60
        while not all(text in report for text in ("stopped by a signal", *last_to_appear)):
            self.assertTrue(job.poll() is None and time.monotonic() < deadline, report)
            time.sleep(0.1)
            report = subprocess.run([INFO, "--job", str(job.pid)], capture_output=True, text=True, check=False).stdout
        pids = re.findall(r"process (\d+)", report)
        report = run(INFO, "--job", pids[2]).stdout
        os.kill(int(pids[0]), signal.SIGCONT)
        self.assertEqual(job.wait(60), 0)
        self.assertIn("No such process", run(INFO, "--job", pids[2], status=1).stderr)
        self.assertEqual(re.findall(r"PE (\d) is behind", report), ["0"], report)
        return report

    def test_host_calls_lead_to_the_pe_that_stopped(self):
        report = self.stall(
            "host", "host call 100 is missing PE 0\n", "host call 100 is missing PE 1\n", "ago, PE 2,3:"
        )
        self.assertRegex(report, r"(?s)Team \{0,1\}.*100 is missing PE 0\n.*Team \{1,2,3\}.*100 is missing PE 1\n")
        self.assertRegex(report, r"host call 99, \S+ s ago, PE 0,1: shmemx_allreduce\(.*nelems 99.*float32")
        self.assertRegex(report, r"host call 100, \S+ s ago, PE 2,3: shmemx_allreduce\(.*nelems 100")

    def test_gpu_calls_do_too(self):
        stalled = "PE 1,2,3: shmemx_allreduce(nelems 100, dtype float32, op sum"
        captured = r"shmemx_allreduce\(nelems 7, dtype int32, op max"
        report = self.stall("gpu", "GPU call 100 is missing PE 0\n", stalled)
        self.assertRegex(report, r"captured call 1, \S+ s ago, PE 0,1,2,3: " + captured)
        self.assertIn("replays are not recorded", report)

    def test_what_is_no_job_is_refused(self):
        self.assertIn("no PE is there", run(INFO, "--job", os.getpid(), status=1).stderr)
        for pid in "12x", "0", "-3", "", "99999999999":
            self.assertIn(f"--job is '{pid}'", run(INFO, "--job", pid, status=2).stderr)


if __name__ == "__main__":
    unittest.main()
