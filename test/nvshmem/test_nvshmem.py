"""NVSHMEM's names, and start-up from a unique id. Every socket is on the loopback interface."""

import os
import re
import socket
import struct
import subprocess
import unittest

from commands import BUILD, SOURCE, run

WITH_ID = BUILD / "test/nvshmem/with-id"
LOOPBACK = {"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "=lo", "NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY": "AF_INET"}
SECRET, ADDRESS = 8, 40  # where an id has them


class Headers(unittest.TestCase):
    def test_every_name_stands_for_a_call(self):
        names = re.findall(r"#define (\w+)", (BUILD / "lib/nvshmem/nvshmem_names.h").read_text())
        self.assertLessEqual({"nvshmem_int_p", "nvshmemx_half_sum_reduce_block", "nvshmemx_quiet_on_stream"}, {*names})
        uses = "".join(f"using ::{name};\n" for name in names)
        source = f'#include "shim_ptx.h"\n#include <nvshmemx.h>\nnamespace all {{\n{uses}}}'
        flags = ["-x", "c++", "-std=c++17", "-fsyntax-only", "-I", SOURCE / "test/shim/include", "-"]
        run(BUILD / "tools/isomem-c++", "--nvshmem", *flags, input=source)

    def test_they_are_there_only_when_asked_for(self):
        flags = ["-x", "c", "-std=c11", "-fsyntax-only", "-pedantic-errors", "-Wall", "-Wextra", "-Werror", "-"]
        source = "#include <nvshmemx.h>\n#include <nvshmem.h>\n#ifndef ISOMEM_NVSHMEM_H\n#error\n#endif\n"
        run(BUILD / "tools/isomem-cc", "--nvshmem", *flags, input=source)
        run(BUILD / "tools/isomem-cc", *flags, input=source, status=1)

    def test_nvshmems_libraries_are_left_out(self):
        libraries = ["-lnvshmem_host", "-lnvshmem_device", "-lnvshmem", "-lm"]
        command = run(BUILD / "tools/isomem-cc", "--showme", "a.c", *libraries, "--nvshmem").stdout
        self.assertEqual(re.findall(r" -l(\w+)", command), ["m", "isomem", "mpi"])


class UniqueId(unittest.TestCase):
    def start(self, *arguments, **settings):
        env = {**os.environ, **LOOPBACK, "SHMEMX_TIMEOUT": "100", **settings}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen([WITH_ID, *map(str, arguments)], env=env, text=True, **pipes)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def start_host(self, rank, nranks, **settings):
        host = self.start(rank, nranks, **settings)
        return host, bytes.fromhex(host.stdout.readline())

    def expect(self, process, status, message):
        process.stdin.close()
        self.assertEqual(process.wait(120), status, output := process.stdout.read())
        self.assertRegex(output, message)

    def call(self, unique_id, greeting=b""):
        port, address = struct.unpack_from("!2xH4s", unique_id, ADDRESS)
        self.assertEqual(socket.inet_ntoa(address), "127.0.0.1")
        connection = socket.create_connection(("127.0.0.1", port), timeout=100)
        self.addCleanup(connection.close)
        connection.sendall(greeting)
        return connection

    def test_strangers_neither_join_nor_stall(self):
        host, unique_id = self.start_host(1, 3)
        host.stdin.close()
        for greeting in [b"", b"GET /", unique_id[SECRET : SECRET + 15]] * 30:  # more than the host has room for
            self.call(unique_id, greeting)
        self.call(unique_id).close()
        with self.call(unique_id, bytes(16) + struct.pack("iid", 0, 3, 100)).makefile("rb") as answer:
            self.assertEqual(set(answer.read()), {0})
        wrong = bytearray(unique_id)
        wrong[SECRET + 15] ^= 1
        self.expect(self.start(0, 3, wrong.hex()), 1, "does not know that id")
        for rank, process in enumerate([self.start(0, 3, unique_id.hex()), host, self.start(2, 3, unique_id.hex())]):
            self.expect(process, 0, f"^PE {rank}, sum 7\n$")

    @unittest.skipUnless(os.environ.get("UCX_NET_DEVICES") == "lo", "needs UCX")
    def test_pes_that_pretend_to_be_on_two_machines(self):
        host, unique_id = self.start_host(0, 2, SHMEMX_TEST_MACHINES="01")
        host.stdin.close()
        for rank, process in enumerate([host, self.start(1, 2, unique_id.hex(), SHMEMX_TEST_MACHINES="01")]):
            self.expect(process, 0, f"PE {rank}, sum 3")

    def test_one_pe(self):
        self.expect(self.start_host(0, 1)[0], 0, "PE 0, sum 1")

    def test_pes_that_disagree(self):
        for rank, nranks, message in (0, 2, "two processes say that they are rank 0"), (1, 3, "is 2 on rank 0 and 3"):
            host, unique_id = self.start_host(0, 2)
            for process in host, self.start(rank, nranks, unique_id.hex()):
                self.expect(process, 1, message)

    def test_a_pe_that_never_comes(self):
        self.expect(self.start_host(0, 2, SHMEMX_TIMEOUT="0.05")[0], 1, "timed out after 0.05 s waiting for rank 1")

    def test_a_pe_that_dies(self):
        host, unique_id = self.start_host(0, 3)
        self.call(unique_id, unique_id[SECRET : SECRET + 16] + struct.pack("iid", 2, 3, 100)).close()
        self.expect(host, 1, "rank 2 died or failed during start-up")

    def test_a_maker_that_is_gone(self):
        _, unique_id = self.start_host(0, 2)
        with socket.socket() as deaf:  # holds a port of ours on which nobody listens
            deaf.bind(("127.0.0.1", 0))
            moved = unique_id[: ADDRESS + 2] + struct.pack("!H", deaf.getsockname()[1]) + unique_id[ADDRESS + 4 :]
            self.expect(
                self.start(1, 2, moved.hex()), 1, "cannot reach the process that made the unique id, at 127.0.0.1"
            )

    def test_bad_arguments_and_settings(self):
        self.expect(self.start(1, 2, "00" * 128), 1, "is not one that isomem made")
        self.expect(self.start_host(2, 2)[0], 1, "rank is 2, allowed 0..1")
        self.expect(self.start(0, 1, NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME="=no such"), 2, "no network interface")
        host, unique_id = self.start_host(0, 2)
        for process in host, self.start(1, 2, unique_id.hex(), NVSHMEM_SYMMETRIC_SIZE="lots"):
            self.expect(process, 1, 'NVSHMEM_SYMMETRIC_SIZE is "lots"')


if __name__ == "__main__":
    unittest.main()
