"""The GPU half of isomem-bench, on the shim and beside mocks of NCCL and cuBLAS. Every interval lasts 1 ms."""

import json
import os
import re
import unittest
from xml.etree import ElementTree

from commands import ISOMEM_RUN, InFolder, run


def bench(*arguments, gpus=2, operation="allreduce", env=None, **options):
    calls = [] if operation == "team-create" else ["-n2"]
    command = [os.environ["ISOMEM_BENCH_ON_SHIM"], operation, "--device=gpu", *calls, "--samples=1", *arguments]
    usual = {"ISOMEM_SHIM_GPUS": gpus, "NCCL_MULTI_RANK_GPU_ENABLE": None, "SHMEMX_CUBLASLT": "none"}
    scratch = {
        "SHMEMX_SCRATCH_SIZE": "4M",
        "SHMEMX_TEAM_SCRATCH_SIZE": "4M",
    }  # the defaults make the shim slow to start
    return run(ISOMEM_RUN, "-np", "2", *command, env=usual | scratch | (env or {}), **options)


class OnShim(InFolder):
    def test_every_path_of_the_gemm(self):
        result = bench("--shapes=9x40x24,70x8x8", "--path=all", "--json", operation="gemm-allreduce")
        rows = json.loads(result.stdout)["rows"]
        forced = [(row["m"], row["path"]) for row in rows[1:4] + rows[5:]]
        self.assertEqual(forced, [(9, "fused"), (9, "thin"), (9, "general"), (70, "fused"), (70, "general")])
        self.assertEqual({(row["wrong"], row["time_us"]) for row in rows}, {(0, 500)})
        self.assertIn("at most 64 rows", result.stderr)

    def test_every_path_of_the_sharded_products(self):
        for operation, ran in [
            ("allgather-gemm", ["fused", "general", "general"]),  # it has no thin path, and fuses only a symmetric a
            ("gemm-reduce-scatter", ["fused", "thin", "general"] * 2),
        ]:
            with self.subTest(operation):
                sweep = ["--shapes=9x40x24", "--path=fused,thin,general", "--buffers=all", "--json"]
                report = json.loads(bench(*sweep, operation=operation).stdout)
                found = [(row["m"], row["path"], row["wrong"], row["time_us"]) for row in report["rows"]]
                self.assertEqual(found, [(10, path, 0, 500) for path in ran])
                self.assertEqual(report["refused"], 6 - len(ran))

    def test_the_products_beside_cublas_and_nccl(self):
        env = {"SHMEMX_CUBLASLT": self.folder / "absent"}  # which leaves the benchmark's cuBLAS on, unlike "none"
        for operation, collective in [
            ("gemm-allreduce", "allreduce"),
            ("allgather-gemm", "allgather"),
            ("gemm-reduce-scatter", "reduce_scatter"),
        ]:
            with self.subTest(operation):
                sweep = ["--shapes=6x16x8", "-dhalf", "--compare=nccl", "--json"]
                result = bench(*sweep, operation=operation, env=env)
                (row,) = json.loads(result.stdout)["rows"]
                times = [row[key] for key in ("cublas_us", "cublas_nccl_us", f"cublas_{collective}_us", "time_us")]
                self.assertEqual((times, row["wrong"]), ([500] * 4, 0))
                self.assertEqual(set(re.findall(r"mock cuBLAS: (\w+)", result.stderr)), {"6x16x8"})

    def test_a_product_that_lacks_a_row_is_caught(self):
        env = {"LD_PRELOAD": os.environ["ISOMEM_FAULTY_CALLS"]}
        for operation in "allgather-gemm", "gemm-reduce-scatter":
            with self.subTest(operation):
                result = bench("--shapes=6x16x8", operation=operation, env=env, status=1)
                self.assertIn("wrong results", result.stderr)

    def test_every_algorithm_of_the_norm_beside_nccl(self):
        names = ["lamport", "twoshot-lamport", "twoshot"]
        sweep = ["--tokens=3", "--hidden=72", f"--algorithm={','.join(names)},oneshot", "--compare=nccl", "--json"]
        result = bench(*sweep, operation="allreduce-rmsnorm")
        rows = json.loads(result.stdout)["rows"]
        self.assertEqual([(row["algorithm"], row["wrong"]) for row in rows], [(name, 0) for name in names])
        times = {row[key] for row in rows for key in ("norm_us", "norm_nccl_us", "norm_allreduce_us", "time_us")}
        self.assertEqual(times, {500})
        self.assertIn("the fused norm has lamport", result.stderr)

    def test_a_sweep_beside_nccl(self):
        plot = self.folder / "plot.svg"
        sweep = ["--sizes=1030", "-dbf16", "--buffers=all", "--algorithm=lamport,twoshot", "--threads=64,100"]
        result = bench(*sweep, "--compare=nccl", "--json", "--plot", plot, gpus=1)
        report = json.loads(result.stdout)
        self.assertEqual((report["peer"], report["pes_per_gpu"], report["refused"]), ("NCCL 2.32.3", 2, 4))
        self.assertIn("shared GPU 1", result.stderr)
        ran = [(row["buffers"], row["algorithm"], row["threads"]) for row in report["rows"]]
        self.assertEqual(
            ran, [(kind, name, 64) for kind in ("symmetric", "ordinary") for name in ("lamport", "twoshot")]
        )
        for row in report["rows"]:
            for place in "out_of_place", "in_place", "peer_out_of_place", "peer_in_place":
                self.assertEqual((row[place]["time_us"], row[place]["wrong"]), (500, 0))
        self.assertEqual(report["device_name"], 'A "simulated" <GPU>')
        self.assertIn(report["device_name"], "".join(ElementTree.parse(plot).getroot().itertext()))

    def test_eager_calls_beside_windows(self):
        result = bench("--sizes=64", "-dint8,double", "-omin", "--eager", "--spaced", "--compare=nccl-windows")
        self.assertIn("shared GPU unset", result.stderr)
        table = [line.split() for line in result.stdout.splitlines() if not line.startswith("#")]
        self.assertEqual([line[-4:] for line in table], [["500.00", "1.00"] * 2] * 2)
        self.assertIn("0 OK", result.stdout)

    def test_the_other_collectives_beside_nccl(self):
        for operation in "allgather", "reduce-scatter", "alltoallv", "alltoallv-skewed":
            with self.subTest(operation):
                sweep = ["--sizes=1030", "-dbf16", "--algorithm=lamport,bulk", "--threads=64"]
                report = json.loads(bench(*sweep, "--compare=nccl", "--json", operation=operation).stdout)
                self.assertEqual([row["algorithm"] for row in report["rows"]], ["lamport", "bulk"])
                for row in report["rows"]:
                    self.assertEqual((row["out_of_place"]["wrong"], row["peer_out_of_place"]["wrong"]), (0, 0))

    def test_rooted_calls_messages_and_groups_beside_nccl(self):
        ours = ["out_of_place", "in_place"]
        for operation, arguments, columns, us in [
            ("broadcast", ["-r1", "--threads=64"], ours, 500),
            ("reduce", ["-r1", "-omax", "--threads=64"], ours, 500),
            ("sendrecv", [], ours[:1], 500),
            ("alltoall", ["--threads=64"], ours[:1], 500),
            ("allreduce-group", ["-m4"], ours, 125),
        ]:
            others = ["apart_", "peer_"] if operation == "allreduce-group" else ["peer_"]
            expected = {prefix + column: (us, 0) for prefix in ["", *others] for column in columns}
            for launch, flags in ("graph", ["--buffers=symmetric"]), ("eager", ["--buffers=ordinary", "--eager"]):
                with self.subTest(operation=operation, launch=launch):
                    sweep = ["--sizes=1030", "-dbf16", "--compare=nccl", "--json", *arguments, *flags]
                    report = json.loads(bench(*sweep, operation=operation).stdout)
                    (row,) = report["rows"]
                    found = {key: (row[key]["time_us"], row[key]["wrong"]) for key in row if key.endswith("_place")}
                    self.assertEqual((report["launch"], found), (launch, expected))

    def test_a_new_team_beside_nccl(self):
        data = self.folder / "team.json"
        output = bench("--compare=nccl", f"--json={data}", operation="team-create").stdout
        ours, peer = json.loads(data.read_text())["rows"]
        self.assertEqual([(row["library"], row["wrong"]) for row in (ours, peer)], [("isomem", 0), ("nccl", 0)])
        self.assertGreaterEqual(ours["gpu_bytes"], 4 << 20)  # its scratch
        self.assertEqual(peer["gpu_bytes"], 2 << 20)
        # The mock holds 16 MiB. The shim's GPU memory is the host's too, and a sanitizer adds its own.
        self.assertTrue(15 << 20 < peer["host_bytes"] < 28 << 20, peer)
        self.assertAlmostEqual(float(output.split()[-1]), peer["create_us"] / ours["create_us"], delta=0.01)

    def test_a_call_that_stops_short_is_caught(self):
        env = {"LD_PRELOAD": os.environ["ISOMEM_FAULTY_CALLS"], "FAULT": "short"}
        for operation, arguments in [
            ("broadcast", ["--sizes=64"]),
            ("reduce", ["--sizes=64"]),
            ("sendrecv", ["--sizes=64"]),
            ("allreduce-group", ["--sizes=64", "-m2"]),
            ("team-create", ["-w0"]),
        ]:
            with self.subTest(operation):
                self.assertIn("wrong results", bench(*arguments, operation=operation, env=env, status=1).stderr)

    def test_overhead(self):
        report = json.loads(bench("--sizes=64", "--overhead", "--json").stdout)
        (row,) = report["rows"]
        self.assertEqual((report["launch"], report["clock"]), ("eager", "host"))
        self.assertGreater(min(report["attach_s"], row["empty_launch_us"], row["out_of_place"]["time_us"]), 0)


if __name__ == "__main__":
    unittest.main()
